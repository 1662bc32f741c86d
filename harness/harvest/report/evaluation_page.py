"""Writes estimates of several policies as an HTML page, whatever their subject."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

from harvest.core.estimates import Estimate
from harvest.core.intervals import Interval
from harvest.report import plots
from harvest.report.findings import Findings, Plot, Table
from harvest.report.page import write_page

LONGEST_LABEL = 40


def write_evaluation_page(
    path: Path, tables: Sequence[Table], estimates: Sequence[Estimate], unit: str
) -> None:
    """Write the tables, and plots of each policy's mean and p99. `unit` names what is measured."""
    estimators = list(dict.fromkeys(estimate.estimator for estimate in estimates))
    labels = [_label(estimate) for estimate in estimates if estimate.estimator == estimators[0]]

    def plot(name: str, bar: Callable[[Estimate], Interval | None]) -> Plot:
        series: dict[str, list[Interval | None]] = {estimator: [] for estimator in estimators}
        for estimate in estimates:
            series[estimate.estimator].append(bar(estimate))
        draw = partial(plots.bars, names=labels, series=series, unit=f"{name} {unit}")
        caption = f"{name} under each policy, with 95% intervals where they are bounded."
        return Plot(name.lower(), caption, draw)

    drawings = [
        plot("Mean", lambda estimate: _bar(estimate.mean, estimate.low, estimate.high)),
        plot("p99", lambda estimate: _bar(estimate.p99, estimate.p99_low, estimate.p99_high)),
    ]
    section = Findings("What other policies would do", [], list(tables), plots=drawings)
    facts = {"harvest": version("harvest"), "estimators": ", ".join(estimators)}
    write_page(path, [section], facts)


def _label(estimate: Estimate) -> str:
    label = estimate.policy
    if len(label) > LONGEST_LABEL:
        label = f"{label[:LONGEST_LABEL]}…"
    if estimate.verdict != "supported":
        label += f"\n({estimate.verdict})"
    return label


def _bar(value: float | None, low: float | None, high: float | None) -> Interval | None:
    """An end that is missing or unbounded is drawn at the value itself."""
    if value is None or not math.isfinite(value):
        return None

    def end(figure: float | None) -> float:
        return value if figure is None or not math.isfinite(figure) else figure

    return Interval(value, end(low), end(high))
