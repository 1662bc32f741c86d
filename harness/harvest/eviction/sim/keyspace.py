"""The keyspace is what a replayed Redis holds. It also makes the server's random draws.

As in Redis, keys form two groups that can be sampled: ALL of them, and the VOLATILE ones, which
have a deadline.
"""

from typing import NamedTuple

import numpy as np

from harvest.core.compiled import inlined
from harvest.eviction.policy.records import Record, new_record

ALL = 0
VOLATILE = 1
GROUPS = 2

HELD = np.dtype(
    [
        ("deadline", "f8"),  # 0 for none
        ("charge", "i8"),  # the bytes that it takes
        ("slots", "i4", GROUPS),  # its place in each group, from 1, or 0 if it is not there
        # These two are for a stock policy or Belady's to use.
        ("stamp", "i4"),
        ("counter", "i4"),
    ]
)
TOTALS = np.dtype(
    [
        ("random", "u8"),
        ("bytes", "i8"),
        ("counts", "i8", GROUPS),
        ("samples_all", "?"),
    ]
)


class Keyspace(NamedTuple):
    """`held` has a row for each key, and `members` lists each group's keys by slot."""

    totals: Record
    held: np.ndarray
    members: np.ndarray


def new_keyspace(keys: int, seed: int, samples_all: bool) -> Keyspace:
    """Return an empty keyspace. The list of ALL keys is kept in order only if it is sampled."""
    totals = new_record(TOTALS)
    totals["samples_all"] = samples_all
    totals["random"] = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    return Keyspace(totals, np.zeros(keys, HELD), np.zeros((GROUPS, keys + 1), np.int32))


@inlined
def draw(space: Keyspace) -> float:
    """Draw uniformly from [0, 1), by the top bits of Knuth's 64-bit congruential generator."""
    state = space.totals.random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    space.totals.random = state
    return float(np.int64(state >> np.uint64(11)) * 2.0**-53)


@inlined
def any_key(space: Keyspace, group: int) -> int:
    """Draw a key from a group that is not empty."""
    slot = 1 + int(draw(space) * space.totals.counts[group])
    return int(space.members[group, slot])


@inlined
def holds(space: Keyspace, group: int, key: int) -> bool:
    return bool(space.held[key].slots[group] > 0)


@inlined
def join(space: Keyspace, group: int, key: int) -> None:
    """Put a key in a group, unless it is there."""
    if not holds(space, group, key):
        slot = space.totals.counts[group] + 1
        space.totals.counts[group] = slot
        space.held[key].slots[group] = slot
        space.members[group, slot] = key


@inlined
def leave(space: Keyspace, group: int, key: int) -> None:
    """Take a key out of a group, if it is there. The group's last key takes its slot."""
    slot = space.held[key].slots[group]
    if slot:
        if group == VOLATILE or space.totals.samples_all:
            last = space.members[group, space.totals.counts[group]]
            space.members[group, slot] = last
            space.held[last].slots[group] = slot
        space.held[key].slots[group] = 0
        space.totals.counts[group] -= 1
