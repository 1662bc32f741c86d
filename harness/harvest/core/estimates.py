"""What an evaluation answers, whichever estimator it used."""

import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import pandas as pd

Verdict = Literal["supported", "extrapolated", "overloaded"]
CANNOT_BE_KNOWN = "cannot be known"
# A policy may fail this much more often than the logged one, and still be recommended.
ERROR_RATE_SLACK = 0.005
NEAR_TIE = 0.01


@dataclass
class Estimate:
    """`low` to `high` is a 95% interval. The `simultaneous` intervals of an evaluation, and the
    intervals of its `difference`s from the logging policy, each hold for all policies at once."""

    policy: str
    estimator: str
    verdict: Verdict
    reason: str
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    simultaneous_low: float | None = None
    simultaneous_high: float | None = None
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None
    p99: float | None = None
    p99_low: float | None = None
    p99_high: float | None = None
    error_rate: float | None = None
    effective_sample_size: float | None = None
    quantiles: dict[str, float] = field(default_factory=dict)

    def set_quantile(self, level: float, value: float, low: float, high: float) -> None:
        if level == 0.99:
            self.p99, self.p99_low, self.p99_high = value, low, high
        else:
            key = f"p{100 * level:g}"
            self.quantiles |= {key: value, f"{key}_low": low, f"{key}_high": high}

    def negated(self) -> "Estimate":
        """The estimate of a cost, as one of the reward that it stands for."""
        cells = vars(self) | self.quantiles
        flipped = {}
        for name, value in cells.items():
            if isinstance(value, float) and name not in ("error_rate", "effective_sample_size"):
                other_end = re.sub(
                    "low$|high$", lambda m: "low" if m[0] == "high" else "high", name
                )
                flipped[other_end] = 0 - value
        quantiles = {name: flipped.pop(name) for name in self.quantiles}
        return replace(self, quantiles=quantiles, **flipped)  # type: ignore[arg-type]

    def row(self) -> dict[str, Any]:
        cells = asdict(self)
        cells |= cells.pop("quantiles")
        return {
            k: None if isinstance(v, float) and not math.isfinite(v) else v
            for k, v in cells.items()
        }


def frame(rows: list[dict[str, Any]]) -> "pd.DataFrame":
    # pandas takes longer to import than a small log takes to read, and only the API needs it.
    import pandas as pd

    return pd.DataFrame(rows)


def unknowable(policy: str, estimator: str, why: str) -> Estimate:
    return Estimate(policy, estimator, "extrapolated", f"{CANNOT_BE_KNOWN}: {why}")


@dataclass(frozen=True)
class Evaluation:
    """`facts` describe the log, and `notes` say what the estimates rest on."""

    estimates: list[Estimate]
    recommended: str | None
    facts: dict[str, Any]
    notes: list[str]

    @property
    def results(self) -> "pd.DataFrame":
        return frame([estimate.row() for estimate in self.estimates])

    def summary(self) -> dict[str, Any]:
        results = [estimate.row() for estimate in self.estimates]
        return self.facts | {
            "results": results,
            "recommended": self.recommended,
            "notes": self.notes,
        }


def tolerable_error_rate(logged: float) -> float:
    return 1.25 * logged + ERROR_RATE_SLACK


def recommend(
    estimates: Sequence[Estimate], logged_error_rate: float = 0, current: str | None = None
) -> str | None:
    """The lowest supported cost that is not bought with failures.

    With a `current` policy, a near tie goes to that, and then to the one that was asked first.
    """
    most_errors = tolerable_error_rate(logged_error_rate)
    costs = {
        estimate.policy: estimate.mean
        for estimate in estimates
        if estimate.verdict == "supported"
        and estimate.mean is not None
        and (estimate.error_rate or 0) <= most_errors
    }
    if not costs:
        return None
    enough = min(costs.values()) * (1 + NEAR_TIE if current else 1)
    good = [policy for policy, cost in costs.items() if cost <= enough]
    return current if current in good else good[0]
