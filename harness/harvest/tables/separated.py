"""Files of separated values, such as CSV: where the header is, and the rows of each block."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import polars as pl

from harvest.core.errors import InputError
from harvest.tables.sources import Block, joined, occurrences
from harvest.tables.table import Table, plain_name
from harvest.tables.tidying import MOST_COLUMNS, Header

SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Layout:
    """How a file of separated values is laid out. It has `title_lines` above its header."""

    header: Header
    title_lines: int
    separator: str
    decimal: str | None

    @classmethod
    def of(
        cls, source: str, head: Sequence[str], expected: Collection[str], decimal: str | None
    ) -> "Layout":
        """Work out a file's layout from its first lines."""
        title_lines, separator = _find_header(head, {plain_name(name) for name in expected})
        rows = csv.reader(io.StringIO("\n".join(head[title_lines:])), delimiter=separator)
        try:
            headings = [heading.strip(' "') for heading in next(rows, [])]
        except csv.Error as error:
            raise InputError(f"{source}, line {title_lines + 1} is no header: {error}") from None
        return cls(Header(source, headings, expected), title_lines, separator, decimal)

    def table(self, block: Block) -> Table:
        """Return the rows in one block of the file."""
        has_header = block.first_line == 1
        # One spare column catches rows that are longer than the header.
        width = len(self.header.headings) + 1
        cells = pl.read_csv(
            block.text,
            has_header=False,
            separator=self.separator,
            skip_lines=self.title_lines if has_header else 0,
            schema={str(place): pl.String for place in range(width)},
            missing_columns="insert",
            truncate_ragged_lines=True,
        )
        first_line = block.first_line
        if has_header:
            cells = cells[1:]
            first_line += self.title_lines + 1

        too_long = cells.drop_in_place(cells.columns[-1]).str.strip_chars() != ""
        if too_long.any():
            raise InputError(
                f"{self.header.source}, line {first_line + too_long.arg_true()[0]}: more cells "
                f"than the header has. Put quotes around values that contain {self.separator!r}."
            )
        return self.header.table(cells, self.decimal, first_line, block.is_last)


def whole_rows(blocks: Iterable[Block]) -> Iterator[Block]:
    """Join blocks so that none ends inside a quoted cell, which may hold a line break."""
    waiting = []
    quotes = 0
    for block in blocks:
        waiting.append(block)
        quotes += occurrences(block.text, b'"')
        if quotes % 2 == 0 or block.is_last:
            yield joined(waiting) if len(waiting) > 1 else block
            waiting = []


def _find_header(head: Sequence[str], expected: set[str]) -> tuple[int, str]:
    """Return the first line and separator that give the most expected names, and then cells."""

    def merit(candidate: tuple[int, str]) -> tuple[bool, int, int]:
        line, separator = candidate
        names = [plain_name(cell) for cell in head[line].split(separator, MOST_COLUMNS)]
        filled = len(names) - names.count("")
        return filled > 1, len(expected.intersection(names)), filled

    return max(product(range(len(head)), SEPARATORS), key=merit)
