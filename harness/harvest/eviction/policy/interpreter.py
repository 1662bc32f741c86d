"""The interpreter of eviction policies: it picks candidates, scores them and names the lowest.

The Redis module has the same interpreter in C, and both are held to the same test vectors.
"""

import math
from collections.abc import Mapping

import numpy as np

from harvest.core.arrays import Floats
from harvest.core.compiled import hot, inlined
from harvest.eviction.policy import reuse
from harvest.eviction.policy.format import COUNTERS, MAX_SAMPLES, EvictionFeature, EvictionPolicy
from harvest.eviction.policy.records import Record
from harvest.eviction.policy.state import Cache, new_cache

_IDLE = COUNTERS.index("idle")
_AGE = COUNTERS.index("age")
_HITS = COUNTERS.index("hits")
_FREQUENCY = COUNTERS.index("frequency")
_SIZE = COUNTERS.index("size")
# Features are numbered with the counters first, and then their logarithms in the same order.
_FIRST_LOG = len(COUNTERS)
_SMALL_LOGS = np.array([math.log1p(count) for count in range(1 << 15)])


@inlined
def choose(cache: Cache, start: float, stride: float, tie: float) -> tuple[int, float]:
    """Return the key to evict and its propensity among the candidates.

    The three numbers are draws from [0, 1). A policy that sweeps does not use them.
    """
    state = cache.state
    count = min(state.samples, state.resident)
    if state.sweeps:
        _sweep(state, count)
    else:
        _sample(state, count, start, stride)

    if state.has_model:
        best = reuse.least_worth(state.model, cache.items, state.slots, count, state.clock)
        return cache.items[state.slots[best]].key, 1.0

    _gather_counters(cache, count)
    _sum_terms(state, count)
    best = _first_lowest(state, count)
    if state.sweeps:
        return cache.items[state.slots[best]].key, 1.0
    ties = _gather_ties(state, best, count)
    return cache.items[state.slots[int(tie * ties)]].key, 1 / ties


@inlined
def _sweep(state: Record, count: int) -> None:
    """Take the next residents under the hand as candidates."""
    last_start = state.resident - count
    first = min(state.hand, last_start)
    for index in range(count):
        state.slots[index] = first + index
    # The newest key is always met, so that a large and useless one goes at once.
    state.slots[count - 1] = state.resident - 1
    state.hand = 0 if first == last_start else first + count - 1


@inlined
def _sample(state: Record, count: int, start: float, stride: float) -> None:
    """Take evenly spaced residents as candidates, from a random start and with a random step."""
    resident = state.resident
    first = int(start * resident)
    step = 1 + int(stride * (resident // count))
    for index in range(count):
        slot = first + index * step
        state.slots[index] = slot - resident if slot >= resident else slot


@inlined
def _gather_counters(cache: Cache, count: int) -> None:
    state = cache.state
    counters = state.counters
    for index in range(count):
        item = cache.items[state.slots[index]]
        counters[_IDLE, index] = state.clock - item.used
        counters[_AGE, index] = state.clock - item.stored
        counters[_HITS, index] = item.hits
        counters[_FREQUENCY, index] = item.frequency
        counters[_SIZE, index] = item.size


@hot
def _sum_terms(state: Record, count: int) -> None:
    """Score the candidates. Each inner loop runs over all of them, so that it runs on vectors."""
    for index in range(count):
        state.scores[index] = 0
    for term in range(state.terms):
        for index in range(count):
            state.products[index] = state.weights[term]
        for feature in state.features[term, : state.factors[term]]:
            for index in range(count):
                value = state.counters[feature % _FIRST_LOG, index]
                if feature < _FIRST_LOG:
                    state.products[index] *= value
                elif value < len(_SMALL_LOGS):
                    state.products[index] *= _SMALL_LOGS[value]
                else:
                    state.products[index] *= math.log1p(value)
        for index in range(count):
            state.scores[index] += state.products[index]


@inlined
def _first_lowest(state: Record, count: int) -> int:
    best = 0
    lowest = state.scores[0]
    for index in range(1, count):
        if state.scores[index] < lowest:
            best = index
            lowest = state.scores[index]
    return best


@inlined
def _gather_ties(state: Record, best: int, count: int) -> int:
    """Move the candidates that have the lowest score to the front, and count them."""
    lowest = state.scores[best]
    ties = 0
    for index in range(best, count):
        state.slots[ties] = state.slots[index]
        if index == best or state.scores[index] == lowest:
            ties += 1
    return ties


def feature(name: EvictionFeature, counters: Mapping[str, Floats]) -> Floats:
    """Return a feature's values, given logged counters."""
    counter = counters[name.removeprefix("log_")]
    return np.log1p(counter) if name.startswith("log_") else counter


def scores(policy: EvictionPolicy, counters: Mapping[str, Floats]) -> Floats:
    """Return the sum of a policy's terms, on logged counters that are arrays of any one shape."""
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
