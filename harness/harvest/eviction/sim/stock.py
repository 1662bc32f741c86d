"""Stock Redis's eviction policies, as its evict.c runs them.

Redis keeps no order of its keys. For each eviction it samples a few, adds them to a small pool of
the best victims that it has met, and evicts the best of the pool. A key's rank in the pool is what
it was when the key was sampled, and is never brought up to date.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import NamedTuple, Self

import numpy as np

from harvest.core.compiled import inlined
from harvest.core.errors import InputError
from harvest.eviction.policy.records import Record, new_record
from harvest.eviction.sim.keyspace import ALL, VOLATILE, Keyspace, any_key, draw, holds

RANDOM, LRU, LFU, TTL = range(4)

POOL_SIZE = 16
LFU_NEW_COUNTER = 5
LFU_TOP_COUNTER = 255


class StockPolicy(NamedTuple):
    """A stock policy ranks one group of keys in one way."""

    group: int
    ranking: int


POLICIES = {
    "random": StockPolicy(ALL, RANDOM),
    "lru": StockPolicy(ALL, LRU),
    "lfu": StockPolicy(ALL, LFU),
    "allkeys-random": StockPolicy(ALL, RANDOM),
    "allkeys-lru": StockPolicy(ALL, LRU),
    "allkeys-lfu": StockPolicy(ALL, LFU),
    "volatile-random": StockPolicy(VOLATILE, RANDOM),
    "volatile-lru": StockPolicy(VOLATILE, LRU),
    "volatile-lfu": StockPolicy(VOLATILE, LFU),
    "volatile-ttl": StockPolicy(VOLATILE, TTL),
}
_SETTING_RANGES = {
    "maxmemory-samples": range(1, 65),
    "lfu-log-factor": range(2**31),
    "lfu-decay-time": range(2**31),
}

STOCK = np.dtype(
    [
        ("group", "i8"),
        ("ranking", "i8"),
        ("maxmemory_samples", "i8"),
        ("lfu_log_factor", "i8"),
        ("lfu_decay_time", "i8"),
        ("first_second", "i8"),  # of the wall clock's minute, when the trace starts
        # The pool, with the best victim last.
        ("pooled", "i8"),
        ("keys", "i8", POOL_SIZE),
        ("ranks", "f8", POOL_SIZE),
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
        """Check settings that are named as in redis.conf."""
        values = {}
        for name, value in settings.items():
            if name not in _SETTING_RANGES:
                raise InputError(f"--config has {name!r}. It takes: {', '.join(_SETTING_RANGES)}.")
            valid = _SETTING_RANGES[name]
            if not str(value).isdecimal() or int(value) not in valid:
                raise InputError(f"--config {name} is {value!r}. Give {valid[0]} to {valid[-1]}.")
            values[name.replace("-", "_")] = int(value)
        return cls(**values)


def new_stock(name: str, config: Config, start: float) -> Record:
    """Return a stock policy's state, for a trace that begins at `start` on the wall clock."""
    stock = new_record(STOCK)
    stock["group"] = POLICIES[name].group
    stock["ranking"] = POLICIES[name].ranking
    stock["first_second"] = start % 60
    for setting, value in asdict(config).items():
        stock[setting] = value
    return stock


@inlined
def touch(stock: Record, space: Keyspace, key: int, now: float, is_new: bool) -> None:
    """Note a use of a key. LRU's clock ticks once a second. LFU's counter grows ever slower."""
    held = space.held[key]
    if stock.ranking == LRU:
        held.stamp = int(now)
    elif stock.ranking == LFU:
        counter = LFU_NEW_COUNTER
        if not is_new:
            counter = _decayed_counter(stock, held, now)
            odds_against = max(counter - LFU_NEW_COUNTER, 0) * stock.lfu_log_factor
            if counter < LFU_TOP_COUNTER and draw(space) * (odds_against + 1) < 1:
                counter += 1
        held.counter = counter
        held.stamp = _minute(stock, now)


@inlined
def choose(stock: Record, space: Keyspace, now: float) -> int:
    """Return the key to evict. The policy's group must not be empty."""
    if stock.ranking == RANDOM:
        return any_key(space, stock.group)
    while True:
        for _ in range(stock.maxmemory_samples):
            key = any_key(space, stock.group)
            _add_to_pool(stock, key, _rank(stock, space.held[key], now))
        # A pooled key may have gone since.
        while stock.pooled:
            stock.pooled -= 1
            if holds(space, stock.group, stock.keys[stock.pooled]):
                return int(stock.keys[stock.pooled])


@inlined
def _minute(stock: Record, now: float) -> int:
    """All LFU counters decay together, as the wall clock starts a minute."""
    return int((int(now) + stock.first_second) // 60)


@inlined
def _decayed_counter(stock: Record, held: Record, now: float) -> int:
    minutes = _minute(stock, now) - held.stamp
    if minutes < stock.lfu_decay_time or stock.lfu_decay_time == 0:
        return int(held.counter)
    return int(max(held.counter - minutes // stock.lfu_decay_time, 0))


@inlined
def _rank(stock: Record, held: Record, now: float) -> float:
    """A higher rank makes a better victim."""
    if stock.ranking == LRU:
        return float(int(now) - held.stamp)
    if stock.ranking == LFU:
        return float(-_decayed_counter(stock, held, now))
    return float(-held.deadline)


@inlined
def _add_to_pool(stock: Record, key: int, rank: float) -> None:
    """Among equals, the key that was met first goes first. A full pool drops its worst victim."""
    keys = stock.keys
    ranks = stock.ranks
    if stock.pooled < POOL_SIZE:
        place = stock.pooled
        stock.pooled += 1
        while place and ranks[place - 1] >= rank:
            keys[place] = keys[place - 1]
            ranks[place] = ranks[place - 1]
            place -= 1
    elif rank > ranks[0]:
        place = 0
        while place < POOL_SIZE - 1 and ranks[place + 1] < rank:
            keys[place] = keys[place + 1]
            ranks[place] = ranks[place + 1]
            place += 1
    else:
        return
    keys[place] = key
    ranks[place] = rank
