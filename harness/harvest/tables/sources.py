"""A user's file, or standard input, as blocks of whole lines."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, dropwhile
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
# How much of a file is looked at to tell its format.
FIRST_LINES = 50
FIRST_BYTES = 4 << 20
BYTES_TO_FIND_LINE_END = 1 << 16


@dataclass(frozen=True)
class Block:
    """Some whole lines of a file. The last block of a file is no smaller than the others."""

    text: bytes
    first_line: int = 1
    is_last: bool = True

    def lines(self) -> pl.DataFrame:
        """Return each line's number and content, as the columns `line` and `text`."""
        lines = pl.read_csv(
            self.text,
            has_header=False,
            # No line holds this control character, so each is one cell.
            separator="\x1f",
            quote_char=None,
            schema={"text": pl.String},
            encoding="utf8-lossy",
            truncate_ragged_lines=True,
            raise_if_empty=False,
        )
        return lines.fill_null("").with_row_index("line", offset=self.first_line)

    def first_lines(self) -> list[str]:
        """Return the few lines by which a file's format can be told."""
        start = self.text[:FIRST_BYTES].decode("utf-8-sig", "replace")
        lines = start.split("\n", FIRST_LINES)[:FIRST_LINES]
        return [line.removesuffix("\r") for line in lines]


@contextmanager
def opened(
    source: str | Path, expected: str, longest_line: int = LONGEST_LINE
) -> Iterator[Iterator[Block]]:
    """Give a file, which may be compressed, as one block or more. `-` is standard input.

    A failure to read or parse the blocks becomes a message that asks for what was `expected`.
    """
    try:
        descriptor = os.dup(0) if source == "-" else os.open(source, os.O_RDONLY)
        # Without a name, only its bytes say how a file is compressed.
        with os.fdopen(descriptor, "rb") as file:
            chunks = _chunks(file)
            if Path(source).is_file():
                chunks = _after_hole(chunks)
            yield _blocks(quote_path(source), _with_line_feeds(chunks), longest_line)
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = getattr(error, "strerror", None) or f"unreadable ({quote_error(error)})"
        raise InputError(f"{quote_path(source)}: {cause}. Give {expected}.") from None


def joined(blocks: Iterable[Block]) -> Block:
    """Return one block made of several that follow one another."""
    whole = io.BytesIO()
    first_lines = []
    is_last = True
    for block in blocks:
        whole.write(block.text)
        first_lines.append(block.first_line)
        is_last = block.is_last
    return Block(whole.getvalue(), first_lines[0], is_last)


def occurrences(text: bytes, character: bytes) -> int:
    """Count a character. Unlike bytes.count, this runs on vectors and lets other threads run."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(character)))


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    """Yield a file's bytes, decompressed, without regard to lines."""
    try:
        stream = xopen(file, "rb", threads=0)
        yield from iter(lambda: stream.read(BLOCK_BYTES), b"")
    except OSError:
        raise
    except Exception as error:
        # Each kind of compression has errors of its own.
        raise OSError(str(error)) from None


def _after_hole(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Skip the zeros that logrotate's copytruncate can leave at the start of a file."""
    return dropwhile(lambda chunk: not chunk.strip(b"\0"), chunks)


def _with_line_feeds(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Mend the lines of a spreadsheet saved on a Mac, which may end in bare carriage returns."""
    first = next(chunks, b"")
    start = first[:BYTES_TO_FIND_LINE_END]
    # An iterator lets go of the first chunk once it is read, as a list would not.
    chunks = chain(iter([first]), chunks)
    if b"\r" in start and b"\n" not in start and b"\0" not in start:
        return (chunk.replace(b"\r", b"\n") for chunk in chunks)
    return chunks


def _marking_last(chunks: Iterator[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Yield each chunk, and whether it is the last. A short last one joins the one before."""
    chunk = next(chunks, b"")
    for following in chunks:
        if len(following) < BLOCK_BYTES:
            chunk += following
            break
        yield chunk, False
        chunk = following
    yield chunk, True


def _blocks(source: str, chunks: Iterator[bytes], longest_line: int) -> Iterator[Block]:
    """Cut chunks again where lines end."""
    line = 1
    unfinished: list[bytes] = []
    for chunk, is_last in _marking_last(chunks):
        first_end = chunk.find(b"\n")
        line_length = sum(map(len, unfinished)) + (first_end if first_end >= 0 else len(chunk))
        if line_length > longest_line:
            raise InputError(
                f"{source}, line {line} is longer than the limit of {longest_line >> 20} MB. "
                "Give a file of lines."
            )
        end = len(chunk) if is_last else chunk.rfind(b"\n") + 1
        if end or is_last:
            block = Block(b"".join([*unfinished, memoryview(chunk)[:end]]), line, is_last)
            unfinished.clear()
            yield block
            line += occurrences(block.text, b"\n")
        unfinished.append(chunk[end:])
