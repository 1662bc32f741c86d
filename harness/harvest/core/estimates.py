"""What an evaluation answers, whatever its subject and whichever estimator it used."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import pandas as pd

Verdict = Literal["supported", "extrapolated", "overloaded"]
# An object as `--json` prints it.
Json = dict[str, Any]

CANNOT_BE_KNOWN = "cannot be known"
# Every estimate has this quantile, whichever others are asked for.
P99 = 0.99
# A policy may fail this many times as often as the logged one, plus this much, and be recommended.
ERROR_RATE_FACTOR = 1.25
ERROR_RATE_SLACK = 0.005
# Costs within this share of each other count as equal.
NEAR_TIE = 0.01


@dataclass
class Estimate:
    """What one estimator says of one policy. A figure that it cannot give is None."""

    policy: str
    estimator: str
    verdict: Verdict
    reason: str
    # The mean, and its 95% interval.
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    # A wider interval, such that those of all an evaluation's policies hold at once.
    simultaneous_low: float | None = None
    simultaneous_high: float | None = None
    # The mean less the log's own. This interval is simultaneous too.
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None
    p99: float | None = None
    p99_low: float | None = None
    p99_high: float | None = None
    error_rate: float | None = None
    effective_sample_size: float | None = None
    # Any other quantiles, under keys such as p95, p95_low and p95_high.
    quantiles: dict[str, float] = field(default_factory=dict)

    @property
    def is_unknowable(self) -> bool:
        """Whether the log says nothing of this policy."""
        return self.reason.startswith(CANNOT_BE_KNOWN)

    @property
    def quantile_names(self) -> list[str]:
        """The keys of the other quantiles, without those of their intervals."""
        return [key for key in self.quantiles if not key.endswith(("_low", "_high"))]

    def set_quantile(self, level: float, value: float, low: float, high: float) -> None:
        """Store a quantile and its interval."""
        if level == P99:
            self.p99 = value
            self.p99_low = low
            self.p99_high = high
        else:
            key = f"p{100 * level:g}"
            self.quantiles |= {key: value, f"{key}_low": low, f"{key}_high": high}

    def negated(self) -> "Estimate":
        """Return the estimate of a cost as one of the reward that it stands for."""
        quantiles = {}
        for key in self.quantile_names:
            quantiles[key] = 0 - self.quantiles[key]
            quantiles[f"{key}_low"] = 0 - self.quantiles[f"{key}_high"]
            quantiles[f"{key}_high"] = 0 - self.quantiles[f"{key}_low"]
        return replace(
            self,
            mean=_minus(self.mean),
            low=_minus(self.high),
            high=_minus(self.low),
            simultaneous_low=_minus(self.simultaneous_high),
            simultaneous_high=_minus(self.simultaneous_low),
            difference=_minus(self.difference),
            difference_low=_minus(self.difference_high),
            difference_high=_minus(self.difference_low),
            p99=_minus(self.p99),
            p99_low=_minus(self.p99_high),
            p99_high=_minus(self.p99_low),
            quantiles=quantiles,
        )

    def row(self) -> Json:
        """Return the estimate as one flat object. JSON has no infinity, so that becomes null."""
        cells = asdict(self)
        cells |= cells.pop("quantiles")
        for key, value in cells.items():
            if isinstance(value, float) and not math.isfinite(value):
                cells[key] = None
        return cells


def _minus(value: float | None) -> float | None:
    # Unlike -value, this never gives -0.0.
    return None if value is None else 0 - value


def unknowable(policy: str, estimator: str, why: str) -> Estimate:
    """Return an estimate with no figures, which says why the log cannot give any."""
    return Estimate(policy, estimator, "extrapolated", f"{CANNOT_BE_KNOWN}: {why}")


def frame(rows: Sequence[Mapping[str, object]]) -> "pd.DataFrame":
    """Return rows as the table that the API gives."""
    # pandas takes longer to import than a small log takes to read, and only the API needs it.
    import pandas as pd

    return pd.DataFrame(rows)


@dataclass(frozen=True)
class Evaluation:
    """Estimates of several policies from one log.

    `facts` describe the log, under keys that each subject chooses. `notes` say what the estimates
    rest on.
    """

    estimates: list[Estimate]
    recommended: str | None
    facts: Mapping[str, Any]
    notes: list[str]

    @property
    def results(self) -> "pd.DataFrame":
        """A row for each estimate."""
        return frame([estimate.row() for estimate in self.estimates])

    def summary(self) -> Json:
        """Return what `--json` prints."""
        return {
            **self.facts,
            "results": [estimate.row() for estimate in self.estimates],
            "recommended": self.recommended,
            "notes": self.notes,
        }


def tolerable_error_rate(logged: float) -> float:
    """Return the highest error rate of a policy that may be recommended."""
    return ERROR_RATE_FACTOR * logged + ERROR_RATE_SLACK


def recommend(
    estimates: Sequence[Estimate], logged_error_rate: float = 0, current: str | None = None
) -> str | None:
    """Return the policy with the lowest supported cost that is not bought with failures.

    With a `current` policy, a near tie goes to that, and then to the one that was asked first.
    """
    most_errors = tolerable_error_rate(logged_error_rate)
    costs = {}
    for estimate in estimates:
        is_sound = estimate.verdict == "supported" and (estimate.error_rate or 0) <= most_errors
        if is_sound and estimate.mean is not None:
            costs[estimate.policy] = estimate.mean
    if not costs:
        return None
    enough = min(costs.values())
    if current:
        enough *= 1 + NEAR_TIE
    good = [policy for policy, cost in costs.items() if cost <= enough]
    return current if current in good else good[0]
