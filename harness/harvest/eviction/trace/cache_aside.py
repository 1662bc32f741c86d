"""Separates what an application wanted from what the logged cache's misses made it do.

A write that fills a miss would not happen under a policy that had kept the key, and a hit would
be followed by one under a policy that had not. So each fill is folded into its read, and each hit
learns what would fill it.
"""

import numpy as np

from harvest.core.compiled import hot
from harvest.eviction.trace.requests import READ, REMOVE, SET_TTL, UNFILLED, WRITE

# What logs have beside a trace's events: reads with and without their outcome, and a key that was
# in the cache already.
HIT, MISS, ASKED, FOUND, _FOLDED = range(4, 9)
NO_SIZE = -2
# The seconds within which a write is taken to answer a miss, or any other event.
FILL_WITHIN, FOLLOWS_WITHIN = 10, 1

_KEY = np.dtype(
    [("size", "i4"), ("ttl", "f4"), ("asked", "i4"), ("stored", "i4"), ("gone_at", "f8")]
)


def fold_fills(
    event: np.ndarray, key: np.ndarray, size: np.ndarray, time: np.ndarray, ttl: np.ndarray
) -> np.ndarray:
    """Rewrites the arrays, and returns which rows remain. A size may still be NO_SIZE."""
    keys = np.zeros(key.max() + 1, _KEY)
    keys["size"], keys["asked"], keys["stored"], keys["gone_at"] = NO_SIZE, -1, -1, np.inf
    _fold(event, key, size, time, ttl, keys)
    remain = event != _FOLDED
    event[event == FOUND] = WRITE
    event[event >= HIT] = READ
    return np.asarray(remain)


@hot
def _fold(
    event: np.ndarray,
    key: np.ndarray,
    size: np.ndarray,
    time: np.ndarray,
    ttl: np.ndarray,
    keys: np.ndarray,
) -> None:
    # Until a key's first write, that write is the best guess at what it holds.
    for row in range(len(event) - 1, -1, -1):
        if event[row] in (WRITE, FOUND):
            keys[key[row]].size, keys[key[row]].ttl = size[row], ttl[row]

    for row in range(len(event)):
        kind, known, now = event[row], keys[key[row]], time[row]
        asked, stored = known.asked, known.stored
        known.asked = known.stored = -1
        if kind in (HIT, MISS, ASKED):
            if kind == MISS or (kind == ASKED and known.gone_at <= now):
                size[row] = UNFILLED
            elif size[row] <= 0:
                size[row] = known.size
            ttl[row], known.asked = known.ttl, -1 if kind == HIT else row
        elif kind == REMOVE:
            known.gone_at = now
        elif kind == SET_TTL:
            if known.gone_at > now:
                known.gone_at = now + ttl[row] if ttl[row] else np.inf
            if stored >= 0 and now - time[stored] <= FOLLOWS_WITHIN:
                known.ttl = ttl[stored] = ttl[row]
                event[row] = _FOLDED
        else:
            known.stored = row
            if kind == WRITE and asked >= 0:
                # Where the outcome is not logged, a write of another size is an update.
                missed = size[asked] == UNFILLED
                if now - time[asked] <= (FILL_WITHIN if missed else FOLLOWS_WITHIN) and (
                    missed or size[row] == known.size
                ):
                    size[asked], ttl[asked], known.stored = size[row], ttl[row], asked
                    event[row] = _FOLDED
            known.size, known.ttl = size[row], ttl[row]
            known.gone_at = now + ttl[row] if ttl[row] else np.inf
