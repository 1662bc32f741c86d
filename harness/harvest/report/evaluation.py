"""Lays out estimates of several policies as tables, whatever their subject."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harvest.core.estimates import CANNOT_BE_KNOWN, Estimate
from harvest.report.findings import Table
from harvest.report.numbers import NO_FIGURE, number


@dataclass(frozen=True)
class Column:
    """A column of a table of estimates. One that is `wordy` holds words and not figures."""

    heading: str
    cell: Callable[[Estimate], str]
    wordy: bool = False


POLICY = Column("Policy", lambda estimate: estimate.policy, wordy=True)
ESTIMATOR = Column("Estimator", lambda estimate: estimate.estimator, wordy=True)
VERDICT = Column("Verdict", lambda estimate: estimate.verdict, wordy=True)


def figure_columns(estimates: Sequence[Estimate], style: str) -> list[Column]:
    """Return the columns of the mean, its intervals and the quantiles, in a format such as .3f."""

    def mean(estimate: Estimate) -> str:
        return CANNOT_BE_KNOWN if estimate.is_unknowable else number(estimate.mean, style)

    def interval(estimate: Estimate) -> str:
        return _span(estimate.low, estimate.high, style)

    def difference(estimate: Estimate) -> str:
        return _span(estimate.difference_low, estimate.difference_high, f"+{style}")

    def quantile(name: str) -> Column:
        return Column(name, lambda estimate: number(estimate.quantiles.get(name), style))

    names = dict.fromkeys(name for estimate in estimates for name in estimate.quantile_names)
    return [
        Column("Mean", mean),
        Column("95% interval", interval),
        Column("Against the log", difference),
        *map(quantile, names),
        Column("p99", lambda estimate: number(estimate.p99, style)),
    ]


def estimates_table(
    title: str, estimates: Sequence[Estimate], columns: Sequence[Column], notes: Sequence[str] = ()
) -> Table:
    """Return a table with a row for each estimate."""
    header = [column.heading for column in columns]
    rows = [[column.cell(estimate) for column in columns] for estimate in estimates]
    wordy = [place for place, column in enumerate(columns) if column.wordy]
    return Table(title, header, rows, notes, wordy)


def recommendation_table(recommended: str | None) -> Table:
    """Return the finding that opens an answer which has no more to say of it."""
    title = f"Recommended: {recommended}" if recommended else "The log supports no change."
    return Table(title, [], [])


def grounds_table(estimates: Sequence[Estimate], notes: Sequence[str]) -> Table:
    """Return why each unsupported estimate is so, and then the notes."""
    reasons = [
        f"{estimate.policy} ({estimate.estimator}): {estimate.reason}"
        for estimate in estimates
        if estimate.verdict != "supported"
    ]
    return Table("What the answers rest on", [], [], [*reasons, *notes])


def _span(low: float | None, high: float | None, style: str) -> str:
    low_text = number(low, style)
    high_text = number(high, style)
    if low_text == NO_FIGURE:
        return NO_FIGURE
    if high_text == NO_FIGURE:
        return f"{low_text} or more"
    return f"{low_text} to {high_text}"
