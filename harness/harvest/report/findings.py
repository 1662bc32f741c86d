"""What an analysis found, ready for a terminal, a page or JSON."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Check:
    name: str
    value: float
    passed: bool


@dataclass(frozen=True)
class Table:
    """Cells are text. The `wordy` columns are aligned left, and may wrap."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    wordy: Sequence[int] = (0,)


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    draw: Callable[["Axes"], None]


@dataclass(frozen=True)
class Findings:
    title: str
    rows: list[dict[str, Any]]
    tables: list[Table]
    checks: list[Check] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)


def with_interval(row: dict[str, Any], key: str, scale: float = 1, digits: int = 3) -> str:
    """`0.435 ± 0.004`, from a row's KEY, KEY_low and KEY_high."""
    if row.get(key) is None:
        return "–"
    if row[f"{key}_high"] is None:
        return f"{row[key] * scale:.{digits}f}, unbounded"
    half = (row[f"{key}_high"] - row[f"{key}_low"]) / 2
    return f"{row[key] * scale:.{digits}f} ± {half * scale:.{digits}f}"
