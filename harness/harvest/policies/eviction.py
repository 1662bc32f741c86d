"""The Python interpreter of eviction policies. Its twin is redis/module/cache.c."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from harvest.arrays import Floats
from harvest.policies.formats.eviction import EvictionFeature, EvictionPolicy

COUNTERS = ("idle", "age", "hits", "frequency", "size")
# A nearly empty cache must still remember the misses that are about to be filled.
MIN_HISTORY = 64


def feature(name: EvictionFeature, counters: Mapping[str, Floats]) -> Floats:
    counter = counters[name.removeprefix("log_")]
    return np.log1p(counter) if name.startswith("log_") else counter


def scores(policy: EvictionPolicy, counters: Mapping[str, Floats]) -> Floats:
    """Score items from their counters, which are arrays of any one shape."""
    total = np.zeros(counters["size"].shape)
    for term in policy.score:
        value: Floats | float = term.weight
        for name in term.features:
            value = value * feature(name, counters)
        total += value
    return total


@dataclass
class Item:
    size: int = 0
    stored: int = 0
    used: int = 0
    hits: int = 0
    frequency: int = 0
    awaits_fill: bool = False


class Cache:
    """What a policy knows of a cache. Its clock counts requests; filling a miss is not one."""

    def __init__(self, policy: EvictionPolicy) -> None:
        self.policy = policy
        self.clock = 0
        self.items: dict[int, Item] = {}
        self.resident: list[int] = []
        self.absent: OrderedDict[int, None] = OrderedDict()

    def read(self, key: int) -> None:
        item = self._request(key)
        if key in self.absent:
            item.awaits_fill = True
            self._forget_oldest()
        else:
            item.hits += 1

    def write(self, key: int, size: int) -> None:
        item = self.items.get(key)
        if item is None or not item.awaits_fill:
            item = self._request(key)
        item.size, item.awaits_fill = size, False
        if key in self.absent:
            del self.absent[key]
            self.resident.append(key)
            item.stored, item.hits = self.clock, 0

    def remove(self, key: int) -> None:
        if key in self.items and key not in self.absent:
            self.resident[self.resident.index(key)] = self.resident[-1]
            self.resident.pop()
            self.absent[key] = None
            self._forget_oldest()

    def evict(self, draws: Iterator[float]) -> tuple[int, float]:
        """Remove a key. Return it, and its propensity among the sampled candidates."""
        keys = self.resident
        count = min(self.policy.rule.samples, len(keys))
        for slot in range(count):
            other = slot + int(next(draws) * (len(keys) - slot))
            keys[slot], keys[other] = keys[other], keys[slot]
        rows = np.array([self._counters(self.items[key]) for key in keys[:count]], dtype=float)
        score = scores(self.policy, dict(zip(COUNTERS, rows.T, strict=True)))
        # The sample's order is random, so taking the first of the lowest splits ties evenly.
        victim = keys[score.argmin()]
        self.remove(victim)
        return victim, 1 / int((score == score.min()).sum())

    def _counters(self, item: Item) -> tuple[int, ...]:
        idle, age = self.clock - item.used, self.clock - item.stored
        return idle, age, item.hits, item.frequency, item.size

    def _request(self, key: int) -> Item:
        self.clock += 1
        if key not in self.items:
            self.items[key] = Item()
            self.absent[key] = None
        elif key in self.absent:
            self.absent.move_to_end(key)
        item = self.items[key]
        item.used = self.clock
        item.frequency += 1
        return item

    def _forget_oldest(self) -> None:
        while len(self.absent) > max(MIN_HISTORY, self.policy.history * len(self.resident)):
            del self.items[self.absent.popitem(last=False)[0]]
