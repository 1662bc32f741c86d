"""What a replayed Redis holds, and the random draws that it makes."""

from typing import NamedTuple

import numpy as np

from harvest.core.compiled import inlined
from harvest.eviction.policy.reuse import Record

ALL, VOLATILE = 0, 1

# `slots` are a key's places among ALL and VOLATILE keys, from 1. `stamp` is the policy's to use.
HELD = np.dtype(
    [("deadline", "f8"), ("charge", "i8"), ("slots", "i4", 2), ("stamp", "i4"), ("counter", "i4")]
)
TOTALS = np.dtype([("random", "u8"), ("bytes", "i8"), ("counts", "i8", 2), ("samples_all", "?")])


class Keyspace(NamedTuple):
    """`members` lists the VOLATILE keys, which have a deadline, and ALL if those are sampled."""

    totals: Record
    held: np.ndarray
    members: np.ndarray


def new_keyspace(keys: int, seed: int, samples_all: bool) -> Keyspace:
    totals = np.zeros(1, TOTALS)[0]
    totals["samples_all"] = samples_all
    totals["random"] = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    return Keyspace(totals, np.zeros(keys, HELD), np.zeros((2, keys + 1), np.int32))


@inlined
def draw(space: Keyspace) -> float:
    """Uniform on [0, 1), from the top bits of Knuth's 64-bit congruential generator."""
    state = space.totals.random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    space.totals.random = state
    return float(np.int64(state >> np.uint64(11)) * 2.0**-53)


@inlined
def any_key(space: Keyspace, group: int) -> int:
    return int(space.members[group, 1 + int(draw(space) * space.totals.counts[group])])


@inlined
def holds(space: Keyspace, group: int, key: int) -> bool:
    return bool(space.held[key].slots[group] > 0)


@inlined
def join(space: Keyspace, group: int, key: int) -> None:
    if not holds(space, group, key):
        space.totals.counts[group] += 1
        space.held[key].slots[group] = space.totals.counts[group]
        space.members[group, space.totals.counts[group]] = key


@inlined
def leave(space: Keyspace, group: int, key: int) -> None:
    slot = space.held[key].slots[group]
    if slot:
        if group == VOLATILE or space.totals.samples_all:
            last = space.members[group, space.totals.counts[group]]
            space.members[group, slot], space.held[last].slots[group] = last, slot
        space.held[key].slots[group] = 0
        space.totals.counts[group] -= 1
