"""What clients asked of a cache, in a form that does not depend on the policy that it ran."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from harvest.core.arrays import Floats
from harvest.core.compiled import compiled

READ, WRITE, REMOVE, SET_TTL = range(4)
# The size of a read that the application does not follow with a write, should it miss.
UNFILLED = -1


@dataclass(frozen=True)
class Trace:
    """A row for each event. A READ that misses is filled with its `size` and `ttl`.

    Keys are numbered from 0, and `key_size` has a row for each. `time` is in seconds from
    `start`, and a `ttl` of 0 is none. `guessed` is the share of events that were lost or had no
    size, and `notes` say what was assumed.
    """

    event: np.ndarray
    key: np.ndarray
    size: np.ndarray
    time: Floats
    ttl: np.ndarray
    key_size: np.ndarray
    start: float = 0
    format: str = "table"
    logged_hit_rate: float | None = None
    guessed: float = 0
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.event)

    @property
    def keys(self) -> int:
        return len(self.key_size)

    @cached_property
    def reads(self) -> np.ndarray:
        return np.flatnonzero(self.event == READ).astype(np.int32)

    @cached_property
    def following(self) -> np.ndarray:
        """The row of each key's next read, write or removal, or the trace's length."""
        return _following(self.event, self.key, self.keys)

    def head(self, rows: int) -> Self:
        columns = ("event", "key", "size", "time", "ttl")
        return replace(self, **{name: getattr(self, name)[:rows] for name in columns})


@compiled
def _following(event: np.ndarray, key: np.ndarray, keys: int) -> np.ndarray:
    following, upcoming = np.empty(len(key), np.int32), np.full(keys, len(key), np.int32)
    for row in range(len(key) - 1, -1, -1):
        following[row] = upcoming[key[row]]
        if event[row] != SET_TTL:
            upcoming[key[row]] = row
    return following
