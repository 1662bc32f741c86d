"""Scores say how close Harvest's answers came to the truth, and how honest its verdicts were.

The policy that wrote the log is not scored for error, nor is one that is unstable or that fails
many requests. An answer is confidently wrong if it is one of these:

- `supported`, outside its interval and far off;
- `supported`, for a policy that is unstable in every run;
- `overloaded`, for a policy that is stable in every run;
- a recommendation that is unstable, fails, or is clearly slower than the logging policy.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harvest.core.estimates import Estimate, Evaluation
from harvest.lab.balancing.calibration.trials import Trial, Truth

MOST_ERRORS = 0.05
FAR_OFF = 0.25
CLEARLY_SLOWER = 1.1


class Prediction(NamedTuple):
    """One answer against its truth. Errors and the interval's half-width are relative."""

    error: float
    p99_error: float
    supported: bool
    covered: bool
    half_width: float


@dataclass(frozen=True)
class SiteScore:
    """A site's predictions, and a few words on each answer that was confidently wrong."""

    kind: str
    predictions: list[Prediction]
    confidently_wrong: list[str]


class Figures(NamedTuple):
    """The figures of some sites. `coverage` and `half_width` are of the supported answers."""

    sites: int
    predictions: int
    median_error: float
    error_90th: float
    median_p99_error: float
    supported: float
    coverage: float
    half_width: float
    confidently_wrong: int


def score_site(trial: Trial, answer: Evaluation) -> SiteScore:
    """Set each of Harvest's answers for a site against the truth."""
    predictions = []
    wrong = []
    for estimate in answer.estimates:
        truth = trial.truths[estimate.policy]
        if estimate.verdict == "supported" and truth.stable_share == 0:
            wrong.append(f"{estimate.policy} is supported, but unstable")
        if estimate.policy == trial.logging_spec or not _is_healthy(truth):
            continue
        prediction = _compare(estimate, truth)
        predictions.append(prediction)
        if estimate.verdict == "overloaded":
            wrong.append(f"{estimate.policy} is called overloaded, but is stable")
        if prediction.supported and not prediction.covered and prediction.error > FAR_OFF:
            wrong.append(f"{estimate.policy} is supported, but {prediction.error:.0%} off")
    if answer.recommended and _is_bad_advice(trial, answer.recommended):
        wrong.append(f"{answer.recommended} is recommended, but is slower or fails")
    return SiteScore(trial.kind, predictions, wrong)


def summarise(sites: Sequence[SiteScore]) -> Figures:
    """Pool the predictions of some sites."""
    predictions = [prediction for site in sites for prediction in site.predictions]
    supported = [prediction for prediction in predictions if prediction.supported]
    errors = [prediction.error for prediction in predictions]
    return Figures(
        sites=len(sites),
        predictions=len(predictions),
        median_error=_quantile(errors, 0.5),
        error_90th=_quantile(errors, 0.9),
        median_p99_error=_quantile([prediction.p99_error for prediction in predictions], 0.5),
        supported=_share([prediction.supported for prediction in predictions]),
        coverage=_share([prediction.covered for prediction in supported]),
        half_width=_quantile([prediction.half_width for prediction in supported], 0.5),
        confidently_wrong=sum(len(site.confidently_wrong) for site in sites),
    )


def _is_healthy(truth: Truth) -> bool:
    return truth.stable_share == 1 and truth.error_rate <= MOST_ERRORS


def _is_bad_advice(trial: Trial, spec: str) -> bool:
    advised = trial.truths[spec]
    present = trial.truths[trial.logging_spec]
    if not _is_healthy(present):
        # Where the site already fails, advice is bad only if it makes that worse.
        fails_more = advised.error_rate > present.error_rate + MOST_ERRORS
        return fails_more or advised.stable_share < present.stable_share
    return not _is_healthy(advised) or advised.mean > CLEARLY_SLOWER * present.mean


def _compare(estimate: Estimate, truth: Truth) -> Prediction:
    low = estimate.low or 0
    high = estimate.high or 0
    return Prediction(
        error=_error(estimate.mean, truth.mean),
        p99_error=_error(estimate.p99, truth.p99),
        supported=estimate.verdict == "supported",
        covered=low <= truth.mean <= high,
        half_width=(high - low) / 2 / truth.mean,
    )


def _error(estimate: float | None, truth: float) -> float:
    """A missing figure counts as an error of 100%."""
    return 1.0 if estimate is None else abs(estimate / truth - 1)


def _quantile(values: list[float], level: float) -> float:
    return float(np.quantile(values, level)) if values else math.nan


def _share(flags: list[bool]) -> float:
    return sum(flags) / len(flags) if flags else math.nan
