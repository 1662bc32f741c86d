"""What Harvest needs from the reader of one format of access log."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from harvest.balancing.log.nginx_config import NginxConfig
from harvest.balancing.log.schema import Rows
from harvest.tables.quoting import shape


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about a log, and what is wanted from it.

    `features` names fields to keep as context. `detail` asks for each request's `body` too.
    """

    config: NginxConfig
    log_format: str | None
    features: tuple[str, ...]
    detail: bool


@dataclass(frozen=True)
class Misfits:
    """The `count` lines of a file that its reader could not read, beside the `fits` that it could.

    `sample` has the `line` and `text` of the first few.
    """

    source: str
    fits: int
    count: int
    sample: pl.DataFrame

    def message(self, hint: str = "") -> str:
        """Return the message that refuses the file. It shows no line's content."""
        line, text = self.sample.row(0)
        return (
            f"{self.source}: the log format fits only {self.fits} of {self.fits + self.count} "
            f"lines. The first misfit is line {line}, here with x for a letter and # for a digit:"
            f"\n\n    {shape(text)}\n\n{hint}"
            "Give the config or the --log-format that wrote this file. "
            "If the format changed on the way, give only the lines since."
        )


class LogReader(ABC):
    """A format of access log. A subclass needs only `fields` and `rows`.

    A file is read in blocks, on several threads or machines at once, so a reader keeps no state
    from one call to the next. Compression, wrapped lines, order and privacy are not its concern.
    """

    # A regular expression for the proxy's own messages, which may be mixed with its requests.
    own_messages: str | None = None
    # What to tell a user whose log has only whole seconds.
    finer_times = "Log times to the millisecond."

    def __init__(self, options: ReadOptions) -> None:
        self.options = options

    @classmethod
    def recognises(cls, first_lines: Sequence[str]) -> bool:
        """Say whether a file is in this format, when the user has named no format."""
        return False

    @abstractmethod
    def fields(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Split lines, given as `line` and `text`, into fields of the reader's own choosing.

        The result keeps the column `line`, and leaves out the lines that do not fit.
        """

    @abstractmethod
    def rows(self, fields: pl.DataFrame) -> Rows:
        """Turn those fields into the neutral table, with one request for each line."""

    def prefixed_fields(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Do as `fields` does, for lines that may start with a prefix such as syslog's."""
        return self.fields(lines)

    def ends_cut_off(self, fields: pl.DataFrame) -> bool:
        """Say whether a file's last line is incomplete, although it fits the format."""
        return False

    def explain(self, misfits: Misfits) -> str:
        """Return the message for a file of which too few lines fit."""
        return misfits.message()


def match_patterns(lines: pl.DataFrame, patterns: Iterable[str]) -> pl.DataFrame:
    """Return `line`, and the named groups of the first pattern that each line matches."""
    matched = [lines.select("line").clear()]
    for pattern in patterns:
        if lines.is_empty():
            break
        groups = lines["text"].str.extract_groups(pattern).struct.unnest()
        fits = groups.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        if fits.any():
            matched.append(groups.with_columns(lines["line"]).filter(fits))
            lines = lines.filter(~fits)
    return pl.concat(matched, how="diagonal")
