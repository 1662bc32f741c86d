"""What an eviction policy knows of a cache, and how each request changes that.

A key is a number from 0. It is resident, or absent and remembered, or unknown. Residents are
packed into the first slots of an array, so that they can be sampled. Absent keys form a ring in
the order in which they were last seen, and the oldest is forgotten first.

The clock counts requests, and filling a miss is not one. The C module keeps the same state.
"""

from typing import NamedTuple

import numpy as np

from harvest.core.compiled import inlined
from harvest.core.policy_file import MAX_FACTORS
from harvest.eviction.policy import reuse
from harvest.eviction.policy.format import (
    COUNTERS,
    FEATURES,
    KNOTS,
    MAX_EVICTION_TERMS,
    MAX_SAMPLES,
    EvictionPolicy,
)
from harvest.eviction.policy.records import Record, new_record

# A nearly empty cache must still remember the misses that are about to be filled.
MIN_HISTORY = 64

# A key's `place` is its slot among the residents, or one of these.
UNKNOWN = -1
ABSENT = -2
AWAITS_FILL = -3

KEY = np.dtype(
    [
        ("place", "i4"),
        ("used", "i4"),  # the clock at its last request
        ("frequency", "i4"),
        ("older", "i4"),  # its neighbours in the ring of absent keys
        ("newer", "i4"),
        # The rest are a reuse model's inputs.
        ("gap", "i2"),
        ("mean_gap", "i2"),
        ("recent", "f4"),
        ("lasting", "f4"),
    ]
)
# An item repeats a little of its key, so that an eviction reads nothing but items.
ITEM = np.dtype(
    [
        ("key", "i4"),
        ("used", "i4"),
        ("stored", "i4"),  # the clock when it became resident
        ("hits", "i4"),
        ("frequency", "i4"),
        ("size", "i4"),
        ("curve", "i2", KNOTS),
    ]
)
STATE = np.dtype(
    [
        # The policy.
        ("model", reuse.MODEL),
        ("has_model", "?"),
        ("sweeps", "?"),
        ("samples", "i8"),
        ("history", "f8"),
        ("terms", "i8"),
        ("weights", "f8", MAX_EVICTION_TERMS),
        ("factors", "i8", MAX_EVICTION_TERMS),  # how many features each term has
        ("features", "i8", (MAX_EVICTION_TERMS, MAX_FACTORS)),
        # The cache.
        ("clock", "i8"),
        ("resident", "i8"),
        ("absent", "i8"),
        ("hand", "i8"),  # the slot at which the next sweep starts
        # Room for one eviction's candidates.
        ("slots", "u4", MAX_SAMPLES),
        ("counters", "i8", (len(COUNTERS), MAX_SAMPLES)),
        ("products", "f8", MAX_SAMPLES),
        ("scores", "f8", MAX_SAMPLES),
    ],
    align=True,
)


class Cache(NamedTuple):
    """A cache as its policy sees it. `keys` has a spare last row, at which the ring starts."""

    state: Record
    keys: np.ndarray
    items: np.ndarray


def new_cache(policy: EvictionPolicy, keys: int) -> Cache:
    """Return an empty cache for this many distinct keys."""
    cache = Cache(new_record(STATE), np.zeros(keys + 1, KEY), np.zeros(keys, ITEM))
    cache.keys["place"] = UNKNOWN
    ring = keys
    cache.keys[ring]["older"] = ring
    cache.keys[ring]["newer"] = ring
    _load(cache.state, policy)
    return cache


def _load(state: Record, policy: EvictionPolicy) -> None:
    state["sweeps"] = policy.rule.kind == "sweep"
    state["samples"] = policy.rule.samples
    state["history"] = policy.history
    state["terms"] = len(policy.score)
    for index, term in enumerate(policy.score):
        features = [FEATURES.index(name) for name in term.features]
        state["weights"][index] = term.weight
        state["factors"][index] = len(features)
        state["features"][index, : len(features)] = features
    if policy.reuse:
        state["has_model"] = True
        reuse.load(state["model"], policy.reuse)


@inlined
def read(cache: Cache, key: int) -> bool:
    """Note a read, and tell whether it was a hit."""
    _count_request(cache, key)
    entry = cache.keys[key]
    if entry.place < 0:
        entry.place = AWAITS_FILL
        _forget_oldest(cache)
        return False
    cache.items[entry.place].hits += 1
    _refresh_item(cache, key, False)
    return True


@inlined
def write(cache: Cache, key: int, size: int) -> None:
    """Note a write, which makes its key resident."""
    state = cache.state
    entry = cache.keys[key]
    is_request = entry.place != AWAITS_FILL
    if is_request:
        _count_request(cache, key)
    if entry.place < 0:
        _leave_ring(cache, key)
        entry.place = state.resident
        state.resident += 1
        item = cache.items[entry.place]
        item.key = key
        item.stored = state.clock
        item.hits = 0
    cache.items[entry.place].size = size
    _refresh_item(cache, key, is_request)


@inlined
def remove(cache: Cache, key: int) -> None:
    """Note that a key has gone, for any reason. The last resident takes its slot."""
    slot = cache.keys[key].place
    if slot >= 0:
        cache.state.resident -= 1
        cache.items[slot] = cache.items[cache.state.resident]
        cache.keys[cache.items[slot].key].place = slot
        cache.keys[key].place = ABSENT
        _join_ring(cache, key)
        _forget_oldest(cache)


@inlined
def _count_request(cache: Cache, key: int) -> None:
    state = cache.state
    entry = cache.keys[key]
    is_known = entry.place != UNKNOWN
    state.clock += 1
    if state.has_model:
        reuse.note_request(state.model, entry, state.clock, is_known)
    entry.used = state.clock
    entry.frequency = entry.frequency + 1 if is_known else 1
    if entry.place < 0:
        if is_known:
            _leave_ring(cache, key)
        _join_ring(cache, key)


@inlined
def _refresh_item(cache: Cache, key: int, written: bool) -> None:
    entry = cache.keys[key]
    item = cache.items[entry.place]
    item.used = entry.used
    item.frequency = entry.frequency
    if cache.state.has_model:
        reuse.forecast(cache.state.model, entry, item.size, written, item.curve)


@inlined
def _join_ring(cache: Cache, key: int) -> None:
    keys = cache.keys
    ring = len(keys) - 1
    newest = keys[ring].older
    keys[key].older = newest
    keys[key].newer = ring
    keys[newest].newer = key
    keys[ring].older = key
    cache.state.absent += 1


@inlined
def _leave_ring(cache: Cache, key: int) -> None:
    keys = cache.keys
    older = keys[key].older
    newer = keys[key].newer
    keys[older].newer = newer
    keys[newer].older = older
    cache.state.absent -= 1


@inlined
def _forget_oldest(cache: Cache) -> None:
    state = cache.state
    while state.absent > max(MIN_HISTORY, int(state.history * state.resident)):
        oldest = cache.keys[-1].newer
        _leave_ring(cache, oldest)
        cache.keys[oldest].place = UNKNOWN
