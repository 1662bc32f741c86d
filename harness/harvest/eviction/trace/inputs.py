"""A file or a data frame as a format sees it: its first lines, and ways to parse all of it.

A file is parsed in blocks, on several threads or machines at once. So a function that parses one
must keep no state, and must not refer to the input itself.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple, TypeVar

import pandas as pd
import polars as pl

from harvest.core.parallel import in_parallel
from harvest.eviction.trace.tabular import HEADINGS
from harvest.tables.quoting import quote_path
from harvest.tables.reader import Source, find_layout, parse_table, read_table
from harvest.tables.separated import Layout, whole_rows
from harvest.tables.sources import Block, joined, opened
from harvest.tables.table import Table

T = TypeVar("T")


class _TableStart(NamedTuple):
    """The first part of a table, and the rest with its layout, unless that part is all of it."""

    table: Table
    layout: Layout | None = None
    rest: Iterator[Block] | None = None


class TraceInput:
    """One of the user's traces, which can be parsed once. A data frame has no lines."""

    def __init__(
        self, source: Source, blocks: Iterator[Block], needs_times: bool, decimal: str | None
    ) -> None:
        self.name = name_of(source)
        self.needs_times = needs_times
        self.decimal = decimal
        self.first_block = next(blocks, Block(b""))
        self.first_lines = [line.strip() for line in self.first_block.first_lines() if line.strip()]
        self._source = source
        self._blocks = chain([self.first_block], blocks)

    @property
    def first_line(self) -> str:
        """The first line that is not empty, if there is one."""
        return self.first_lines[0] if self.first_lines else ""

    @property
    def columns(self) -> list[str]:
        """The names in its header. Asking commits the input to being read as a table."""
        return self._table_start.table.cells.columns

    def parse_blocks(self, parse: Callable[[Block], T]) -> list[T]:
        """Parse each block of whole lines."""
        return in_parallel(parse, self._blocks)

    def parse_table(self, parse: Callable[[Table], T]) -> list[T]:
        """Parse each part of a table that has a header."""
        first, layout, rest = self._table_start
        parts = [parse(first)]
        if layout is not None and rest is not None:
            parts += in_parallel(lambda block: parse(layout.table(block)), rest)
        return parts

    def parse_lines(self, pattern: str, parse: Callable[[Table], T]) -> list[T]:
        """Parse each part of a table with no header, whose columns are a pattern's named groups."""
        name = self.name
        decimal = self.decimal or "."
        return self.parse_blocks(lambda block: parse(_matched(name, block, pattern, decimal)))

    @cached_property
    def _table_start(self) -> _TableStart:
        if isinstance(self._source, pd.DataFrame):
            return _TableStart(read_table(self._source, HEADINGS, self.decimal))
        layout = find_layout(self.name, self.first_block, HEADINGS, self.decimal)
        if layout is None:
            return _TableStart(parse_table(self.name, joined(self._blocks), HEADINGS, self.decimal))
        blocks = whole_rows(self._blocks)
        first = layout.table(next(blocks))
        # The first part settles the decimal mark for all.
        return _TableStart(first, replace(layout, decimal=first.mark), blocks)


@contextmanager
def open_input(source: Source, needs_times: bool, decimal: str | None) -> Iterator[TraceInput]:
    """Open a trace, and explain a failure to read it."""
    if isinstance(source, pd.DataFrame):
        yield TraceInput(source, iter([]), needs_times, decimal)
        return
    with opened(source, "a trace as docs/reference/eviction-traces.md describes") as blocks:
        yield TraceInput(source, blocks, needs_times, decimal)


def name_of(source: Source) -> str:
    """Return what a message calls a trace."""
    return "The data frame" if isinstance(source, pd.DataFrame) else quote_path(source)


def _matched(name: str, block: Block, pattern: str, decimal: str) -> Table:
    text = pl.col("text").str.strip_chars()
    lines = block.lines().select("line", text).filter(text != "")
    cells = lines["text"].str.extract_groups(pattern).struct.unnest()
    problem = "is not laid out as the first line is. Correct it or remove it"
    Table(name, lines, lines["line"]).require("text", cells["key"].is_not_null(), problem)
    return Table(name, cells, lines["line"], decimal)
