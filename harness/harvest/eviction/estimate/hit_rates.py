"""Predicts hit rates under other eviction policies, and with other amounts of memory."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import NotRequired, TypedDict

import numpy as np
import pandas as pd

from harvest.core.errors import InputError
from harvest.eviction.estimate.scoring import doubt_about, score
from harvest.eviction.sim import stock
from harvest.eviction.sim.replay import BELADY, Evictor, Replay, Run

# The curve tries these multiples of the room for keys.
SCALES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4)
# Past this many events for all the policies, the curve has only the two that `saving` compares.
EVENTS_FOR_WHOLE_CURVE = 10_000_000
# Further replays, to close in on the memory that `saving` reports.
STEPS_IF_SHORT = 3
STEPS_IF_LONG = 1

# One policy's hit rate at each scale that was tried.
Curve = dict[float, float]


@dataclass(frozen=True)
class Saving:
    """`policy` needs `memory` bytes for the hit rate of `baseline`: less by the share `saved`."""

    policy: str
    baseline: str
    memory: int
    saved: float


class ReplayFacts(TypedDict):
    """These say what was replayed, in either a `capacity` or a `maxmemory`."""

    capacity: NotRequired[int]
    maxmemory: NotRequired[int]
    reads: int
    warmup_reads: int
    logged_hit_rate: float | None


@dataclass(frozen=True)
class HitRates:
    """`results` has a row for each policy, and `curve` for each policy and amount of memory."""

    results: pd.DataFrame
    curve: pd.DataFrame
    recommended: str | None
    saving: Saving | None
    facts: ReplayFacts
    notes: list[str]

    def summary(self) -> dict[str, object]:
        """Return what `--json` prints."""
        return {
            **self.facts,
            "results": self.results.to_dict("records"),
            "curve": self.curve.to_dict("records"),
            "recommended": self.recommended,
            "saving": asdict(self.saving) if self.saving else None,
            "notes": self.notes,
        }


def estimate(
    replay: Replay, policies: Mapping[str, Evictor], warmup: float, curve: bool
) -> HitRates:
    """Replay each policy, and score it on the reads after the share `warmup`."""
    if not 0 <= warmup < 1:
        raise InputError(f"--warmup is {warmup:g}. Give a share of the reads, as in 0.25.")
    skipped = int(len(replay.trace.reads) * warmup)
    results = _results(replay, policies, skipped)
    rates = dict(zip(policies, results["hit_rate"], strict=True))
    best, baseline = _best_and_baseline(policies, rates)

    curves = _Curves(replay, policies, rates, skipped)
    saving = None
    if curve:
        is_short = len(replay.trace) * len(policies) <= EVENTS_FOR_WHOLE_CURVE
        curves.extend(policies if is_short else [name for name in (best, baseline) if name])
        if best and baseline and rates[best] > rates[baseline]:
            steps = STEPS_IF_SHORT if is_short else STEPS_IF_LONG
            scale = curves.scale_to_reach(best, rates[baseline], steps)
            needed = replay.memory.scaled(scale).size
            saving = Saving(best, baseline, needed, 1 - needed / replay.memory.size)
    facts = _facts(replay, skipped)
    supported = results.loc[results["verdict"] == "supported", "policy"]
    recommended, _ = _best_and_baseline({name: policies[name] for name in supported}, rates)
    return HitRates(results, curves.table(), recommended, saving, facts, list(replay.trace.notes))


def _results(replay: Replay, policies: Mapping[str, Evictor], skipped: int) -> pd.DataFrame:
    outcomes = replay.run_all([Run(policy) for policy in policies.values()])
    rows = []
    for name, outcome in zip(policies, outcomes, strict=True):
        doubt = doubt_about(replay.trace, outcome, skipped)
        rows.append(
            {
                "policy": name,
                "estimator": "replay",
                **score(replay.trace, outcome, skipped),
                "verdict": "extrapolated" if doubt else "supported",
                "reason": doubt,
            }
        )
    return pd.DataFrame(rows)


def _best_and_baseline(
    policies: Mapping[str, Evictor], rates: Mapping[str, float]
) -> tuple[str | None, str | None]:
    """Return the best policy that could be run, and the best stock policy other than that one."""

    def is_stock(name: str) -> bool:
        return isinstance(policies[name], str) and policies[name] in stock.POLICIES

    runnable = [name for name, policy in policies.items() if policy != BELADY]
    # Among equals, one that needs no module comes first.
    ranked = iter(sorted(runnable, key=lambda name: (-rates[name], not is_stock(name))))
    best = next(ranked, None)
    return best, next(filter(is_stock, ranked), None)


def _facts(replay: Replay, skipped: int) -> ReplayFacts:
    counts = ReplayFacts(
        reads=len(replay.trace.reads) - skipped,
        warmup_reads=skipped,
        logged_hit_rate=replay.trace.logged_hit_rate,
    )
    if replay.memory.as_redis:
        return {"maxmemory": replay.memory.size, **counts}
    return {"capacity": replay.memory.size, **counts}


class _Curves:
    """The curves of hit rate by memory, which start with each policy's rate at full scale."""

    def __init__(
        self,
        replay: Replay,
        policies: Mapping[str, Evictor],
        rates: Mapping[str, float],
        skipped: int,
    ) -> None:
        self._replay = replay
        self._policies = policies
        self._skipped = skipped
        self._curves: dict[str, Curve] = {name: {1: rate} for name, rate in rates.items()}

    def extend(self, names: Iterable[str]) -> None:
        """Replay some of the policies at every other scale."""
        points = [(name, scale) for name in names for scale in SCALES if scale != 1]
        runs = [Run(self._policies[name], scale) for name, scale in points]
        for (name, scale), outcome in zip(points, self._replay.run_all(runs), strict=True):
            self._curves[name][scale] = outcome.hits[self._skipped :].mean()

    def scale_to_reach(self, name: str, target: float, steps: int) -> float:
        """Find the scale at which a policy has the target's hit rate, by false position."""
        curve = {0.0: 0.0} | self._curves[name]
        scale = _crossing(curve, target)
        for _ in range(steps):
            outcome = self._replay.run(self._policies[name], scale)
            curve[scale] = outcome.hits[self._skipped :].mean()
            scale = _crossing(curve, target)
        return scale

    def table(self) -> pd.DataFrame:
        memory = self._replay.memory
        return pd.DataFrame(
            {"policy": name, "memory": memory.scaled(scale).size, "hit_rate": float(curve[scale])}
            for scale in SCALES
            for name, curve in self._curves.items()
            if scale in curve
        )


def _crossing(curve: Curve, target: float) -> float:
    """Return where a line between the curve's nearest points meets the target."""
    low = max((scale for scale in curve if scale < 1 and curve[scale] < target), default=0)
    high = min(scale for scale in curve if scale > low)
    return float(np.interp(target, [curve[low], curve[high]], [low, high]))
