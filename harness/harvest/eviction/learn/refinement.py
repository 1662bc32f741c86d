"""Refinement tunes a fitted reuse model, by replay on requests that it was not fitted to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from harvest.core.intervals import half_width
from harvest.eviction.learn.fitting import fit_reuse, rounded, typical_residents
from harvest.eviction.policy.catalogue import SWEEP_SAMPLES
from harvest.eviction.policy.format import (
    KNOTS,
    LARGEST_COHORT_SHIFT,
    MAX_SAMPLES,
    REUSE_INPUTS,
    SMALLEST_COHORT_SHIFT,
    Cohorts,
    EvictionPolicy,
    LowestOfSample,
    Unit,
)
from harvest.eviction.sim.replay import Replay, Run

# Absent keys to remember for each resident one: where they cost nothing, and where they do.
FREE_HISTORY = 32
PAID_HISTORIES = (0, 0.5, 2, 8)
# A trial replays this many events, or this many for each key that fits if that is more.
TRIAL_EVENTS = 1_000_000
TRIAL_EVENTS_PER_RESIDENT = 40
EVENTS_FOR_ALL_TRIALS = 40_000_000
# A change must gain this share of the half-width of its own 95% interval.
LEAST_GAIN = 0.5


@dataclass(frozen=True)
class Knobs:
    """These are the settings of a reuse model that are chosen by trial, and not fitted."""

    # The share of the curve that gives way to the key's plain count of requests, which holds up
    # where the network does not.
    count: float = 0.1
    # What is added to the curve for each doubling of idle time.
    tilt: float = 0
    # The requests in a cohort, as a multiple of the keys that fit.
    width: float = 1
    # As in `Cohorts`.
    keep: float = 0.95
    own: float = 0.25
    earlier: float = 0.35
    samples: int = SWEEP_SAMPLES

    def changed(self, change: Mapping[str, Any]) -> Self:
        return replace(self, **change)


class Tuning(NamedTuple):
    """This is what refinement chose."""

    history: float
    knobs: Knobs


# Those that most often pay come first, since a long trace does not get through them all.
CHANGES: list[dict[str, float]] = [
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
# For a policy that loses to a simple rule. Each is closer to those rules than the one before.
FALLBACKS: list[dict[str, float]] = [
    {},
    {"own": 0.1, "earlier": 0.15},
    {"count": 0.35},
    {"count": 0.35, "tilt": -0.35},
    {"count": 0.7, "tilt": 0},
    {"count": 0.7, "tilt": -0.7},
]


def tune(replay: Replay, effort: float, seed: int) -> Tuning:
    """Fit to the first half of a trial, and choose the history and the knobs on its second."""
    residents = typical_residents(replay)
    trial = replay.head(int(max(TRIAL_EVENTS, TRIAL_EVENTS_PER_RESIDENT * residents)))
    first_half = trial.head(len(trial.trace) // 2)

    def second_half_hits(policies: list[EvictionPolicy]) -> list[np.ndarray]:
        outcomes = trial.run_all([Run(policy) for policy in policies])
        return [outcome.hits[len(first_half.trace.reads) :] for outcome in outcomes]

    knobs = Knobs()
    histories = PAID_HISTORIES if replay.memory.counts_metadata else (FREE_HISTORY,)
    fits = [fit_reuse(first_half, history, effort, seed) for history in histories]
    hits_by_fit = second_half_hits([adjusted(fit, knobs, residents) for fit in fits])
    winner = int(np.argmax([hits.sum() for hits in hits_by_fit]))
    fitted = fits[winner]
    best_hits = hits_by_fit[winner]

    affordable = min(len(CHANGES), EVENTS_FOR_ALL_TRIALS / len(trial.trace))
    untried = CHANGES[: int(effort * affordable)]
    while untried:
        # Several changes are tried at once. Those after one that is kept are tried again from it.
        batch = [knobs.changed(change) for change in untried[: trial.side_by_side]]
        hits_by_knobs = second_half_hits([adjusted(fitted, tried, residents) for tried in batch])
        for tried, hits in zip(batch, hits_by_knobs, strict=True):
            untried.pop(0)
            if _is_a_gain(hits, best_hits):
                knobs = tried
                best_hits = hits
                break
    return Tuning(fitted.history, knobs)


def with_fallbacks(knobs: Knobs) -> list[Knobs]:
    """Return the knobs, and those to try if they lose. These sample as widely as any rule."""
    fallbacks = [knobs.changed(change | {"samples": MAX_SAMPLES}) for change in FALLBACKS]
    return list(dict.fromkeys([knobs, *fallbacks]))


def adjusted(policy: EvictionPolicy, knobs: Knobs, residents: float) -> EvictionPolicy:
    """Return a fitted policy with the knobs applied."""
    model = policy.reuse
    assert model is not None
    network_share = 1 - knobs.count
    units = [
        unit.model_copy(update={"knots": rounded(network_share * np.array(unit.knots))})
        for unit in model.units
    ]
    only_lasting = tuple(1.0 if name == "lasting" else 0.0 for name in REUSE_INPUTS)
    units.append(Unit(bias=0, inputs=only_lasting, knots=(knobs.count,) * KNOTS))
    tilt = knobs.tilt * model.knot_spacing * np.arange(KNOTS)
    changes = {
        "units": tuple(units),
        "knots": rounded(network_share * np.array(model.knots) + tilt),
        "cohorts": _cohorts(knobs, residents),
    }
    rule = LowestOfSample(kind="sweep", samples=knobs.samples)
    return policy.model_copy(update={"reuse": model.model_copy(update=changes), "rule": rule})


def _cohorts(knobs: Knobs, residents: float) -> Cohorts | None:
    if not knobs.own and not knobs.earlier:
        return None
    shift = round(np.log2(knobs.width * residents))
    return Cohorts(
        shift=int(np.clip(shift, SMALLEST_COHORT_SHIFT, LARGEST_COHORT_SHIFT)),
        least_gap=int(residents / 2),
        keep=knobs.keep,
        own=knobs.own,
        earlier=knobs.earlier,
    )


def _is_a_gain(hits: np.ndarray, best_hits: np.ndarray) -> bool:
    gains = np.subtract(hits, best_hits, dtype=float)
    return bool(gains.any() and gains.mean() > LEAST_GAIN * half_width(gains))
