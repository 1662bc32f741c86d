"""A trace is what clients asked of a cache, in a form that does not depend on its policy."""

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
    """A trace has a row for each event. A READ that misses is filled with its `size` and `ttl`."""

    event: np.ndarray
    # Keys are numbered from 0.
    key: np.ndarray
    size: np.ndarray
    # Seconds from `start`.
    time: Floats
    # Seconds, or 0 for none.
    ttl: np.ndarray
    # The bytes of each key's name, with a row for each key.
    key_size: np.ndarray
    start: float = 0
    format: str = "table"
    logged_hit_rate: float | None = None
    # The share of the events that were lost, or had no size.
    guessed: float = 0
    # What was assumed, in sentences for the user.
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.event)

    @property
    def keys(self) -> int:
        """The number of distinct keys."""
        return len(self.key_size)

    @property
    def is_request(self) -> np.ndarray:
        """Which rows are reads or writes."""
        return np.asarray(self.event <= WRITE)

    @property
    def has_value(self) -> np.ndarray:
        """Which rows would store a value: the writes, and the reads that are filled on a miss."""
        return np.asarray(self.is_request & (self.size != UNFILLED))

    @cached_property
    def reads(self) -> np.ndarray:
        """The rows that are reads."""
        return np.flatnonzero(self.event == READ).astype(np.int32)

    @cached_property
    def following(self) -> np.ndarray:
        """For each row, the row of its key's next read, write or removal, or the trace's length."""
        return _following(self.event, self.key, self.keys)

    def head(self, rows: int) -> Self:
        """Return the first rows."""
        return self.select(slice(rows))

    def select(self, rows: slice | np.ndarray) -> Self:
        """Return some of the rows, with the keys numbered as before."""
        columns = ("event", "key", "size", "time", "ttl")
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})


@compiled
def _following(event: np.ndarray, key: np.ndarray, keys: int) -> np.ndarray:
    following = np.empty(len(key), np.int32)
    next_row = np.full(keys, len(key), np.int32)
    for row in range(len(key) - 1, -1, -1):
        following[row] = next_row[key[row]]
        if event[row] != SET_TTL:
            next_row[key[row]] = row
    return following
