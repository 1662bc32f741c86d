"""The one reader of users' tables: CSV as people save it, Parquet, JSON Lines or a data frame."""

import csv
import io
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Union

import polars as pl

from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.tables.quoting import quote_headings, quote_path, quote_value
from harvest.tables.sources import Block, joined, occurrences, opened

if TYPE_CHECKING:
    import pandas as pd

Source = Union[str, Path, "pd.DataFrame"]

SEPARATORS = ",;\t|"
MOST_COLUMNS = 5000
LARGEST = 1e100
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
    """`cells` has plain column names and no empty rows. `lines` says where each row was.

    `decimal` is the mark if that is settled, and empty if it is settled that no cell tells.
    """

    source: str
    cells: pl.DataFrame
    lines: pl.Series
    decimal: str | None = None
    listing: str = ""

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

    def labels(self, name: str) -> pl.Series:
        """Text, with one spelling for values that differ only in letter case."""
        old = self.cells[name].unique(maintain_order=True).drop_nulls()
        text = pl.first().cast(pl.String).str.replace(r"^(-?[0-9]+)[.,]0+$", "$1")
        new = old.to_frame().select(text.first().over(text.str.to_lowercase())).to_series()
        return self.cells[name].replace_strict(old, new, default=None, return_dtype=pl.String)

    def numbers(self, name: str) -> pl.Series:
        """Null where a cell is not a number, or is too large to square."""
        column = self.cells[name]
        if column.dtype == pl.String:
            column = self._parse(column)
        elif not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
            column = column.clear(len(column)).cast(pl.Null)
        column = column.cast(pl.Float64)
        return column.set(~(column.abs() < LARGEST).fill_null(True), None)

    def missing(self, name: str) -> pl.Series:
        column = self.cells[name]
        if column.dtype.is_numeric():
            return column.cast(pl.Float64).is_nan().fill_null(True)
        return column.cast(pl.String).str.to_lowercase().is_in(MISSING).fill_null(True)

    def every_number(self, name: str) -> Floats:
        numbers = self.numbers(name)
        self.require(name, numbers.is_not_null(), "is not a number. Correct it or remove the row")
        return numbers.to_numpy()

    def require(self, name: str, holds: pl.Series, problem: str) -> None:
        if not holds.all():
            row = holds.not_().arg_true()[0]
            shown = quote_value(self.cells[name][row], name)
            raise InputError(f"{self.source}, line {self.lines[row]}: {shown} in {name} {problem}.")

    def _parse(self, text: pl.Series) -> pl.Series:
        plain = text.cast(pl.Float64, strict=False)
        if plain.null_count() == text.null_count() and self.mark != ",":
            return plain
        bare = _undecorated(text)
        mark = self.mark or "."
        if not self.mark:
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
    def mark(self) -> str:
        """The decimal mark, by the cells that can be read only one way."""
        if self.decimal is not None:
            return self.decimal
        votes = {".": 0, ",": 0}
        for column in self.cells.head(ROWS_TO_FIND_DECIMAL).select(pl.col(pl.String)):
            bare = _undecorated(column)
            point, comma = (bare.str.contains(_number(mark)) for mark in votes)
            votes["."] += int((point & ~comma).sum())
            votes[","] += int((comma & ~point).sum())
        return max(votes, key=votes.__getitem__) if any(votes.values()) else ""


def _number(mark: str) -> str:
    point, group = (r"\.", ",") if mark == "." else (",", r"\.")
    return _NUMBER.replace("POINT", point).replace("GROUP", group)


def _undecorated(text: pl.Series) -> pl.Series:
    return text.str.replace_all(_DECORATION, "").str.replace("−", "-")


def read_table(source: Source, expected: Collection[str], decimal: str | None = None) -> Table:
    """`expected` holds column names that are likely, which tell the header from a title."""
    check_decimal(decimal)
    if not isinstance(source, str | Path):
        names = _plain_names("The data frame", list(map(str, source.columns)))
        frame = source.set_axis(names, axis=1)
        mixed = [name for name, kind in frame.dtypes.items() if kind == "object"]
        cells = pl.from_pandas(frame.astype(dict.fromkeys(mixed, "string")))
        header = list(map(str, source))
        return _with_rows(_tidy("The data frame", cells, 1, decimal, header, names))
    with opened(source, "CSV or JSON Lines in UTF-8, or Parquet") as blocks:
        return parse_table(quote_path(source), joined(blocks), expected, decimal)


def check_decimal(decimal: str | None) -> None:
    if decimal not in (None, ".", ","):
        raise InputError("--decimal takes a point or a comma.")


def parse_table(source: str, whole: Block, expected: Collection[str], decimal: str | None) -> Table:
    if layout := find_layout(source, whole, expected, decimal):
        return _with_rows(layout.table(whole))
    if whole.text.startswith(b"PAR1"):
        cells = pl.read_parquet(whole.text)
    else:
        text = whole.text.removeprefix(BOM_UTF8).lstrip()
        read = pl.read_ndjson if text.startswith(b"{") else pl.read_json
        cells = read(text, infer_schema_length=None)
    while nested := [name for name, kind in cells.schema.items() if kind == pl.Struct]:
        cells = cells.unnest(nested, separator=".")
    return _with_rows(_tidy(source, cells, 1, decimal, cells.columns, expected))


@dataclass(frozen=True)
class Layout:
    """How a file of separated values is laid out. It starts with `skip` lines above the header."""

    source: str
    skip: int
    separator: str
    header: list[str]
    decimal: str | None
    expected: Collection[str]

    def table(self, block: Block) -> Table:
        """The rows in one block of the file."""
        above = self.skip + 1 if block.first_line == 1 else 0
        # One spare column catches rows that are longer than the header.
        cells = pl.read_csv(
            block.text,
            has_header=False,
            separator=self.separator,
            skip_lines=max(above - 1, 0),
            schema={str(index): pl.String for index in range(len(self.header) + 1)},
            missing_columns="insert",
            truncate_ragged_lines=True,
        )[bool(above) :]
        spare = cells.drop_in_place(str(len(self.header))).str.strip_chars() != ""
        if spare.any():
            raise InputError(
                f"{self.source}, line {block.first_line + above + spare.arg_true()[0]}: more cells "
                f"than the header has. Put quotes around values that contain {self.separator!r}."
            )
        first_line = block.first_line + above
        return _tidy(
            self.source, cells, first_line, self.decimal, self.header, self.expected, block.is_last
        )


def find_layout(
    source: str, first: Block, expected: Collection[str], decimal: str | None
) -> Layout | None:
    """None for Parquet and JSON."""
    head = first.first_lines()
    start = "".join(head).lstrip()
    if not start:
        raise InputError(f"{source} is empty.")
    if start.startswith("PK\x03\x04"):
        raise InputError(f"{source} is a workbook or an archive. Save the sheet as CSV (UTF-8).")
    if re.match(r"PAR1|\{|\[\s*\{", start):
        return None
    if "\x00" in start:
        raise InputError(f"{source} is not UTF-8 text. Save it as CSV (UTF-8).")
    skip, separator = _find_header(head, {plain_name(name) for name in expected})
    try:
        names = next(csv.reader(io.StringIO("\n".join(head[skip:])), delimiter=separator), [])
    except csv.Error as error:
        raise InputError(f"{source}, line {skip + 1} is no header: {error}") from None
    _plain_names(source, names)
    return Layout(source, skip, separator, [name.strip(' "') for name in names], decimal, expected)


def whole_rows(blocks: Iterable[Block]) -> Iterator[Block]:
    """A cell in quotes may hold a line break, so a block must not end inside one."""
    waiting, quotes = [], 0
    for block in blocks:
        waiting.append(block)
        quotes += occurrences(block.text, b'"')
        if quotes % 2 == 0 or block.is_last:
            yield joined(waiting) if len(waiting) > 1 else block
            waiting = []


def _find_header(head: list[str], expected: set[str]) -> tuple[int, str]:
    """The first line with the most expected names, and among those the most cells."""

    def merit(place: tuple[int, str]) -> tuple[bool, int, int]:
        cells = [plain_name(cell) for cell in head[place[0]].split(place[1], MOST_COLUMNS)]
        filled = sum(map(bool, cells))
        return filled > 1, len(expected.intersection(cells)), filled

    return max(((row, mark) for row in range(len(head)) for mark in SEPARATORS), key=merit)


def _plain_names(source: str, header: list[str]) -> list[str]:
    if len(header) > MOST_COLUMNS:
        raise InputError(f"{source} has over the limit of {MOST_COLUMNS:,} columns. Remove some.")
    names = [plain_name(name) or f"unnamed_{index}" for index, name in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        first, second, *_ = (n for n, name in enumerate(names, 1) if name == repeated[0])
        raise InputError(
            f"{source} has two columns with one name, numbers {first} and {second}. "
            "Rename one, or add a header if there is none."
        )
    return names


def _tidy(
    source: str,
    cells: pl.DataFrame,
    first_line: int,
    decimal: str | None,
    header: list[str],
    expected: Collection[str],
    is_last: bool = True,
) -> Table:
    cells.columns = _plain_names(source, header)
    listing = quote_headings(header, cells.columns, expected)
    headings = dict(zip(cells.columns, header, strict=True))
    cells = cells.select(pl.exclude(pl.List, pl.Array, pl.Binary, pl.Struct))
    if cells.is_empty():
        return Table(source, cells, pl.Series(dtype=pl.UInt32), decimal, listing)
    seconds = pl.selectors.duration().dt.total_microseconds() / 1e6
    cells = cells.with_columns(seconds.cast(pl.Decimal(scale=6)).cast(pl.String) + "s")
    text = pl.col(pl.String)
    cells = cells.with_columns(text.str.strip_chars())
    cells = cells.with_columns(pl.when(text != "").then(text))

    # Files joined end to end repeat their header.
    repeats = [
        pl.col(name).fill_null("") == headings[name] if kind == pl.String else pl.lit(False)
        for name, kind in cells.schema.items()
    ]
    filled = pl.any_horizontal(pl.all().is_not_null())
    keep = cells.select(filled & ~pl.all_horizontal(repeats)).to_series()
    cells, lines = cells.filter(keep), keep.arg_true() + first_line
    if is_last and len(cells):
        leading = next(cell for cell in cells.row(-1) if cell is not None)
        if re.match(r"(grand )?totals?\b", str(leading).lower()):
            cells, lines = cells[:-1], lines[:-1]
    return Table(source, cells, lines, decimal, listing)


def _with_rows(table: Table) -> Table:
    if table.cells.is_empty():
        raise InputError(f"{table.source} has a header and no rows.")
    return table
