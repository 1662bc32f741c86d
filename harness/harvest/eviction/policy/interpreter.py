"""The Python interpreter of eviction policies. Its twin is in redis/module.

It holds what a policy knows of a cache. Keys are numbers from 0. The clock counts requests, and
filling a miss is not one.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from harvest.core.arrays import Floats
from harvest.core.compiled import hot, inlined
from harvest.core.policy_file import MAX_FACTORS
from harvest.eviction.policy import reuse
from harvest.eviction.policy.format import (
    COUNTERS,
    FEATURES,
    KNOTS,
    MAX_EVICTION_TERMS,
    MAX_SAMPLES,
    EvictionFeature,
    EvictionPolicy,
)
from harvest.eviction.policy.reuse import Record

# A nearly empty cache must still remember the misses that are about to be filled.
MIN_HISTORY = 64
# A key's `place` is its slot among the residents, or one of these.
UNKNOWN, ABSENT, AWAITS_FILL = -1, -2, -3

_COUNTERS = len(COUNTERS)
_LOGS = np.array([math.log1p(count) for count in range(1 << 15)])

KEY = np.dtype(
    [(name, "i4") for name in ("place", "used", "frequency", "older", "newer")]
    + [("gap", "i2"), ("mean_gap", "i2"), ("recent", "f4"), ("lasting", "f4")]
)
ITEM = np.dtype(
    [(name, "i4") for name in ("key", "used", "stored", "hits", "frequency", "size")]
    + [("curve", "i2", KNOTS)]
)
STATE = np.dtype(
    [
        ("model", reuse.MODEL),
        *((name, "?") for name in ("has_model", "sweeps")),
        *((name, "i8") for name in ("samples", "terms", "clock", "resident", "absent", "hand")),
        ("history", "f8"),
        ("weights", "f8", MAX_EVICTION_TERMS),
        ("factors", "i8", MAX_EVICTION_TERMS),
        ("features", "i8", (MAX_EVICTION_TERMS, MAX_FACTORS)),
        # Room for one eviction's candidates.
        ("slots", "u4", MAX_SAMPLES),
        ("counters", "i8", (_COUNTERS, MAX_SAMPLES)),
        *((name, "f8", MAX_SAMPLES) for name in ("products", "scores")),
    ],
    align=True,
)


class Cache(NamedTuple):
    """`items` are the residents, packed. Absent keys form a ring, by age, through the last key."""

    state: Record
    keys: np.ndarray
    items: np.ndarray


def new_cache(policy: EvictionPolicy, keys: int) -> Cache:
    cache = Cache(np.zeros(1, STATE)[0], np.zeros(keys + 1, KEY), np.zeros(keys, ITEM))
    cache.keys["place"] = UNKNOWN
    cache.keys[keys]["older"] = cache.keys[keys]["newer"] = keys
    state = cache.state
    state["samples"], state["sweeps"] = policy.rule.samples, policy.rule.kind == "sweep"
    state["history"], state["terms"] = policy.history, len(policy.score)
    for index, term in enumerate(policy.score):
        state["weights"][index], state["factors"][index] = term.weight, len(term.features)
        state["features"][index, : len(term.features)] = [FEATURES.index(f) for f in term.features]
    if policy.reuse:
        state["has_model"] = True
        reuse.load(state["model"], policy.reuse)
    return cache


@inlined
def read(cache: Cache, key: int) -> bool:
    """Whether it was a hit."""
    _request(cache, key)
    entry = cache.keys[key]
    if entry.place < 0:
        entry.place = AWAITS_FILL
        _forget_oldest(cache)
        return False
    cache.items[entry.place].hits += 1
    _refresh(cache, key, False)
    return True


@inlined
def write(cache: Cache, key: int, size: int) -> None:
    state, entry = cache.state, cache.keys[key]
    written = entry.place != AWAITS_FILL
    if written:
        _request(cache, key)
    if entry.place < 0:
        _leave_absent(cache, key)
        entry.place = state.resident
        state.resident += 1
        item = cache.items[entry.place]
        item.key, item.stored, item.hits = key, state.clock, 0
    cache.items[entry.place].size = size
    _refresh(cache, key, written)


@inlined
def remove(cache: Cache, key: int) -> None:
    """The last resident takes its slot."""
    slot = cache.keys[key].place
    if slot >= 0:
        cache.state.resident -= 1
        cache.items[slot] = cache.items[cache.state.resident]
        cache.keys[cache.items[slot].key].place = slot
        cache.keys[key].place = ABSENT
        _join_absent(cache, key)
        _forget_oldest(cache)


@inlined
def choose(cache: Cache, start: float, stride: float, tie: float) -> tuple[int, float]:
    """The key to evict, and its propensity among the candidates, given three draws from [0, 1)."""
    state, items = cache.state, cache.items
    resident, slots, scores = state.resident, state.slots, state.scores
    count = min(state.samples, resident)
    if state.sweeps:
        # The newest key is always met, so that a large and useless one goes at once.
        first = min(state.hand, resident - count)
        for index in range(count):
            slots[index] = first + index
        slots[count - 1] = resident - 1
        state.hand = 0 if first == resident - count else first + count - 1
    else:
        first, step = int(start * resident), 1 + int(stride * (resident // count))
        for index in range(count):
            slot = first + index * step
            slots[index] = slot - resident if slot >= resident else slot
    if state.has_model:
        return items[
            slots[reuse.least_worth(state.model, items, slots, count, state.clock)]
        ].key, 1.0

    for index in range(count):
        item, counters = items[slots[index]], state.counters
        counters[0, index], counters[1, index] = state.clock - item.used, state.clock - item.stored
        counters[2, index], counters[3, index] = item.hits, item.frequency
        counters[4, index] = item.size
    _sum_terms(state, count)
    best, lowest = 0, scores[0]
    for index in range(1, count):
        if scores[index] < lowest:
            best, lowest = index, scores[index]
    if state.sweeps:
        return items[slots[best]].key, 1.0
    ties = 1
    slots[0] = slots[best]
    for index in range(best + 1, count):
        slots[ties] = slots[index]
        ties += scores[index] == lowest
    return items[slots[int(tie * ties)]].key, 1 / ties


@hot
def _sum_terms(state: Record, count: int) -> None:
    for index in range(count):
        state.scores[index] = 0
    for term in range(state.terms):
        for index in range(count):
            state.products[index] = state.weights[term]
        for feature in state.features[term, : state.factors[term]]:
            for index in range(count):
                value = state.counters[feature % _COUNTERS, index]
                if feature < _COUNTERS:
                    state.products[index] *= value
                else:
                    state.products[index] *= (
                        _LOGS[value] if value < len(_LOGS) else math.log1p(value)
                    )
        for index in range(count):
            state.scores[index] += state.products[index]


@inlined
def _request(cache: Cache, key: int) -> None:
    state, entry = cache.state, cache.keys[key]
    known = entry.place != UNKNOWN
    state.clock += 1
    if state.has_model:
        reuse.note_request(state.model, entry, state.clock, known)
    entry.used, entry.frequency = state.clock, entry.frequency + 1 if known else 1
    if entry.place < 0:
        if known:
            _leave_absent(cache, key)
        _join_absent(cache, key)


@inlined
def _refresh(cache: Cache, key: int, written: bool) -> None:
    entry = cache.keys[key]
    item = cache.items[entry.place]
    item.used, item.frequency = entry.used, entry.frequency
    if cache.state.has_model:
        reuse.forecast(cache.state.model, entry, item.size, written, item.curve)


@inlined
def _join_absent(cache: Cache, key: int) -> None:
    keys, ring = cache.keys, len(cache.keys) - 1
    keys[key].older, keys[key].newer = keys[ring].older, ring
    keys[keys[ring].older].newer = key
    keys[ring].older = key
    cache.state.absent += 1


@inlined
def _leave_absent(cache: Cache, key: int) -> None:
    keys = cache.keys
    keys[keys[key].older].newer, keys[keys[key].newer].older = keys[key].newer, keys[key].older
    cache.state.absent -= 1


@inlined
def _forget_oldest(cache: Cache) -> None:
    state = cache.state
    while state.absent > max(MIN_HISTORY, int(state.history * state.resident)):
        oldest = cache.keys[-1].newer
        _leave_absent(cache, oldest)
        cache.keys[oldest].place = UNKNOWN


def feature(name: EvictionFeature, counters: Mapping[str, Floats]) -> Floats:
    counter = counters[name.removeprefix("log_")]
    return np.log1p(counter) if name.startswith("log_") else counter


def scores(policy: EvictionPolicy, counters: Mapping[str, Floats]) -> Floats:
    """The sum of a policy's terms, on logged counters that are arrays of any one shape."""
    state = new_cache(policy, 0).state
    columns = np.array([counters[name].ravel() for name in COUNTERS])
    totals = np.empty(columns.shape[1])
    for start in range(0, len(totals), MAX_SAMPLES):
        batch = columns[:, start : start + MAX_SAMPLES]
        count = batch.shape[1]
        state["counters"][:, :count] = batch
        _sum_terms(state, count)
        totals[start : start + count] = state["scores"][:count]
    return totals.reshape(counters["size"].shape)
