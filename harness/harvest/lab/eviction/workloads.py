"""The generated workloads of the eviction suites."""

import numpy as np
from pydantic import BaseModel

from harvest.lab.eviction.traffic import Traffic


class ItemClass(BaseModel):
    """So many items of one size. `popularity` is how often each is read, against other items."""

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
        """The size of each item, by key."""
        return self._for_each_item([kind.size for kind in self.items])

    def traffic(self, seed: int) -> Traffic:
        """Draw the reads of the warm-up, and of the measured part."""
        weights = self._for_each_item([kind.popularity for kind in self.items])
        count = self.warmup + self.requests
        keys = np.random.default_rng(seed).choice(len(weights), count, p=weights / weights.sum())
        return Traffic.reads(keys, self.sizes[keys], self.rate)

    def _for_each_item(self, by_class: list[float]) -> np.ndarray:
        return np.repeat(by_class, [kind.count for kind in self.items])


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
        """Draw the reads, and then each key's size and lifetime."""
        random = np.random.default_rng(seed)
        weights = np.arange(1, self.keys + 1) ** -self.skew
        ranks = random.choice(self.keys, self.requests, p=weights / weights.sum())
        key_by_rank = random.permutation(self.keys)
        keys = np.empty_like(ranks)
        key_count = self.keys
        for start in range(0, self.requests, self.period):
            period = slice(start, start + self.period)
            keys[period] = key_by_rank[ranks[period]]
            moving = random.choice(self.keys, int(self.shift * self.keys), replace=False)
            key_by_rank[moving] = key_by_rank[random.permutation(moving)]
            scanned = keys[period][: 2 * self.scan : 2]
            scanned[:] = np.arange(key_count, key_count + len(scanned))
            key_count += len(scanned)

        sizes = self.size * random.lognormal(0, self.size_spread, key_count)
        sizes = sizes.clip(self.size / 32, self.size * 256).astype(np.int64)
        ttl_ms = (1000 * random.choice(self.ttls, key_count)).astype(np.int64)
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
