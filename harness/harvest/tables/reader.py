"""The one reader of users' tables: CSV as people save it, Parquet, JSON Lines or a data frame."""

import re
from codecs import BOM_UTF8
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Union

import polars as pl

from harvest.core.errors import InputError
from harvest.tables.quoting import quote_error, quote_path
from harvest.tables.separated import Layout, whole_rows
from harvest.tables.sources import Block, joined, opened
from harvest.tables.table import Table, plain_name
from harvest.tables.tidying import Header

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "Source",
    "Table",
    "check_decimal",
    "find_layout",
    "parse_table",
    "plain_name",
    "read_table",
    "whole_rows",
]

Source = Union[str, Path, "pd.DataFrame"]

_PARQUET_START = b"PAR1"
_ZIP_START = b"PK\x03\x04"
_JSON_START = re.compile(r"\{|\[\s*\{")


def read_table(source: Source, expected: Collection[str], decimal: str | None = None) -> Table:
    """Read a whole table. `expected` holds likely headings, which tell the header from a title."""
    check_decimal(decimal)
    if not isinstance(source, str | Path):
        return _with_rows(_from_data_frame(source, decimal))
    with opened(source, "CSV or JSON Lines in UTF-8, or Parquet") as blocks:
        return parse_table(quote_path(source), joined(blocks), expected, decimal)


def check_decimal(decimal: str | None) -> None:
    """Refuse an option that is not a decimal mark."""
    if decimal not in (None, ".", ","):
        raise InputError("--decimal takes a point or a comma.")


def parse_table(source: str, whole: Block, expected: Collection[str], decimal: str | None) -> Table:
    """Do as `read_table` does, for a file that is in memory already."""
    if layout := find_layout(source, whole, expected, decimal):
        return _with_rows(layout.table(whole))
    if whole.text.startswith(_PARQUET_START):
        cells = pl.read_parquet(whole.text)
    else:
        cells = _read_json(source, whole.text)
    while nested := [name for name, dtype in cells.schema.items() if dtype == pl.Struct]:
        cells = cells.unnest(nested, separator=".")
    return _with_rows(Header(source, cells.columns, expected).table(cells, decimal))


def find_layout(
    source: str, first: Block, expected: Collection[str], decimal: str | None
) -> Layout | None:
    """Return the layout by which to read a file block by block, or None for Parquet and JSON."""
    if first.text.startswith(_ZIP_START):
        raise InputError(f"{source} is a workbook or an archive. Save the sheet as CSV (UTF-8).")
    head = first.first_lines()
    start = "".join(head).lstrip()
    if not start:
        raise InputError(f"{source} is empty.")
    if first.text.startswith(_PARQUET_START) or _JSON_START.match(start):
        return None
    return Layout.of(source, head, expected, decimal)


def _read_json(source: str, content: bytes) -> pl.DataFrame:
    """Read JSON Lines or a JSON array."""
    content = content.removeprefix(BOM_UTF8).lstrip()
    read = pl.read_ndjson if content.startswith(b"{") else pl.read_json
    try:
        return read(content, infer_schema_length=None)
    except pl.exceptions.ComputeError as error:
        raise InputError(
            f"{source} is not a table in valid JSON ({quote_error(error)}). Write it in UTF-8, "
            "with null for NaN and Infinity, and with no comments or trailing commas."
        ) from None


def _from_data_frame(frame: "pd.DataFrame", decimal: str | None) -> Table:
    headings = [str(heading) for heading in frame.columns]
    # A data frame's headings are never a row of data, so all of them are expected.
    header = Header("The data frame", headings, [plain_name(heading) for heading in headings])
    frame = frame.set_axis(header.names, axis=1)
    mixed = [name for name, dtype in frame.dtypes.items() if dtype == "object"]
    return header.table(pl.from_pandas(frame.astype(dict.fromkeys(mixed, "string"))), decimal)


def _with_rows(table: Table) -> Table:
    if table.cells.is_empty():
        raise InputError(f"{table.source} has a header and no rows.")
    return table
