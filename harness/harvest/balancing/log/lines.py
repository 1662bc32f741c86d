"""Fits the lines of an access log to its format, and accounts for those that do not fit."""

from collections import Counter
from dataclasses import dataclass

import polars as pl

from harvest.balancing.log.reader import LogReader, Misfits
from harvest.core.errors import InputError
from harvest.tables.sources import Block

# A format must fit this share of the lines that look like requests, and this share of all lines.
LEAST_FIT_OF_REQUESTS = 0.5
LEAST_FIT_OF_ALL = 0.05
SAMPLE_LINES = 100

_LOOKS_LIKE_REQUEST = r"\b(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)\b|HTTP/[0-9]"
# Where Docker, journald and log shippers put a line when they wrap it in JSON.
_WRAPPER_KEYS = ("log", "MESSAGE", "message")
_RSYSLOG_TAB = "#011"


@dataclass(frozen=True)
class Unread:
    """Some lines that fit no format: how many they are, and the first few."""

    count: int
    sample: pl.DataFrame

    @classmethod
    def of(cls, lines: pl.DataFrame) -> "Unread":
        """Count these lines, and keep the first few."""
        return cls(len(lines), lines.head(SAMPLE_LINES))

    def __add__(self, later: "Unread") -> "Unread":
        sample = pl.concat([self.sample, later.sample]).head(SAMPLE_LINES)
        return Unread(self.count + later.count, sample)


@dataclass(frozen=True)
class Census:
    """A count of what became of some lines. Those of a file's blocks add up to the file's.

    `unread` lines are the ones that neither fit, nor are the proxy's own messages, nor were cut
    off. The `unread_requests` are those among them that look like requests.
    """

    fits: int
    own_messages: int
    cut_off: int
    unread: Unread
    unread_requests: Unread

    def __add__(self, later: "Census") -> "Census":
        return Census(
            self.fits + later.fits,
            self.own_messages + later.own_messages,
            self.cut_off + later.cut_off,
            self.unread + later.unread,
            self.unread_requests + later.unread_requests,
        )

    def check(self, source: str, reader: LogReader) -> None:
        """Refuse a whole file if too little of it fits."""
        limits = [(self.unread_requests, LEAST_FIT_OF_REQUESTS), (self.unread, LEAST_FIT_OF_ALL)]
        for unread, least_share in limits:
            if self.fits < least_share * (self.fits + unread.count):
                misfits = Misfits(source, self.fits, unread.count, unread.sample)
                raise InputError(reader.explain(misfits))

    def skipped(self) -> Counter[str]:
        """Count the lines that were left out, by reason."""
        return Counter(
            cut_off=self.cut_off,
            misfit=self.unread_requests.count,
            other_output=self.own_messages + self.unread.count - self.unread_requests.count,
        )


def fit_lines(block: Block, reader: LogReader) -> tuple[pl.DataFrame, Census]:
    """Return the reader's fields for the lines that fit, in order, and a census of all lines."""
    fields, rest = _split(block.lines(), reader)
    text = pl.col("text")
    rest = rest.filter(text.str.contains(r"\S"))
    unread = rest.filter(~text.str.contains(reader.own_messages)) if reader.own_messages else rest
    own_messages = len(rest) - len(unread)

    # The proxy may have been writing the last line as the file was copied.
    cut_off = 0
    if block.is_last and len(fields):
        if len(unread) and unread["line"][-1] > fields["line"][-1]:
            cut_off = 1
            unread = unread[:-1]
        elif reader.ends_cut_off(fields):
            cut_off = 1
            fields = fields[:-1]

    requests = unread.filter(text.str.contains(_LOOKS_LIKE_REQUEST))
    census = Census(len(fields), own_messages, cut_off, Unread.of(unread), Unread.of(requests))
    return fields, census


def _split(lines: pl.DataFrame, reader: LogReader) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the fields of the lines that fit, bare or unwrapped, and the other lines."""
    fields = reader.fields(lines)
    rest = _other_lines(lines, fields)
    if len(rest):
        rest = rest.with_columns(text=_unwrapped())
        wrapped = reader.prefixed_fields(rest)
        rest = _other_lines(rest, wrapped)
        fields = pl.concat([fields, wrapped], how="diagonal")
    if not fields["line"].is_sorted():
        fields = fields.sort("line")
    return fields, rest


def _other_lines(lines: pl.DataFrame, fields: pl.DataFrame) -> pl.DataFrame:
    if len(fields) == len(lines):
        return lines.clear()
    return lines.filter(~pl.col("line").is_in(fields["line"].implode()))


def _unwrapped() -> pl.Expr:
    text = pl.col("text")
    inner = [text.str.json_path_match(f"$.{key}") for key in _WRAPPER_KEYS]
    return pl.coalesce(*inner, text).str.strip_chars_end().str.replace_all(_RSYSLOG_TAB, "\t")
