"""The neutral table: what any proxy's log says about requests, and the attempts made for each.

A reader turns lines into `Rows`. All that follows works on these columns, and never sees a line.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

# The status of a request whose client left before the answer. From here up, a request failed.
CLIENT_GAVE_UP = 499
# The status of a request that became a WebSocket or another long-lived connection.
SWITCHED_PROTOCOLS = 101
# The group of a request that found no live server, where the log does not name the group.
UNNAMED_GROUP = "(unnamed)"
# Proxies time attempts by a coarser clock than requests, so a smaller difference means nothing.
CLOCK_SLACK_MS = 10
# Past these, a figure is damage: the year 2286, and a request that lasted three years.
LATEST_MS = 10**13
LONGEST_MS = 10**11


class Column(NamedTuple):
    """A column of the table. If a reader leaves out an optional one, it holds the `default`."""

    dtype: pl.DataType
    required: bool = False
    default: bool | None = None


REQUEST_COLUMNS = {
    # When the request reached the proxy, in milliseconds since 1970.
    "arrival": Column(pl.Int64(), required=True),
    # The seconds from then until the client had the whole answer.
    "latency": Column(pl.Float64(), required=True),
    # The HTTP status that the client got.
    "status": Column(pl.Int16(), required=True),
    # Whether `arrival` was worked out from a time of ending that was cut to whole seconds.
    "whole_seconds": Column(pl.Boolean(), default=False),
    "method": Column(pl.String()),
    # The path, with or without its query string.
    "target": Column(pl.String()),
    # The name of the group of servers that the request was meant for.
    "group": Column(pl.String()),
    # Whether the proxy had the answer in its cache.
    "cached": Column(pl.Boolean(), default=False),
    # The probability with which the first server was chosen.
    "propensity": Column(pl.Float64()),
    # Each server's open connections as the balancer saw them, separated by commas.
    "seen": Column(pl.String()),
    # The seconds between the header of the server's answer and the end of its body.
    "body": Column(pl.Float64()),
}

ATTEMPT_COLUMNS = {
    # The position of the attempt's request among the requests.
    "request": Column(pl.UInt32(), required=True),
    # The server, by address or by name. Null means that the proxy found no live server to try.
    "address": Column(pl.Categorical(), required=True),
    # The HTTP status that the attempt ended with.
    "status": Column(pl.Int16()),
    # The milliseconds for which the attempt held the server.
    "duration": Column(pl.Int64()),
    # Whether the attempt followed an internal redirect. Otherwise a later attempt is a retry.
    "redirected": Column(pl.Boolean(), default=False),
}


@dataclass(frozen=True)
class Rows:
    """The requests on some lines of a log, and their attempts.

    `requests` has a row for each line, in order, with the `REQUEST_COLUMNS` and a text column for
    each wanted feature that the log records. `attempts` has the `ATTEMPT_COLUMNS`, in order of
    request and then of time. A request that the proxy answered by itself has no attempt.
    """

    requests: pl.DataFrame
    attempts: pl.DataFrame

    @classmethod
    def without_retries(cls, requests: pl.DataFrame) -> "Rows":
        """Make the rows of a log that names one server a line, in the column `address`."""
        attempts = requests.select("address", "status").with_row_index("request")
        return cls(requests.drop("address"), attempts.drop_nulls("address"))

    def completed(self) -> "Rows":
        """Return these rows with every column present, and of its type."""
        return Rows(
            _completed(self.requests, REQUEST_COLUMNS), _completed(self.attempts, ATTEMPT_COLUMNS)
        )


def feature_column(name: str) -> str:
    """Return the name of the column that holds a feature, which no other column can have."""
    return f"${name}"


def milliseconds(seconds: pl.Expr) -> pl.Expr:
    """Turn seconds, as numbers or as text, into whole milliseconds. Other text becomes null."""
    return (seconds.cast(pl.Float64, strict=False) * 1000).round().cast(pl.Int64, strict=False)


def _completed(frame: pl.DataFrame, columns: Mapping[str, Column]) -> pl.DataFrame:
    typed = []
    for name, column in columns.items():
        if column.required or name in frame:
            typed.append(pl.col(name).cast(column.dtype))
        else:
            typed.append(pl.repeat(column.default, len(frame), dtype=column.dtype).alias(name))
    return frame.with_columns(typed)
