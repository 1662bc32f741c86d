"""Scores one run of a replay: its hit rate with an interval, and whether that can be trusted."""

from typing import TypedDict

import numpy as np

from harvest.core.intervals import half_width
from harvest.eviction.sim.replay import Outcome
from harvest.eviction.trace.requests import Trace

# A figure may rest this far on a cache that is still filling, or on sizes that were guessed.
MOST_DOUBTFUL = 0.1


class Score(TypedDict):
    """A score is a hit rate with its 95% interval, and the share of the bytes read that hit."""

    hit_rate: float
    low: float
    high: float
    byte_hit_rate: float


def score(trace: Trace, outcome: Outcome, skipped: int) -> Score:
    """Score the reads after the first `skipped`."""
    hits = outcome.hits[skipped:]
    sizes = np.maximum(trace.size[trace.reads[skipped:]], 0)
    rate = float(hits.mean())
    margin = half_width(hits.view(np.uint8))
    return Score(
        hit_rate=rate,
        low=max(rate - margin, 0),
        high=min(rate + margin, 1),
        byte_hit_rate=float(sizes.sum(where=hits) / max(sizes.sum(), 1)),
    )


def doubt_about(trace: Trace, outcome: Outcome, skipped: int) -> str:
    """Say why that score is extrapolated, if it is."""
    if trace.guessed > MOST_DOUBTFUL:
        return f"{trace.guessed:.0%} of the trace had to be guessed"
    if outcome.full_at is None:
        return "the cache starts empty, and never has to evict"
    reads = len(trace.reads)
    reads_to_fill = int(np.searchsorted(trace.reads, outcome.full_at))
    if reads_to_fill - skipped > MOST_DOUBTFUL * (reads - skipped):
        share = np.ceil(100 * reads_to_fill / reads) / 100
        return f"the cache starts empty, and fills only after --warmup {share:g}"
    return ""
