"""Makes a `Table` of raw cells, without what in a file is not data: padding, headers and totals."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from harvest.core.errors import InputError
from harvest.tables.quoting import quote_headings
from harvest.tables.table import Table, plain_name

MOST_COLUMNS = 5000

# `Total` and `Grand total (30 rows)`, but not a key such as `total:42`.
_TOTAL = re.compile(r"(grand )?totals?(:?[\s(].*|:)?", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    """A table's `headings` as they were written. `expected` names show that they are not data."""

    source: str
    headings: Sequence[str]
    expected: Collection[str]

    def __post_init__(self) -> None:
        if len(self.headings) > MOST_COLUMNS:
            raise InputError(
                f"{self.source} has over the limit of {MOST_COLUMNS:,} columns. Remove some."
            )
        for name, count in Counter(self.names).items():
            if count > 1:
                first = self.names.index(name)
                second = self.names.index(name, first + 1)
                raise InputError(
                    f"{self.source} has two columns with one name, numbers {first + 1} and "
                    f"{second + 1}. Rename one, or add a header if there is none."
                )

    @cached_property
    def names(self) -> list[str]:
        """The columns' plain names."""
        return [plain_name(text) or f"unnamed_{place}" for place, text in enumerate(self.headings)]

    def table(
        self, cells: pl.DataFrame, decimal: str | None, first_line: int = 1, is_last: bool = True
    ) -> Table:
        """Return the table of some rows under this header. Only the last can end in a total."""
        listing = quote_headings(self.headings, self.names, self.expected)
        cells.columns = self.names
        cells = cells.select(pl.exclude(pl.List, pl.Array, pl.Binary, pl.Struct))
        if cells.is_empty():
            return Table(self.source, cells, pl.Series(dtype=pl.UInt32), decimal, listing)

        cells = _trimmed(_with_durations_spelled(cells))
        filled = pl.any_horizontal(pl.all().is_not_null())
        is_data = cells.select(filled & ~self._repeats(cells)).to_series()
        cells = cells.filter(is_data)
        lines = is_data.arg_true() + first_line
        if is_last and _ends_in_total(cells):
            cells = cells[:-1]
            lines = lines[:-1]
        return Table(self.source, cells, lines, decimal, listing)

    def _repeats(self, cells: pl.DataFrame) -> pl.Expr:
        """Say which rows are the header again, as in files that were joined end to end."""
        if any(dtype != pl.String for dtype in cells.dtypes):
            return pl.lit(False)
        headings = dict(zip(self.names, self.headings, strict=True))
        return pl.all_horizontal(
            pl.col(name).fill_null("") == headings[name] for name in cells.columns
        )


def _with_durations_spelled(cells: pl.DataFrame) -> pl.DataFrame:
    """Write a data frame's time deltas as a file would have them, as in `90.000000s`."""
    seconds = pl.selectors.duration().dt.total_microseconds() / 1e6
    return cells.with_columns(seconds.cast(pl.Decimal(scale=6)).cast(pl.String) + "s")


def _trimmed(cells: pl.DataFrame) -> pl.DataFrame:
    text = pl.col(pl.String)
    cells = cells.with_columns(text.str.strip_chars())
    return cells.with_columns(pl.when(text != "").then(text))


def _ends_in_total(cells: pl.DataFrame) -> bool:
    if cells.is_empty():
        return False
    leading = next(cell for cell in cells.row(-1) if cell is not None)
    return bool(_TOTAL.fullmatch(str(leading)))
