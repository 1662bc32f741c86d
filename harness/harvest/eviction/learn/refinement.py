"""Adjusts a fitted reuse model by trying it in replay, on requests that it was not fitted to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from harvest.core.intervals import half_width
from harvest.eviction.learn.reuse import SAMPLES, fit_reuse, rounded, typical_residents
from harvest.eviction.policy.format import (
    KNOTS,
    MAX_SAMPLES,
    REUSE_INPUTS,
    Cohorts,
    EvictionPolicy,
    LowestOfSample,
    Unit,
)
from harvest.eviction.sim.cache import Replay

# Absent keys to remember for each resident one: where they cost nothing, and where they do.
FREE_HISTORY, PAID_HISTORIES = 32, (0, 0.5, 2, 8)
# Trials replay this many events, or this many for each key that fits, and no more than BUDGET.
TRIAL_EVENTS, TRIAL_TURNOVERS, BUDGET = 1_000_000, 40, 40_000_000
# A change must gain this share of its own 95% interval's half-width.
EVIDENCE = 0.5


@dataclass(frozen=True)
class Knobs:
    """`count` is the share of the curve that gives way to the key's plain count of requests,
    which holds up where the network does not. `tilt` is added for each doubling of idle time.
    A cohort's `width` is a multiple of the keys that fit."""

    count: float = 0.1
    tilt: float = 0
    width: float = 1
    keep: float = 0.95
    own: float = 0.25
    earlier: float = 0.35
    samples: int = SAMPLES

    def moved(self, move: Mapping[str, Any]) -> Self:
        return replace(self, **move)


# Those that most often pay come first, since a long trace does not get through them all.
MOVES: list[dict[str, float]] = [
    {"own": 0.1, "earlier": 0.15},
    {"own": 0, "earlier": 0},
    {"own": 0.6, "earlier": 0.6},
    {"count": 0},
    {"count": 0.3},
    {"count": 0.6},
    {"count": 1},
    {"tilt": -0.25},
    {"tilt": 0.25},
    {"own": 1, "earlier": 1},
    {"keep": 0.6},
    {"width": 0.25},
    {"width": 4},
    {"own": 0},
    {"earlier": 0},
    {"samples": MAX_SAMPLES},
]
# For a policy that fails validation: ever closer to the simple rules.
RETREATS: list[dict[str, float]] = [
    {},
    {"own": 0.1, "earlier": 0.15},
    {"count": 0.35},
    {"count": 0.35, "tilt": -0.35},
    {"count": 0.7, "tilt": 0},
    {"count": 0.7, "tilt": -0.7},
]


def tune(replay: Replay, effort: float, seed: int) -> tuple[float, Knobs]:
    """Fit on a first half, and choose the history and the knobs on the second."""
    residents = typical_residents(replay)
    trial = replay.head(int(max(TRIAL_EVENTS, TRIAL_TURNOVERS * residents)))
    half = trial.head(len(trial.trace) // 2)

    def hits(policies: list[EvictionPolicy], settings: list[Knobs]) -> list[np.ndarray]:
        runs = [(adjusted(p, knobs, residents), 1) for p in policies for knobs in settings]
        return [outcome.hits[len(half.trace.reads) :] for outcome in trial.run_all(runs)]

    histories = PAID_HISTORIES if replay.memory.counts_metadata else (FREE_HISTORY,)
    knobs, fitted = Knobs(), [fit_reuse(half, history, effort, seed) for history in histories]
    policy, best = max(zip(fitted, hits(fitted, [knobs]), strict=True), key=lambda t: t[1].sum())
    moves = MOVES[: int(effort * min(len(MOVES), BUDGET / len(trial.trace)))]
    while moves:
        # Several moves are tried at once. Those after one that is kept are tried again from it.
        settings = [knobs.moved(move) for move in moves[: trial.side_by_side]]
        for moved, tried in zip(settings, hits([policy], settings), strict=True):
            moves, gain = moves[1:], np.subtract(tried, best, dtype=float)
            if gain.any() and gain.mean() > EVIDENCE * half_width(gain):
                knobs, best = moved, tried
                break
    return policy.history, knobs


def retreats(knobs: Knobs) -> list[Knobs]:
    """The knobs, and then those to try if they fail. The rules' best takes 64 samples too."""
    others = [knobs.moved(move | {"samples": MAX_SAMPLES}) for move in RETREATS]
    return list(dict.fromkeys([knobs, *others]))


def adjusted(policy: EvictionPolicy, knobs: Knobs, residents: float) -> EvictionPolicy:
    reuse, kept = policy.reuse, 1 - knobs.count
    assert reuse is not None
    lasting = tuple(float(name == "lasting") for name in REUSE_INPUTS)
    units = [
        unit.model_copy(update={"knots": rounded(kept * np.array(unit.knots))})
        for unit in reuse.units
    ]
    tilt = knobs.tilt * reuse.knot_spacing * np.arange(KNOTS)
    cohorts = Cohorts(
        shift=int(np.clip(round(np.log2(knobs.width * residents)), 4, 30)),
        least_gap=int(residents / 2),
        keep=knobs.keep,
        own=knobs.own,
        earlier=knobs.earlier,
    )
    changes = {
        "units": (*units, Unit(bias=0, inputs=lasting, knots=(knobs.count,) * KNOTS)),
        "knots": rounded(kept * np.array(reuse.knots) + tilt),
        "cohorts": cohorts if knobs.own or knobs.earlier else None,
    }
    rule = LowestOfSample(kind="sweep", samples=knobs.samples)
    return policy.model_copy(update={"reuse": reuse.model_copy(update=changes), "rule": rule})
