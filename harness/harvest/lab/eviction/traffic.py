"""The requests that the testbed sends to a cache."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from harvest.core.errors import InputError
from harvest.eviction.trace.requests import READ, UNFILLED, Trace

# One generator keeps to these paces beside four others, on two cores.
MOST_REQUESTS_A_SECOND = 20_000
MOST_BYTES_A_SECOND = 60e6
FEWEST_READS = 2000
LARGEST_VALUE = 32 << 20
# Bounds that keep the lifetimes of a trace with hardly any duration finite.
MOST_SLOWING = 1e3
LONGEST_TTL_MS = 1e12
# For a trace that has no sizes.
USUAL_SIZE = 1000


@dataclass(frozen=True)
class Traffic:
    """Requests, as arrays with an entry for each, and the `rate` at which to send them.

    A read that misses is filled with `size` bytes for `ttl_ms`, where 0 is for ever. Keys are
    numbers from 0, and actions are a Trace's events.
    """

    key: np.ndarray
    size: np.ndarray
    ttl_ms: np.ndarray
    action: np.ndarray
    rate: float

    @classmethod
    def reads(
        cls, key: np.ndarray, size: np.ndarray, rate: float, ttl_ms: np.ndarray | None = None
    ) -> Self:
        """Make traffic of reads alone."""
        if ttl_ms is None:
            ttl_ms = np.zeros(len(key), np.int64)
        return cls(key, size, ttl_ms, np.full(len(key), READ), rate)

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, part: slice) -> Self:
        return type(self)(
            self.key[part], self.size[part], self.ttl_ms[part], self.action[part], self.rate
        )

    def halves(self) -> tuple[Self, Self]:
        """Split the requests in the middle."""
        middle = len(self) // 2
        return self[:middle], self[middle:]

    def stored_sizes(self) -> dict[bytes, int]:
        """Return each key's name, with the last size that it had."""
        sized = self.size > 0
        sizes = dict(zip(self.key[sized].tolist(), self.size[sized].tolist(), strict=True))
        return {name_of(key): size for key, size in sizes.items()}


def name_of(key: int) -> bytes:
    """Return the name by which Redis knows a key."""
    return b"item:%06d" % key


def traffic_of(trace: Trace, seconds: float) -> Traffic:
    """Take as much of a trace's start as can be sent in that time. Lifetimes shrink to match."""
    size = trace.size.astype(np.int64)
    if size.max() <= 1:
        size[size != UNFILLED] = USUAL_SIZE
    if size.max() > LARGEST_VALUE:
        raise InputError(f"The trace has a value of over {LARGEST_VALUE:,} bytes. Leave those out.")
    rate = min(MOST_REQUESTS_A_SECOND, MOST_BYTES_A_SECOND / size.clip(1).mean())
    sending_seconds = len(trace) / rate
    time_scale = min(sending_seconds / max(trace.time[-1], 1e-9), MOST_SLOWING)
    ttl_ms = np.ceil(1000 * time_scale * trace.ttl.astype(float)).clip(0, LONGEST_TTL_MS)
    whole = Traffic(trace.key, size, ttl_ms.astype(np.int64), trace.event, rate)
    traffic = whole[: int(rate * seconds)]
    if any((half.action == READ).sum() < FEWEST_READS for half in traffic.halves()):
        raise InputError(f"Each half of the trace needs {FEWEST_READS:,} reads. Give a longer one.")
    return traffic
