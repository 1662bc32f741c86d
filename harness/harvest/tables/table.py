"""A user's table once it is read: its cells as labels or numbers, and refusals that name a line."""

import re
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.tables.numbers import could_have_decimal_comma, find_decimal_mark, parse_numbers
from harvest.tables.quoting import quote_value

# A larger number could not be squared and summed.
LARGEST = 1e100
MISSING = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"]


def plain_name(name: str) -> str:
    """Return a column's name without its letter case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


@dataclass(frozen=True)
class Table:
    """The rows of a user's file or data frame."""

    # What to call the table in a message.
    source: str
    # The cells, under plain names and without empty rows.
    cells: pl.DataFrame
    # The line on which each row was.
    lines: pl.Series
    # The decimal mark if that is settled, and empty if it is settled that no cell tells.
    decimal: str | None = None
    # A sentence that lists the columns, for a message about one that is missing.
    listing: str = ""

    @cached_property
    def mark(self) -> str:
        """The decimal mark, or nothing if no cell tells."""
        return find_decimal_mark(self.cells) if self.decimal is None else self.decimal

    def column(self, given: str) -> str:
        """Return the plain name of a column that the user named, which must exist."""
        name = plain_name(given)
        if name not in self.cells.columns:
            raise InputError(f"{self.source} has no column {given!r}. {self.listing}")
        return name

    def labels(self, name: str) -> pl.Series:
        """Return a column as text. `a` and `A` get one spelling, and so do `1` and `1.0`."""
        values = self.cells[name].unique(maintain_order=True).drop_nulls()
        text = pl.col(name).cast(pl.String).str.replace(r"^(-?[0-9]+)[.,]0+$", "$1")
        # Unicode has several ways to write one letter, and files from a Mac use another.
        first_spelling = text.first().over(text.str.normalize("NFKC").str.to_lowercase())
        labels = values.to_frame().select(first_spelling).to_series()
        return self.cells[name].replace_strict(values, labels, default=None, return_dtype=pl.String)

    def numbers(self, name: str) -> pl.Series:
        """Return a column as numbers, with null where a cell is none or is too large."""
        column = self.cells[name]
        if column.dtype == pl.String:
            column = self._parse(column)
        elif not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
            column = column.clear(len(column)).cast(pl.Null)
        column = column.cast(pl.Float64)
        in_range = (column.abs() < LARGEST).fill_null(True)
        return column.set(~in_range, None)

    def every_number(self, name: str) -> Floats:
        """Return a column that must have a number in every row."""
        numbers = self.numbers(name)
        self.require(name, numbers.is_not_null(), "is not a number. Correct it or remove the row")
        return numbers.to_numpy()

    def missing(self, name: str) -> pl.Series:
        """Say which cells of a column are empty, or hold a word such as `n/a`."""
        column = self.cells[name]
        if column.dtype.is_numeric():
            return column.cast(pl.Float64).is_nan().fill_null(True)
        return column.cast(pl.String).str.to_lowercase().is_in(MISSING).fill_null(True)

    def require(self, name: str, holds: pl.Series, problem: str) -> None:
        """Refuse the first row where `holds` is false. `problem` goes on from "X in COLUMN"."""
        if holds.all():
            return
        row = holds.not_().arg_true()[0]
        shown = quote_value(self.cells[name][row], name)
        raise InputError(f"{self.source}, line {self.lines[row]}: {shown} in {name} {problem}.")

    def _parse(self, text: pl.Series) -> pl.Series:
        plain = text.cast(pl.Float64, strict=False)
        if plain.null_count() == text.null_count() and self.mark != ",":
            return plain
        if not self.mark:
            problem = "could have a decimal or a thousands comma. Give --decimal ',' or '.'"
            self.require(text.name, ~could_have_decimal_comma(text), problem)
        return parse_numbers(text, self.mark or ".")
