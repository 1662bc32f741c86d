"""Reads one block of an access log, and reduces it to the little that is kept of each request."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from harvest.balancing.log.lines import Census, fit_lines
from harvest.balancing.log.reader import LogReader
from harvest.balancing.log.request_classes import outlines
from harvest.balancing.log.schema import (
    CLOCK_SLACK_MS,
    LATEST_MS,
    LONGEST_MS,
    SWITCHED_PROTOCOLS,
    Rows,
    feature_column,
    milliseconds,
)
from harvest.core.errors import InputError
from harvest.tables.sources import Block

# Why a request is not a decision.
REASONS = pl.Enum(["upgrade", "no_live_upstreams", "cache_hit", "not_proxied"])
# Few logs have these, so they take no memory unless they hold something.
RARE_COLUMNS = ("propensity", "seen")
_DETAIL_COLUMNS = ("method", "target", "body")
_METHODS_WITH_BODY = ["POST", "PUT", "PATCH"]


@dataclass(frozen=True)
class Batch:
    """One block's requests, and their attempts at real servers.

    An attempt's `request` is a row of `requests`. Its `start` and `end`, and a request's `sent`,
    are milliseconds after the request's arrival.
    """

    census: Census
    requests: pl.DataFrame
    attempts: pl.DataFrame


def read_batch(source: str, reader: LogReader, block: Block) -> Batch:
    """Read one block of the file named `source`."""
    fields, census = fit_lines(block, reader)
    if fields.is_empty():
        return Batch(census, pl.DataFrame(), pl.DataFrame())
    rows = reader.rows(fields).completed()
    _check_times(source, rows.requests, fields["line"])
    attempts = _timed_attempts(rows).drop_nulls("address")

    requests = _with_first_attempt(rows, attempts)
    features = [feature_column(name) for name in reader.options.features]
    kept = ["arrival", "whole_seconds", "sent", "latency", "status", "address"]
    kept += [name for name in RARE_COLUMNS if requests[name].count()]
    kept += [name for name in features if name in requests]
    if reader.options.detail:
        kept += _DETAIL_COLUMNS
    requests = requests.select(
        *kept,
        outline=outlines(requests["method"], requests["target"]),
        group=pl.col("group").cast(pl.Categorical),
        reason=_reason_to_skip(),
    )
    return Batch(census, requests, attempts)


def _check_times(source: str, requests: pl.DataFrame, lines: pl.Series) -> None:
    real = requests["arrival"].is_between(-LONGEST_MS, LATEST_MS)
    real &= requests["latency"].is_between(0, LONGEST_MS / 1000, closed="left")
    unreal = lines.filter(~real.fill_null(False))
    if len(unreal):
        raise InputError(
            f"{source}: the time on line {unreal[0]} is not a real one. Remove the line."
        )


def _timed_attempts(rows: Rows) -> pl.DataFrame:
    """Work out when each server held each request, as closely as the log can say.

    Attempts follow one another. What is left of the latency went on a slow client: before the
    attempts if it had a body to send, and otherwise after them.
    """
    requests = rows.requests.select(
        pl.col("group").cast(pl.Categorical),
        latency=milliseconds(pl.col("latency")),
        uploads=pl.col("method").is_in(_METHODS_WITH_BODY).fill_null(False),
    )
    attempts = pl.concat(
        [rows.attempts, requests[rows.attempts["request"]], _running_times(rows.attempts)],
        how="horizontal",
    )
    outside = (pl.col("latency") - pl.col("total")).fill_null(0)
    slow_client = outside > CLOCK_SLACK_MS
    upload = pl.when(slow_client & pl.col("uploads")).then(outside).otherwise(0)
    start = pl.col("before") + upload
    ends_with_request = pl.col("is_last") & ~slow_client
    end = pl.when(ends_with_request).then("latency").otherwise(start + pl.col("spent"))
    return attempts.select(
        "request",
        "group",
        "redirected",
        "address",
        start=pl.min_horizontal(start, "latency"),
        end=pl.min_horizontal(end, "latency"),
        status="status",
    )


def _running_times(attempts: pl.DataFrame) -> pl.DataFrame:
    """Return the time `spent` on each attempt, that `before` it, and its request's `total`.

    The total is null if the log times none of the request's attempts.
    """
    request = attempts["request"].to_numpy()
    is_first = np.diff(request, prepend=-1) > 0
    firsts = np.flatnonzero(is_first)
    owner = is_first.cumsum() - 1

    spent = attempts["duration"].fill_null(0).clip(0, LONGEST_MS).to_numpy()
    earlier = spent.cumsum() - spent
    total = np.add.reduceat(spent, firsts)[owner]
    untimed = np.logical_and.reduceat(attempts["duration"].is_null().to_numpy(), firsts)[owner]
    return pl.DataFrame(
        {
            "spent": spent,
            "before": earlier - earlier[firsts][owner],
            "total": pl.Series(total).set(pl.Series(untimed), None),
            "is_last": np.roll(is_first, -1),
        }
    )


def _with_first_attempt(rows: Rows, real_attempts: pl.DataFrame) -> pl.DataFrame:
    """Add the `address` of each request's first real server, and when it was `sent` there."""
    request = pl.col("request")
    first = real_attempts.filter(request.ne_missing(request.shift()))
    place = first["request"].clear(len(rows.requests))
    place.scatter(first["request"], pl.arange(0, len(first), eager=True))
    proxied = np.zeros(len(rows.requests), bool)
    proxied[rows.attempts["request"]] = True
    return rows.requests.with_columns(
        address=first["address"][place], sent=first["start"][place], proxied=proxied
    )


def _reason_to_skip() -> pl.Expr:
    unserved = pl.col("address").is_null()
    return (
        pl.when(pl.col("status") == SWITCHED_PROTOCOLS)
        .then(pl.lit("upgrade", REASONS))
        .when(unserved & pl.col("proxied"))
        .then(pl.lit("no_live_upstreams", REASONS))
        .when(unserved & pl.col("cached"))
        .then(pl.lit("cache_hit", REASONS))
        .when(unserved)
        .then(pl.lit("not_proxied", REASONS))
    )
