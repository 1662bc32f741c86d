"""Belady's eviction knows the future. It evicts the most size × requests until the next read.

With equal sizes that is the optimum. With unequal ones the optimum is NP-hard, and this is the
usual stand-in. Each narrow class of sizes keeps a heap by next read, and their tops compete.

Nothing is ever taken from the middle of a heap. A key's `stamp` holds its true next read, so an
entry that disagrees with it is stale, and is dropped when it comes to the top.
"""

from typing import NamedTuple

import numpy as np

from harvest.core.compiled import inlined
from harvest.eviction.sim.keyspace import ALL, Keyspace, holds
from harvest.eviction.trace.requests import READ, UNFILLED, Trace

CLASSES_PER_OCTAVE = 4
NEVER = 2**31 - 1
# A heap's entry is one number, with the next read above the key.
_KEY_BITS = 32
_KEY_MASK = (1 << _KEY_BITS) - 1


class Oracle(NamedTuple):
    """An oracle holds a trace's future, and the heaps of one replay."""

    # For each row of the trace.
    next_read: np.ndarray
    time: np.ndarray
    # For each key.
    size_class: np.ndarray
    # For each class of sizes: its part of `heaps`.
    starts: np.ndarray
    lengths: np.ndarray
    heaps: np.ndarray


# Compiled code needs an oracle of the same types under every policy.
NO_ORACLE = Oracle(
    next_read=np.empty(0, np.int32),
    time=np.empty(0, np.float64),
    size_class=np.empty(0, np.int32),
    starts=np.empty(0, np.int64),
    lengths=np.empty(0, np.int64),
    heaps=np.empty(0, np.int64),
)


def foresee(trace: Trace, charges: np.ndarray) -> Oracle:
    """Return a trace's future. Replays can share it, each `with_empty_heaps` of its own."""
    is_read_next = np.append(trace.event == READ, False)[trace.following]
    # A key goes by its largest size, so that it keeps to one heap.
    largest = np.ones(trace.keys, charges.dtype)
    np.maximum.at(largest, trace.key, np.where(trace.size == UNFILLED, 1, charges))
    size_class = (np.log2(largest) * CLASSES_PER_OCTAVE).astype(np.int32)
    size_class = np.unique(size_class, return_inverse=True)[1].astype(np.int32)
    rows_in_class = np.bincount(size_class[trace.key])
    return NO_ORACLE._replace(
        next_read=np.where(is_read_next, trace.following, NEVER).astype(np.int32),
        time=trace.time,
        size_class=size_class,
        starts=np.cumsum(rows_in_class) - rows_in_class,
    )


def with_empty_heaps(oracle: Oracle) -> Oracle:
    """Return the oracle with room for one replay, in which each row may add an entry."""
    heaps = np.empty(len(oracle.next_read), np.int64)
    return oracle._replace(lengths=np.zeros_like(oracle.starts), heaps=heaps)


@inlined
def touch(oracle: Oracle, space: Keyspace, key: int, row: int) -> None:
    """Note a use of a key. One that will expire before its next read is of no further use."""
    held = space.held[key]
    next_read = oracle.next_read[row]
    if next_read != NEVER and 0 < held.deadline < oracle.time[next_read]:
        next_read = NEVER
    held.stamp = next_read
    _push(oracle, oracle.size_class[key], np.int64(next_read) << _KEY_BITS | key)


@inlined
def choose(oracle: Oracle, space: Keyspace, row: int) -> int:
    """Return the key to evict."""
    victim = -1
    most_waste = -1.0
    for size_class in range(len(oracle.starts)):
        while oracle.lengths[size_class]:
            entry = oracle.heaps[oracle.starts[size_class]]
            key = entry & _KEY_MASK
            next_read = entry >> _KEY_BITS
            if not holds(space, ALL, key) or space.held[key].stamp != next_read:
                _pop(oracle, size_class)
                continue
            waste = np.inf
            if next_read != NEVER:
                waste = space.held[key].charge * float(next_read - row)
            if waste > most_waste:
                victim = key
                most_waste = waste
            break
    return victim


@inlined
def _push(oracle: Oracle, size_class: int, entry: np.int64) -> None:
    heap = oracle.heaps[oracle.starts[size_class] :]
    place = oracle.lengths[size_class]
    oracle.lengths[size_class] += 1
    while place and heap[(place - 1) // 2] < entry:
        parent = (place - 1) // 2
        heap[place] = heap[parent]
        place = parent
    heap[place] = entry


@inlined
def _pop(oracle: Oracle, size_class: int) -> None:
    heap = oracle.heaps[oracle.starts[size_class] :]
    oracle.lengths[size_class] -= 1
    length = oracle.lengths[size_class]
    entry = heap[length]
    place = 0
    while 2 * place + 1 < length:
        child = 2 * place + 1
        if child + 1 < length and heap[child + 1] > heap[child]:
            child += 1
        if heap[child] <= entry:
            break
        heap[place] = heap[child]
        place = child
    heap[place] = entry
