"""These records hold what an analysis found, ready for a terminal, a page or JSON."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from harvest.report.numbers import NO_FIGURE

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Check:
    """A check is a target that a result is held to, with the figure that was measured."""

    name: str
    value: float
    passed: bool


@dataclass(frozen=True)
class Table:
    """A table is a grid of text, with a title above it and notes below.

    The columns whose places are in `wordy` are aligned left, and may wrap. A table with no rows
    shows only its title and notes.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    wordy: Sequence[int] = (0,)


@dataclass(frozen=True)
class Plot:
    """A plot is a function that draws on a pair of axes. `name` is unique within a page."""

    name: str
    caption: str
    draw: Callable[["Axes"], None]


@dataclass(frozen=True)
class Findings:
    """Findings are one section of a report.

    `rows` has the figures as JSON gives them, under keys that each analysis chooses. The tables,
    checks and plots show them to a reader.
    """

    title: str
    rows: list[dict[str, Any]]
    tables: list[Table]
    checks: list[Check] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)


def with_interval(row: Mapping[str, Any], key: str, scale: float = 1, digits: int = 3) -> str:
    """Write a row's KEY, KEY_low and KEY_high as one cell, such as `0.435 ± 0.004`."""
    if row.get(key) is None:
        return NO_FIGURE
    value = f"{row[key] * scale:.{digits}f}"
    high = row[f"{key}_high"]
    if high is None:
        return f"{value}, unbounded"
    half = (high - row[f"{key}_low"]) / 2
    return f"{value} ± {half * scale:.{digits}f}"
