"""The one reader of users' tables: CSV as people save it, Parquet, JSON Lines or a data frame."""

import csv
import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
import polars as pl

from harvest.arrays import Floats
from harvest.errors import InputError
from harvest.logs.sources import Content, opened, scan_lines

Source = str | Path | pd.DataFrame

SEPARATORS = ",;\t|"
LINES_TO_FIND_HEADER = 50
ROWS_TO_FIND_DECIMAL = 5000
MISSING = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"]

_DECORATION = r"[\s'’$€£¥%()]"  # noqa: RUF001
# With POINT as the decimal mark and GROUP between thousands.
_NUMBER = r"^[+-]?(?:[0-9]*|[1-9][0-9]{0,2}(?:GROUP[0-9]{2,3})*GROUP[0-9]{3})(?:POINT[0-9]*)?(?:[eE][+-]?[0-9]+)?$"  # noqa: E501


def plain_name(name: str) -> str:
    """A column's name without its letter case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


@dataclass(frozen=True)
class Table:
    """`cells` has plain column names and no empty rows. `lines` says where each row was."""

    source: str
    cells: pl.DataFrame
    lines: pl.Series
    decimal: str | None = None

    def find(self, role: str, given: str | None, usual: Collection[str] = ()) -> str | None:
        """The column that the user named, or else the one with a usual name for its role."""
        if given is not None:
            if plain_name(given) not in self.cells.columns:
                raise InputError(f"{self.source} has no column {given!r}. {self.listing}")
            return plain_name(given)
        found = [name for name in self.cells.columns if name in usual]
        # A name may carry a unit, as in "Cost (s)".
        found = found or [n for n in self.cells.columns if re.sub("_[a-z]{1,7}$", "", n) == role]
        if len(found) > 1:
            raise InputError(
                f"{self.source}: {' or '.join(found)} could be the {role}. Give --{role}."
            )
        return found[0] if found else None

    @property
    def listing(self) -> str:
        return f"Its columns are: {', '.join(self.cells.columns[:30])}."

    def labels(self, name: str) -> pl.Series:
        """Text, with one spelling for values that differ only in letter case."""
        text = self.cells[name].cast(pl.String).str.replace(r"^(-?[0-9]+)[.,]0+$", "$1")
        spellings = text.drop_nulls().unique(maintain_order=True).to_frame("old")
        old = pl.col("old")
        spellings = spellings.with_columns(new=old.first().over(old.str.to_lowercase()))
        return text.replace(spellings["old"], spellings["new"])

    def numbers(self, name: str) -> pl.Series:
        """Null where a cell is not a finite number."""
        column = self.cells[name]
        if column.dtype == pl.String:
            column = self._parse(column)
        elif not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
            column = column.clear(len(column)).cast(pl.Null)
        column = column.cast(pl.Float64)
        return column.set(~column.is_finite().fill_null(True), None)

    def missing(self, name: str) -> pl.Series:
        return self.cells[name].cast(pl.String).str.to_lowercase().is_in(MISSING).fill_null(True)

    def every_number(self, name: str) -> Floats:
        numbers = self.numbers(name)
        self.require(name, numbers.is_not_null(), "is not a number. Correct it or remove the row")
        return numbers.to_numpy()

    def require(self, name: str, holds: pl.Series, problem: str) -> None:
        if not holds.all():
            row = holds.not_().arg_true()[0]
            value = self.cells[name][row]
            shown = "an empty cell" if value is None else repr(value)
            raise InputError(f"{self.source}, line {self.lines[row]}: {shown} in {name} {problem}.")

    def _parse(self, text: pl.Series) -> pl.Series:
        plain = text.cast(pl.Float64, strict=False)
        if plain.null_count() == text.null_count() and self._mark != ",":
            return plain
        bare = _undecorated(text)
        mark = self._mark or "."
        if self._mark is None:
            grouped = bare.str.contains(",") & bare.str.contains(_number(","))
            problem = "could have a decimal or a thousands comma. Give --decimal ',' or '.'"
            self.require(text.name, ~grouped.fill_null(False), problem)
        digits = bare.str.replace_all("," if mark == "." else ".", "", literal=True)
        value = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        value = value.set(~bare.str.contains(_number(mark)).fill_null(False), None)
        value = (value / 100).zip_with(text.str.ends_with("%"), value)
        value = (-value).zip_with(text.str.starts_with("("), value)
        truth = text.str.to_lowercase().replace_strict(
            {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}, default=None
        )
        return value.fill_null(truth)

    @cached_property
    def _mark(self) -> str | None:
        """The decimal mark, by the cells that can be read only one way."""
        if self.decimal:
            return self.decimal
        votes = {".": 0, ",": 0}
        for column in self.cells.head(ROWS_TO_FIND_DECIMAL).select(pl.col(pl.String)):
            bare = _undecorated(column)
            point, comma = (bare.str.contains(_number(mark)) for mark in votes)
            votes["."] += int((point & ~comma).sum())
            votes[","] += int((comma & ~point).sum())
        return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def _number(mark: str) -> str:
    point, group = (r"\.", ",") if mark == "." else (",", r"\.")
    return _NUMBER.replace("POINT", point).replace("GROUP", group)


def _undecorated(text: pl.Series) -> pl.Series:
    return text.str.replace_all(_DECORATION, "").str.replace("−", "-")


def read_table(source: Source, expected: Collection[str], decimal: str | None = None) -> Table:
    """`expected` holds column names that are likely, which tell the header from a title."""
    if decimal not in (None, ".", ","):
        raise InputError("--decimal takes a point or a comma.")
    if isinstance(source, pd.DataFrame):
        mixed = [name for name, kind in source.dtypes.items() if kind == "object"]
        frame = source.astype(dict.fromkeys(mixed, "string")).rename(columns=str)
        return _tidy("The data frame", pl.from_pandas(frame), 1, decimal)
    with opened(source, "CSV or JSON Lines in UTF-8, or Parquet") as content:
        return parse_table(str(source), content, expected, decimal)


def parse_table(
    source: str, content: Content, expected: Collection[str], decimal: str | None
) -> Table:
    head = first_lines(content)
    start = "".join(head).lstrip()
    if not start:
        raise InputError(f"{source} is empty.")
    if start.startswith("PK\x03\x04"):
        raise InputError(f"{source} is a workbook or an archive. Save the sheet as CSV (UTF-8).")
    if start.startswith("PAR1"):
        return _tidy(source, pl.read_parquet(content, glob=False), 1, decimal)
    if start.startswith("{"):
        return _tidy(source, pl.read_ndjson(content, infer_schema_length=None), 1, decimal)
    if re.match(r"\[\s*\{", start):
        return _tidy(source, pl.read_json(content, infer_schema_length=None), 1, decimal)
    if "\x00" in start:
        raise InputError(f"{source} is not UTF-8 text. Save it as CSV (UTF-8).")

    skip, separator = _find_header(head, {plain_name(name) for name in expected})
    names = next(csv.reader(io.StringIO("\n".join(head[skip:])), delimiter=separator))
    # One spare column catches rows that are longer than the header.
    cells = pl.read_csv(
        content,
        has_header=False,
        separator=separator,
        skip_lines=skip,
        schema={str(index): pl.String for index in range(len(names) + 1)},
        missing_columns="insert",
        truncate_ragged_lines=True,
        glob=False,
    )[1:]
    spare = cells.drop_in_place(str(len(names)))
    if (spare.str.strip_chars() != "").any():
        line = skip + 2 + (spare.str.strip_chars() != "").arg_true()[0]
        raise InputError(
            f"{source}, line {line}: more cells than the header has. "
            f"Put quotes around values that contain {separator!r}."
        )
    return _tidy(source, cells, skip + 2, decimal, [name.strip(' "') for name in names])


def first_lines(content: Content) -> list[str]:
    return scan_lines(content).head(LINES_TO_FIND_HEADER).collect()["text"].fill_null("").to_list()


def _find_header(head: list[str], expected: set[str]) -> tuple[int, str]:
    """The first line with the most expected names, and among those the most cells."""

    def merit(place: tuple[int, str]) -> tuple[bool, int, int]:
        cells = [plain_name(cell) for cell in head[place[0]].split(place[1])]
        filled = sum(map(bool, cells))
        return filled > 1, len(expected.intersection(cells)), filled

    return max(((row, mark) for row in range(len(head)) for mark in SEPARATORS), key=merit)


def _tidy(
    source: str,
    cells: pl.DataFrame,
    first_line: int,
    decimal: str | None,
    header: list[str] | None = None,
) -> Table:
    while nested := [name for name, kind in cells.schema.items() if kind == pl.Struct]:
        cells = cells.unnest(nested, separator=".")
    cells = cells.select(pl.exclude(pl.List, pl.Array, pl.Binary))
    seconds = pl.selectors.duration().dt.total_microseconds() / 1e6
    cells = cells.with_columns(seconds.cast(pl.Decimal(scale=6)).cast(pl.String) + "s")
    header = header or cells.columns
    names = [plain_name(name) or f"unnamed_{index}" for index, name in enumerate(header)]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InputError(f"{source} has two columns named {min(repeated)}. Rename one.")
    cells.columns = names
    cells = cells.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))

    leading = pl.coalesce(pl.all().cast(pl.String)).str.to_lowercase()
    headings = [
        pl.col(n).cast(pl.String).fill_null("") == h for n, h in zip(names, header, strict=True)
    ]
    # Files joined end to end repeat their header.
    keep = cells.select(leading.is_not_null() & ~pl.all_horizontal(headings)).to_series()
    cells, lines = cells.filter(keep), keep.arg_true() + first_line
    if len(cells) and re.match(r"(grand )?totals?\b", cells[-1].select(leading).item()):
        cells, lines = cells[:-1], lines[:-1]
    if cells.is_empty():
        raise InputError(f"{source} has a header and no rows.")
    return Table(source, cells, lines, decimal)
