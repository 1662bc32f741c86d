"""Hit rates under other eviction policies and at other sizes, from replay."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from harvest.core.errors import InputError
from harvest.core.intervals import half_width
from harvest.eviction.sim.cache import Evictor, Outcome, Replay
from harvest.eviction.sim.stock import POLICIES
from harvest.eviction.trace.requests import Trace

SCALES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4)
# Past this many events for all the policies, the curve has only the two that `saving` compares.
EVENTS_FOR_WHOLE_CURVE = 10_000_000
# Further replays, to close in on the memory that `saving` reports.
STEPS_IF_SHORT, STEPS_IF_LONG = 3, 1
# A figure may rest this far on a cache that is still filling, or on sizes that were guessed.
MOST_DOUBTFUL = 0.1


@dataclass(frozen=True)
class Saving:
    """`policy` needs `memory` bytes for the hit rate of `baseline`: less by the share `saved`."""

    policy: str
    baseline: str
    memory: int
    saved: float


@dataclass(frozen=True)
class HitRates:
    """`results` has a row for each policy, and `curve` for each policy and size of memory."""

    results: pd.DataFrame
    curve: pd.DataFrame
    recommended: str | None
    saving: Saving | None
    facts: dict[str, Any]
    notes: list[str]

    def summary(self) -> dict[str, Any]:
        return self.facts | {
            "results": self.results.to_dict("records"),
            "curve": self.curve.to_dict("records"),
            "recommended": self.recommended,
            "saving": self.saving and vars(self.saving),
            "notes": self.notes,
        }


def hit_rate_row(trace: Trace, hits: np.ndarray, skipped: int) -> dict[str, Any]:
    """Of the reads after the first `skipped`."""
    hits, sizes = hits[skipped:], np.maximum(trace.size[trace.reads[skipped:]], 0)
    rate, half = float(hits.mean()), half_width(hits.view(np.uint8))
    return {
        "hit_rate": rate,
        "low": max(rate - half, 0),
        "high": min(rate + half, 1),
        "byte_hit_rate": float(sizes.sum(where=hits) / max(sizes.sum(), 1)),
    }


def estimate(
    replay: Replay, policies: Mapping[str, Evictor], warmup: float, curve: bool
) -> HitRates:
    if not 0 <= warmup < 1:
        raise InputError(f"--warmup is {warmup:g}. Give a share of the reads, as in 0.25.")
    trace, memory = replay.trace, replay.memory
    skipped = int(len(trace.reads) * warmup)
    outcomes = replay.run_all([(policy, 1) for policy in policies.values()])
    results = pd.DataFrame(
        {"policy": name, "estimator": "replay"}
        | hit_rate_row(trace, outcome.hits, skipped)
        | _verdict(trace, outcome, skipped)
        for name, outcome in zip(policies, outcomes, strict=True)
    )
    rates = {(name, 1.0): rate for name, rate in zip(policies, results["hit_rate"], strict=True)}

    # Among equals, one that needs no module comes first.
    is_stock = {name: isinstance(p, str) and p in POLICIES for name, p in policies.items()}
    ranked = sorted(
        (name for name, policy in policies.items() if policy != "belady"),
        key=lambda name: (-rates[name, 1], not is_stock[name]),
    )
    pair = [*ranked[:1], *[name for name in ranked[1:] if is_stock[name]][:1]]
    saving = None
    if curve:
        is_short = len(trace) * len(policies) <= EVENTS_FOR_WHOLE_CURVE
        drawn = policies if is_short else pair
        points = [(name, scale) for name in drawn for scale in SCALES if scale != 1]
        runs = replay.run_all([(policies[name], scale) for name, scale in points])
        rates |= {at: run.hits[skipped:].mean() for at, run in zip(points, runs, strict=True)}
        if len(pair) == 2 and rates[pair[0], 1] > rates[pair[1], 1]:
            known = {scale: rate for (name, scale), rate in rates.items() if name == pair[0]}
            target, steps = rates[pair[1], 1], STEPS_IF_SHORT if is_short else STEPS_IF_LONG
            scale = _scale_to_match(replay, policies[pair[0]], known, target, skipped, steps)
            needed = memory.scaled(scale).size
            saving = Saving(pair[0], pair[1], needed, 1 - needed / memory.size)

    rows = [
        {"policy": name, "memory": memory.scaled(scale).size, "hit_rate": float(rate)}
        for (name, scale), rate in sorted(rates.items(), key=lambda point: point[0][1])
    ]
    facts = {
        "maxmemory" if memory.as_redis else "capacity": memory.size,
        "reads": len(trace.reads) - skipped,
        "warmup_reads": skipped,
        "logged_hit_rate": trace.logged_hit_rate,
    }
    best = ranked[0] if ranked else None
    return HitRates(results, pd.DataFrame(rows), best, saving, facts, list(trace.notes))


def _verdict(trace: Trace, outcome: Outcome, skipped: int) -> dict[str, str]:
    reason = doubt_about(trace, outcome, skipped)
    return {"verdict": "extrapolated" if reason else "supported", "reason": reason}


def doubt_about(trace: Trace, outcome: Outcome, skipped: int) -> str:
    """Say why the hit rate after the first `skipped` reads is extrapolated, if it is."""
    reason = ""
    if trace.guessed > MOST_DOUBTFUL:
        reason = f"{trace.guessed:.0%} of the trace had to be guessed"
    elif outcome.full_at is None:
        reason = "the cache starts empty, and never has to evict"
    else:
        filling = int(np.searchsorted(trace.reads, outcome.full_at))
        if filling - skipped > MOST_DOUBTFUL * (len(trace.reads) - skipped):
            share = np.ceil(100 * filling / len(trace.reads)) / 100
            reason = f"the cache starts empty, and fills only after --warmup {share:g}"
    return reason


def _scale_to_match(
    replay: Replay,
    policy: Evictor,
    known: dict[float, float],
    target: float,
    skipped: int,
    steps: int,
) -> float:
    """Draws a line between the nearest points of the curve, and tries where it meets the target."""
    rates = {0.0: 0.0} | known
    for step in range(steps + 1):
        low = max((scale for scale in rates if scale < 1 and rates[scale] < target), default=0)
        high = min(scale for scale in rates if scale > low)
        scale = float(np.interp(target, [rates[low], rates[high]], [low, high]))
        if step < steps:
            rates[scale] = replay.run(policy, scale).hits[skipped:].mean()
    return scale
