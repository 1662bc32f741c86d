"""A user's file, or standard input, as blocks of whole lines."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
from xopen import xopen

from harvest.core.errors import InputError
from harvest.tables.quoting import quote_error, quote_path

BLOCK_BYTES = 8 << 20
# MONITOR prints whole values, and a JSON array may be one line.
LONGEST_LINE = 256 << 20
FIRST_LINES, FIRST_BYTES = 50, 4 << 20


@dataclass(frozen=True)
class Block:
    """The last block of a file is no smaller than the others."""

    text: bytes
    first_line: int = 1
    is_last: bool = True

    def lines(self) -> pl.DataFrame:
        """Columns `line` and `text`."""
        lines = pl.read_csv(
            self.text,
            has_header=False,
            separator="\x1f",
            quote_char=None,
            schema={"text": pl.String},
            encoding="utf8-lossy",
            truncate_ragged_lines=True,
            raise_if_empty=False,
        )
        return lines.fill_null("").with_row_index("line", offset=self.first_line)

    def first_lines(self) -> list[str]:
        start = self.text[:FIRST_BYTES].decode("utf-8-sig", "replace")
        return [line.removesuffix("\r") for line in start.split("\n", FIRST_LINES)[:FIRST_LINES]]


@contextmanager
def opened(
    source: str | Path, expected: str, longest_line: int = LONGEST_LINE
) -> Iterator[Iterator[Block]]:
    """Yields one block or more, and explains a failure to read them. `-` is standard input."""
    try:
        # Without a name, only its bytes say how a file is compressed.
        with os.fdopen(os.dup(0) if source == "-" else os.open(source, os.O_RDONLY), "rb") as file:
            yield _blocks(source, _chunks(file), longest_line)
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = getattr(error, "strerror", None) or f"unreadable ({quote_error(error)})"
        raise InputError(f"{quote_path(source)}: {cause}. Give {expected}.") from None


def joined(blocks: Iterable[Block]) -> Block:
    whole, lines, is_last = io.BytesIO(), [], True
    for block in blocks:
        whole.write(block.text)
        lines.append(block.first_line)
        is_last = block.is_last
    return Block(whole.getvalue(), lines[0], is_last)


def occurrences(text: bytes, character: bytes) -> int:
    """Unlike bytes.count, this runs on vectors and lets other threads run."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(character)))


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    try:
        stream = xopen(file, "rb", threads=0)
        yield from iter(lambda: stream.read(BLOCK_BYTES), b"")
    except Exception as error:
        # Each kind of compression has errors of its own.
        raise error if isinstance(error, OSError) else OSError(str(error)) from None


def _blocks(source: str | Path, chunks: Iterator[bytes], longest_line: int) -> Iterator[Block]:
    chunk, line, unfinished = next(chunks, b""), 1, list[bytes]()
    # logrotate's copytruncate can leave a hole at the start of a file.
    while chunk and not chunk.strip(b"\0") and Path(source).is_file():
        chunk = next(chunks, b"")
    # Spreadsheets on a Mac can end lines with a bare carriage return.
    bare_returns = b"\r" in chunk[:65536] and not set(chunk[:65536]) & set(b"\n\0")
    while True:
        following = next(chunks, b"")
        is_last = len(following) < BLOCK_BYTES
        chunk += following if is_last else b""
        chunk = chunk.replace(b"\r", b"\n") if bare_returns else chunk
        first_end, end = chunk.find(b"\n"), len(chunk) if is_last else chunk.rfind(b"\n") + 1
        if sum(map(len, unfinished)) + (first_end if first_end >= 0 else len(chunk)) > longest_line:
            raise InputError(
                f"{quote_path(source)}, line {line} is longer than the limit of "
                f"{longest_line >> 20} MB. Give a file of lines."
            )
        if end or is_last:
            block = Block(b"".join([*unfinished, memoryview(chunk)[:end]]), line, is_last)
            yield block
            if is_last:
                return
            line += occurrences(block.text, b"\n")
            unfinished.clear()
        unfinished.append(chunk[end:])
        chunk = following
