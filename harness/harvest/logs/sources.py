"""A user's file, or standard input, as lines."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import polars as pl

from harvest.errors import InputError

Content = Path | bytes


@contextmanager
def opened(source: str | Path, expected: str) -> Iterator[Content]:
    """Yields what polars can read more than once, and explains a failure to read it."""
    try:
        path = Path(source).absolute()
        with nullcontext(sys.stdin.buffer) if source == "-" else path.open("rb") as stream:
            start = stream.read(1 << 16)
            # Spreadsheets on a Mac can end lines with a bare carriage return.
            if b"\r" in start and not set(start) & set(b"\n\0"):
                yield (start + stream.read()).replace(b"\r", b"\n")
            else:
                yield path if source != "-" and path.is_file() else start + stream.read()
    except (OSError, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or f"unreadable ({str(error).splitlines()[0]})"
        raise InputError(f"{source}: {cause}. Give {expected}.") from None


def scan_lines(content: Content) -> pl.LazyFrame:
    """Columns `line` (from 1) and `text`. polars undoes gzip and zstd."""
    return pl.scan_csv(
        content,
        has_header=False,
        separator="\x1f",
        quote_char=None,
        schema={"text": pl.String},
        encoding="utf8-lossy",
        truncate_ragged_lines=True,
        raise_if_empty=False,
        glob=False,
    ).with_row_index("line", offset=1)
