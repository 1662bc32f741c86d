"""The HTML report of an evaluation."""

from functools import partial
from importlib.metadata import version
from pathlib import Path

from harvest.core.estimates import Estimate, Evaluation
from harvest.core.intervals import Interval
from harvest.report import plots
from harvest.report.evaluation import evaluation_tables
from harvest.report.findings import Findings, Plot
from harvest.report.page import write_page

LONGEST_LABEL = 40


def write_report(found: Evaluation, path: str | Path) -> None:
    """Write an evaluation as one page that needs nothing else."""
    estimators = list(dict.fromkeys(estimate.estimator for estimate in found.estimates))
    names = [
        e.policy[:LONGEST_LABEL]
        + "…" * (len(e.policy) > LONGEST_LABEL)
        + f"\n({e.verdict})" * (e.verdict != "supported")
        for e in found.estimates
        if e.estimator == estimators[0]
    ]
    unit = "latency (s)" if "upstream" in found.facts else found.facts["outcome"]

    def plot(name: str, value: str, low: str, high: str) -> Plot:
        def interval(estimate: Estimate) -> Interval | None:
            row = estimate.row()
            return (
                None
                if row[value] is None
                else Interval(row[value], row[low] or row[value], row[high] or row[value])
            )

        series = {
            by: [interval(e) for e in found.estimates if e.estimator == by] for by in estimators
        }
        draw = partial(plots.bars, names=names, series=series, unit=f"{name} {unit}")
        return Plot(
            value, f"{name} under each policy, with 95% intervals where they are bounded.", draw
        )

    drawings = [plot("Mean", "mean", "low", "high"), plot("p99", "p99", "p99_low", "p99_high")]
    section = Findings("What other policies would do", [], evaluation_tables(found), plots=drawings)
    write_page(
        Path(path), [section], {"harvest": version("harvest"), "estimators": ", ".join(estimators)}
    )
