"""Separates what an application wanted from what the logged cache's misses made it do.

A write that fills a miss would not happen under a policy that had kept the key, and a hit would
be followed by one under a policy that had not. So each fill is folded into its read, and each hit
learns what would fill it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from harvest.core.compiled import hot, inlined
from harvest.eviction.policy.records import Record
from harvest.eviction.trace.events import ASKED, FOUND, HIT, MISS
from harvest.eviction.trace.requests import READ, REMOVE, SET_TTL, UNFILLED, WRITE, Trace

# The seconds within which a write is taken to answer a miss, or any other event.
FILL_WITHIN = 10
FOLLOWS_WITHIN = 1
# The bytes of a value, in a log that shows none at all.
USUAL_SIZE = 100

_FOLDED = FOUND + 1
_NO_SIZE = -2
_NO_ROW = -1

_KEY = np.dtype(
    [
        # What the key last held.
        ("size", "i4"),
        ("ttl", "f4"),
        # The row of its last event, if that was a read that may yet be filled, or stored a value.
        ("asked", "i4"),
        ("stored", "i4"),
        # When it expired or was removed, or will expire.
        ("gone_at", "f8"),
    ]
)


class _Log(NamedTuple):
    event: np.ndarray
    key: np.ndarray
    size: np.ndarray
    time: np.ndarray
    ttl: np.ndarray


def without_fills(log: Trace, lost: int) -> Trace:
    """Turn a real cache's log, which `lost` some rows, into a trace. It rewrites the log."""
    hits = int(np.count_nonzero(log.event == HIT))
    misses = int(np.count_nonzero(log.event == MISS))

    keys = np.zeros(log.keys, _KEY)
    keys["size"] = _NO_SIZE
    keys["asked"] = _NO_ROW
    keys["stored"] = _NO_ROW
    keys["gone_at"] = np.inf
    _fold(_Log(log.event, log.key, log.size, log.time, log.ttl), keys)

    trace = log.select(log.event != _FOLDED)
    trace.event[trace.event == FOUND] = WRITE
    trace.event[trace.event >= HIT] = READ

    notes = []
    is_unsized = trace.size == _NO_SIZE
    unsized = int(np.count_nonzero(is_unsized))
    if unsized:
        sizes = trace.size[trace.size > 0]
        usual = int(np.median(sizes)) if len(sizes) else USUAL_SIZE
        trace.size[is_unsized] = usual
        notes.append(
            f"{unsized:,} reads are of keys whose size the trace does not show, and were "
            f"given {usual:,} bytes. `harvest redis capture` asks Redis for sizes."
        )
    if lost:
        notes.append(f"The log lost {lost:,} rows, when the disk could not keep up.")
    return replace(
        trace,
        logged_hit_rate=hits / (hits + misses) if hits + misses else None,
        guessed=(unsized + lost) / (len(trace) + lost),
        notes=tuple(notes),
    )


@hot
def _fold(log: _Log, keys: np.ndarray) -> None:
    # Until a key's first write, that write is the best guess at what it holds.
    for row in range(len(log.event) - 1, -1, -1):
        if log.event[row] in (WRITE, FOUND):
            keys[log.key[row]].size = log.size[row]
            keys[log.key[row]].ttl = log.ttl[row]

    for row in range(len(log.event)):
        event = log.event[row]
        key = keys[log.key[row]]
        asked = key.asked
        stored = key.stored
        key.asked = _NO_ROW
        key.stored = _NO_ROW
        if event in (HIT, MISS, ASKED):
            _fold_read(log, row, key)
        elif event == REMOVE:
            key.gone_at = log.time[row]
        elif event == SET_TTL:
            _fold_lifetime(log, row, key, stored)
        else:
            _fold_write(log, row, key, asked)


@inlined
def _fold_read(log: _Log, row: int, key: Record) -> None:
    """A read that missed stays unfilled until a write answers it. Any other has its key's value."""
    event = log.event[row]
    if event == MISS or (event == ASKED and key.gone_at <= log.time[row]):
        log.size[row] = UNFILLED
    elif log.size[row] <= 0:
        log.size[row] = key.size
    log.ttl[row] = key.ttl
    if event != HIT:
        key.asked = row


@inlined
def _fold_lifetime(log: _Log, row: int, key: Record, stored: int) -> None:
    """An EXPIRE straight after a write is a part of that write."""
    now = log.time[row]
    if key.gone_at > now:
        key.gone_at = _deadline(log, row)
    if stored != _NO_ROW and now - log.time[stored] <= FOLLOWS_WITHIN:
        key.ttl = log.ttl[row]
        log.ttl[stored] = log.ttl[row]
        log.event[row] = _FOLDED


@inlined
def _fold_write(log: _Log, row: int, key: Record, asked: int) -> None:
    key.stored = row
    if log.event[row] == WRITE and asked != _NO_ROW and _is_fill(log, row, key, asked):
        log.size[asked] = log.size[row]
        log.ttl[asked] = log.ttl[row]
        log.event[row] = _FOLDED
        key.stored = asked
    key.size = log.size[row]
    key.ttl = log.ttl[row]
    key.gone_at = _deadline(log, row)


@inlined
def _is_fill(log: _Log, row: int, key: Record, asked: int) -> bool:
    delay = log.time[row] - log.time[asked]
    if log.size[asked] == UNFILLED:
        return bool(delay <= FILL_WITHIN)
    # The read's outcome was not logged. A write of another size is then an update.
    return bool(delay <= FOLLOWS_WITHIN and log.size[row] == key.size)


@inlined
def _deadline(log: _Log, row: int) -> float:
    return float(log.time[row] + log.ttl[row]) if log.ttl[row] else np.inf
