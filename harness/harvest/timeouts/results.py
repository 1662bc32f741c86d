"""The records in which an answer on time-outs is given."""

from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from harvest.core.estimates import NEAR_TIE, Estimate, Evaluation, tolerable_error_rate
from harvest.timeouts.edits import Edit


@dataclass
class TimeoutEstimate(Estimate):
    """The figures of one setting."""

    # Retries for each request.
    extra_load: float | None = None
    # The share of servers that `max_fails` has taken out.
    out_of_rotation: float | None = None

    def beats(self, current: Estimate, failure_penalty: float) -> bool:
        """Whether its figures are clearly better, if a failure costs this many seconds."""
        if self.mean is None or current.mean is None:
            return False
        errors = self.error_rate or 0
        current_errors = current.error_rate or 0
        saved = current.mean - self.mean + failure_penalty * (current_errors - errors)
        return saved > NEAR_TIE * current.mean and errors <= tolerable_error_rate(current_errors)


@dataclass(frozen=True)
class LogFacts:
    upstream: str
    decisions: int
    logged_mean: float
    logged_p99: float
    stall_rate: float
    # Under the proposed setting, if there is one.
    error_rate_if_stalls_recur: float | None


@dataclass(frozen=True)
class ClassResult:
    """One class of request in one location: as logged, and under the proposed setting."""

    name: str
    location: str
    requests: int
    stall_rate: float
    # How it is known whether its stalls would recur.
    evidence: str
    current_timeout: float | None
    timeout: float | None
    tries: int
    reason: str
    logged_mean: float
    logged_p99: float
    logged_error_rate: float
    mean: float
    p99: float
    error_rate: float
    extra_load: float

    def row(self) -> dict[str, Any]:
        cells = asdict(self)
        return {"class": cells.pop("name"), **cells}


@dataclass(frozen=True)
class Timeouts(Evaluation):
    """`results` has the current setting, and a proposed one if any beats it.

    `edits` put the proposal in the config. It is `recommended` only if the log supports it.
    """

    class_results: list[ClassResult]
    edits: list[Edit]

    @property
    def class_rows(self) -> list[dict[str, Any]]:
        return [result.row() for result in self.class_results]

    @property
    def classes(self) -> pd.DataFrame:
        return pd.DataFrame(self.class_rows)

    def summary(self) -> dict[str, Any]:
        edits = [asdict(edit) for edit in self.edits]
        return super().summary() | {"classes": self.class_rows, "edits": edits}
