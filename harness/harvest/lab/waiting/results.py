"""The machine-health suite's records: the truth, and how far the simulated runs were from it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

# The paper's figure on evaluating a policy, and its figure on learning one.
EVALUATION = 3
LEARNING = 4
# The paper's errors, by figure, method and points.
PAPER_MEDIANS = {
    (EVALUATION, "ips", 3500): 0.08,
    (LEARNING, "bandit", 2000): 0.20,
    (LEARNING, "bandit", 10_000): 0.15,
}
PAPER_P95S = {(EVALUATION, "ips", 3500): 0.20}


@dataclass(frozen=True)
class Truth:
    """What full feedback shows. The figures are mean downtimes of test incidents, in seconds.

    `learned` is the bandit policy's, and `largest` its worst incident. `least_gain` is the low end
    of the interval of what it saves on the default.
    """

    synthetic: bool
    incidents: int
    waits: list[str]
    default_wait: str
    unit: str | None
    seconds_in_unit: float
    default: float
    best_wait: str
    best_fixed: float
    learned: float
    least_gain: float
    full_feedback: float
    largest: float

    @property
    def data_name(self) -> str:
        """What titles call the incidents."""
        return "synthetic incidents" if self.synthetic else "your incidents"


@dataclass(frozen=True)
class Errors:
    """One method's errors over many runs, each of so many `points`.

    Errors are fractions: of the true downtime in Figure 3, and of full feedback's in Figure 4.
    `low`, `middle` and `high` are the 5th, 50th and 95th percentiles of the signed error. In
    Figure 3, `median` and `p95` are of its size. Only that figure has a bias and a coverage.
    """

    figure: int
    method: str
    points: int
    runs: int
    synthetic: bool
    median: float
    p95: float
    low: float
    middle: float
    high: float
    bias: float | None = None
    bias_error: float | None = None
    coverage: float | None = None
    beats_default: float | None = None
    paper_median: float | None = None
    paper_p95: float | None = None


def summarise(runs: pd.DataFrame, truth: Truth) -> Errors:
    """Sum up the runs of one figure, method and size."""
    first = runs.iloc[0]
    key = (int(first["figure"]), str(first["method"]), int(first["points"]))
    is_evaluation = first["figure"] == EVALUATION
    target = truth.learned if is_evaluation else truth.full_feedback
    error = runs["value"].to_numpy() / target - 1
    size = np.abs(error) if is_evaluation else error
    errors = Errors(
        *key,
        runs=len(runs),
        synthetic=truth.synthetic,
        median=float(np.median(size)),
        p95=float(np.quantile(size, 0.95)),
        low=float(np.quantile(error, 0.05)),
        middle=float(np.median(error)),
        high=float(np.quantile(error, 0.95)),
        paper_median=PAPER_MEDIANS.get(key),
        paper_p95=PAPER_P95S.get(key),
    )
    if not is_evaluation:
        return errors
    covered = (runs["low"] <= target) & (target <= runs["high"])
    return replace(
        errors,
        bias=float(error.mean()),
        bias_error=float(error.std() / np.sqrt(len(error))),
        coverage=float(covered.mean()),
        beats_default=float((runs["high"] < truth.default).mean()),
    )
