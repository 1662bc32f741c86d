"""The requests that the testbed sends to a cache."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import BaseModel

from harvest.core.errors import InputError
from harvest.eviction.trace.requests import READ, UNFILLED, Trace

# One generator keeps to these paces beside four others, on two cores.
MOST_REQUESTS_A_SECOND, MOST_BYTES_A_SECOND = 20_000, 60e6
FEWEST_READS, LARGEST_VALUE = 2000, 32 << 20
# For a trace that has no sizes.
USUAL_SIZE = 1000


@dataclass(frozen=True)
class Traffic:
    """An entry for each request. A read that misses is filled with `size` bytes for `ttl_ms`.

    Keys are numbers from 0, a `ttl_ms` of 0 is for ever, and actions are a Trace's events.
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
        never = np.zeros(len(key), np.int64)
        return cls(key, size, never if ttl_ms is None else ttl_ms, np.full(len(key), READ), rate)

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, part: slice) -> Self:
        columns = "key", "size", "ttl_ms", "action"
        return replace(self, **{name: getattr(self, name)[part] for name in columns})

    def stored_sizes(self) -> dict[bytes, int]:
        """Each key's name, with the last size that it had."""
        sized = self.size > 0
        sizes = dict(zip(self.key[sized].tolist(), self.size[sized].tolist(), strict=True))
        return {name_of(key): size for key, size in sizes.items()}


def name_of(key: int) -> bytes:
    return b"item:%06d" % key


def traffic_of(trace: Trace, seconds: float) -> Traffic:
    """As much of a trace's start as can be sent in that time. Lifetimes shrink as its time does."""
    size = trace.size.astype(np.int64)
    if size.max() <= 1:
        size[size != UNFILLED] = USUAL_SIZE
    if size.max() > LARGEST_VALUE:
        raise InputError(f"The trace has a value of over {LARGEST_VALUE:,} bytes. Leave those out.")
    rate = min(MOST_REQUESTS_A_SECOND, MOST_BYTES_A_SECOND / size.clip(1).mean())
    pace = min(len(trace) / rate / max(trace.time[-1], 1e-9), 1e3)
    ttl_ms = np.ceil(1000 * pace * trace.ttl.astype(float)).clip(0, 1e12).astype(np.int64)
    traffic = Traffic(trace.key, size, ttl_ms, trace.event, rate)[: int(rate * seconds)]
    middle = len(traffic) // 2
    if (
        min((half.action == READ).sum() for half in (traffic[:middle], traffic[middle:]))
        < FEWEST_READS
    ):
        raise InputError(f"Each half of the trace needs {FEWEST_READS:,} reads. Give a longer one.")
    return traffic


class ItemClass(BaseModel):
    count: int
    size: int
    popularity: float


class Workload(BaseModel):
    """Independent reads of a few classes of items. Memory `fits` this share of all the items."""

    items: tuple[ItemClass, ...]
    fits: float
    warmup: int
    requests: int
    rate: float
    batch: int
    redis: dict[str, int]

    @property
    def sizes(self) -> np.ndarray:
        return self._for_each_item("size")

    def traffic(self, seed: int) -> Traffic:
        weights, count = self._for_each_item("popularity"), self.warmup + self.requests
        keys = np.random.default_rng(seed).choice(len(weights), count, p=weights / weights.sum())
        return Traffic.reads(keys, self.sizes[keys], self.rate)

    def _for_each_item(self, field: str) -> np.ndarray:
        values = [getattr(kind, field) for kind in self.items]
        return np.repeat(values, [kind.count for kind in self.items])


class ZipfWorkload(BaseModel):
    """Reads of `keys` keys whose popularity falls with rank to the power of `skew`.

    Sizes are log-normal around `size`, with `size_spread` as the deviation of their logarithm.
    In each `period` of requests, a scan reads `scan` keys that are never read again, between as
    many other requests, and `shift` of the keys trade ranks. Each key has one of `ttls`, in
    seconds, where 0 is for ever.
    """

    maxmemory: int = 32 << 20
    requests: int = 600_000
    rate: float = 20_000
    keys: int = 200_000
    skew: float = 0.9
    size: int = 1000
    size_spread: float = 0
    period: int = 100_000
    scan: int = 0
    shift: float = 0
    ttls: tuple[float, ...] = (0,)

    def traffic(self, seed: int) -> Traffic:
        random = np.random.default_rng(seed)
        weights = np.arange(1, self.keys + 1) ** -self.skew
        keys = random.choice(self.keys, self.requests, p=weights / weights.sum())
        by_rank, unused = random.permutation(self.keys), self.keys
        for start in range(0, self.requests, self.period):
            part = keys[start : start + self.period]
            part[:] = by_rank[part]
            moving = random.choice(self.keys, int(self.shift * self.keys), replace=False)
            by_rank[moving] = by_rank[random.permutation(moving)]
            scanned = part[: 2 * self.scan : 2]
            scanned[:] = np.arange(unused, unused + len(scanned))
            unused += len(scanned)
        sizes = self.size * random.lognormal(0, self.size_spread, unused)
        sizes = sizes.clip(self.size / 32, self.size * 256).astype(np.int64)
        ttl_ms = (1000 * random.choice(self.ttls, unused)).astype(np.int64)
        return Traffic.reads(keys, sizes[keys], self.rate, ttl_ms[keys])


# Sizes are equal in the last three, so that a policy cannot win there by size alone.
WORKLOADS = {
    "sizes": ZipfWorkload(size_spread=1.5),
    "scans": ZipfWorkload(scan=30_000),
    "shifts": ZipfWorkload(shift=0.5),
    "ttls": ZipfWorkload(ttls=(1, 5, 20, 0)),
}
QUICK_WORKLOADS = {
    "mixed": ZipfWorkload(
        maxmemory=6 << 20,
        requests=20_000,
        rate=10_000,
        keys=10_000,
        size_spread=1.2,
        period=5000,
        scan=500,
        shift=0.1,
        ttls=(0.5, 0),
    )
}
