"""Stock Redis's eviction policies, as evict.c runs them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from harvest.core.compiled import inlined
from harvest.core.errors import InputError
from harvest.eviction.policy.reuse import Record
from harvest.eviction.sim.keyspace import ALL, VOLATILE, Keyspace, any_key, draw, holds

RANDOM, LRU, LFU, TTL = range(4)
_RANKS = {"random": RANDOM, "lru": LRU, "lfu": LFU, "ttl": TTL}
POLICIES = {
    prefix + name: (group, rank)
    for prefix, group in (("", ALL), ("allkeys-", ALL), ("volatile-", VOLATILE))
    for name, rank in _RANKS.items()
    if rank != TTL or group == VOLATILE
}
POOL = 16
NEW_COUNTER, TOP_COUNTER = 5, 255

STOCK = np.dtype(
    [
        *((name, "i8") for name in ("group", "rank", "pooled", "second")),
        *((name, "i8") for name in ("maxmemory_samples", "lfu_log_factor", "lfu_decay_time")),
        # The best candidates so far, the very best last, with their merits when they were met.
        ("keys", "i8", POOL),
        ("merits", "f8", POOL),
    ]
)


@dataclass(frozen=True)
class Config:
    """The settings of redis.conf that bear on eviction, with Redis's defaults."""

    maxmemory_samples: int = 5
    lfu_log_factor: int = 10
    lfu_decay_time: int = 1

    @classmethod
    def of(cls, settings: Mapping[str, int | str]) -> Self:
        known = {field.name.replace("_", "-"): field.name for field in fields(cls)}
        values = {}
        for name, value in settings.items():
            least, most = (1, 64) if name == "maxmemory-samples" else (0, 2**31 - 1)
            if name not in known:
                raise InputError(f"--config has {name!r}. It takes: {', '.join(known)}.")
            if not (str(value).isdecimal() and least <= int(value) <= most):
                raise InputError(f"--config {name} is {value!r}. Give {least} to {most}.")
            values[known[name]] = int(value)
        return cls(**values)


def new_stock(name: str, config: Config, start: float) -> Record:
    """All LFU counters decay together, as the wall clock starts a minute."""
    stock = np.zeros(1, STOCK)[0]
    stock["group"], stock["rank"] = POLICIES[name]
    stock["second"] = start % 60
    for setting, value in vars(config).items():
        stock[setting] = value
    return stock


@inlined
def touch(stock: Record, space: Keyspace, key: int, now: float, is_new: bool) -> None:
    """LRU's clock ticks once a second. LFU's counter grows ever more slowly, and decays."""
    held = space.held[key]
    if stock.rank == LRU:
        held.stamp = int(now)
    elif stock.rank == LFU:
        counter = NEW_COUNTER
        if not is_new:
            counter = _decayed(stock, held, now)
            odds = max(counter - NEW_COUNTER, 0) * stock.lfu_log_factor
            counter += counter < TOP_COUNTER and draw(space) * (odds + 1) < 1
        held.counter, held.stamp = counter, _minute(stock, now)


@inlined
def choose(stock: Record, space: Keyspace, now: float) -> int:
    """The group must not be empty. A pooled key goes even if it has been used since."""
    if stock.rank == RANDOM:
        return any_key(space, stock.group)
    while True:
        for _ in range(stock.maxmemory_samples):
            key = any_key(space, stock.group)
            _pool(stock, key, _merit(stock, space.held[key], now))
        while stock.pooled:
            stock.pooled -= 1
            if holds(space, stock.group, stock.keys[stock.pooled]):
                return int(stock.keys[stock.pooled])


@inlined
def _minute(stock: Record, now: float) -> int:
    return int((int(now) + stock.second) // 60)


@inlined
def _decayed(stock: Record, held: Record, now: float) -> int:
    minutes = _minute(stock, now) - held.stamp
    if minutes < stock.lfu_decay_time or stock.lfu_decay_time == 0:
        return int(held.counter)
    return int(max(held.counter - minutes // stock.lfu_decay_time, 0))


@inlined
def _merit(stock: Record, held: Record, now: float) -> float:
    if stock.rank == LRU:
        return float(int(now) - held.stamp)
    return float(-_decayed(stock, held, now) if stock.rank == LFU else -held.deadline)


@inlined
def _pool(stock: Record, key: int, merit: float) -> None:
    """Among equals, the key that was met first goes first. A full pool drops its worst."""
    keys, merits = stock.keys, stock.merits
    if stock.pooled < POOL:
        place = stock.pooled
        stock.pooled += 1
        while place and merits[place - 1] >= merit:
            keys[place], merits[place] = keys[place - 1], merits[place - 1]
            place -= 1
    elif merit > merits[0]:
        place = 0
        while place < POOL - 1 and merits[place + 1] < merit:
            keys[place], merits[place] = keys[place + 1], merits[place + 1]
            place += 1
    else:
        return
    keys[place], merits[place] = key, merit
