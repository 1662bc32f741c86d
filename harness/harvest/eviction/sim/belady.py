"""Eviction that knows the future: the key with the most size × requests until its next read.

With equal sizes this is Belady's optimum. With unequal ones the optimum is NP-hard, and this is
the usual stand-in. Each narrow class of sizes keeps a heap by next read, and their tops compete.
"""

from typing import NamedTuple

import numpy as np

from harvest.core.compiled import inlined
from harvest.eviction.sim.keyspace import ALL, Keyspace, holds
from harvest.eviction.trace.requests import READ, UNFILLED, Trace

CLASSES_PER_OCTAVE = 4
NEVER = 2**31 - 1


class Oracle(NamedTuple):
    """A heap's entry is a next read above a key. A key's `stamp` tells its entry from old ones."""

    next_read: np.ndarray
    due: np.ndarray
    classes: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    heaps: np.ndarray


BLIND = Oracle(*(np.empty(0, kind) for kind in ("i4", "f8", "i4", "i8", "i8", "i8")))


def new_oracle(trace: Trace, charge: np.ndarray) -> Oracle:
    """A key goes by its largest size, so that it keeps to one heap."""
    following = trace.following
    is_read = np.append(trace.event == READ, False)[following]
    largest = np.ones(trace.keys, charge.dtype)
    np.maximum.at(largest, trace.key, np.where(trace.size == UNFILLED, 1, charge))
    classes = (np.log2(largest) * CLASSES_PER_OCTAVE).astype(np.int32)
    classes = np.unique(classes, return_inverse=True)[1].astype(np.int32)
    room = np.bincount(classes[trace.key])
    return Oracle(
        np.where(is_read, following, NEVER).astype(np.int32),
        trace.time,
        classes,
        np.cumsum(room) - room,
        np.zeros_like(room),
        BLIND.heaps,
    )


def restarted(oracle: Oracle) -> Oracle:
    heaps = np.empty(len(oracle.next_read), np.int64)
    return oracle._replace(lengths=np.zeros_like(oracle.lengths), heaps=heaps)


@inlined
def touch(oracle: Oracle, space: Keyspace, key: int, row: int) -> None:
    held, next_read = space.held[key], oracle.next_read[row]
    if next_read != NEVER and 0 < held.deadline < oracle.due[next_read]:
        next_read = NEVER
    held.stamp = next_read
    group = oracle.classes[key]
    heap, place = oracle.heaps[oracle.starts[group] :], oracle.lengths[group]
    oracle.lengths[group] += 1
    entry = np.int64(next_read) << 32 | key
    while place and heap[(place - 1) // 2] < entry:
        heap[place] = heap[(place - 1) // 2]
        place = (place - 1) // 2
    heap[place] = entry


@inlined
def choose(oracle: Oracle, space: Keyspace, row: int) -> int:
    victim, most = -1, -1.0
    for group in range(len(oracle.starts)):
        while oracle.lengths[group]:
            entry = oracle.heaps[oracle.starts[group]]
            key, next_read = entry & 0xFFFFFFFF, entry >> 32
            if holds(space, ALL, key) and space.held[key].stamp == next_read:
                waste = (
                    np.inf
                    if next_read == NEVER
                    else space.held[key].charge * float(next_read - row)
                )
                if waste > most:
                    victim, most = key, waste
                break
            _pop(oracle, group)
    return victim


@inlined
def _pop(oracle: Oracle, group: int) -> None:
    oracle.lengths[group] -= 1
    heap, length = oracle.heaps[oracle.starts[group] :], oracle.lengths[group]
    entry, place = heap[length], 0
    while 2 * place + 1 < length:
        child = 2 * place + 1
        if child + 1 < length and heap[child + 1] > heap[child]:
            child += 1
        if heap[child] <= entry:
            break
        heap[place], place = heap[child], child
    heap[place] = entry
