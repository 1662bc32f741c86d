"""A timeline is an upstream's log as the arrays that fitting and replay need, in seconds."""

from dataclasses import dataclass
from http import HTTPStatus

import numpy as np
import polars as pl

from harvest.balancing.fit.clock import (
    MS_PER_SECOND,
    TICK,
    scatter_over_seconds,
    spread_over_seconds,
)
from harvest.balancing.fit.stretches import MOST_REQUESTS, choose_stretches
from harvest.balancing.log.schema import CLIENT_GAVE_UP, CLOCK_SLACK_MS, feature_column
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.core.arrays import Floats

# Fewer requests than this say too little about their own mean work, so they are grouped.
LEAST_REQUESTS_IN_CLASS = 60
# Tables have an entry for each server and kind, so there may not be many more kinds than this.
MOST_KINDS = 200
# Nginx does not send these to a second server.
NOT_IDEMPOTENT = "^(POST|PATCH|LOCK) "


@dataclass(frozen=True)
class Attempts:
    """Each try at a server, in order of `request`, which is a place in the timeline."""

    request: np.ndarray
    server: np.ndarray
    # From the request's arrival to this attempt's start.
    offset: Floats
    duration: Floats
    failed: np.ndarray
    retried: np.ndarray
    # Whether the server was still at work when the log stopped watching.
    censored: np.ndarray
    status: np.ndarray


@dataclass(frozen=True)
class Timeline:
    """An upstream's requests, in order of arrival."""

    arrival: Floats
    # The time since the request's replica or stretch began.
    phase: Floats
    latency: Floats
    # The part of its latency that the request spent on its client.
    outside: Floats
    # A row of `kinds`, which has a class and the named variables, each null if it is too rare.
    kind: np.ndarray
    kinds: pl.DataFrame
    # The first server tried, or -1 if none was live.
    server: np.ndarray
    idempotent: np.ndarray
    failed: np.ndarray
    gave_up: np.ndarray
    # The request's row in the log's decisions, or -1.
    decision: np.ndarray
    attempts: Attempts
    whole_seconds: bool

    def plausible_arrivals(self, random: np.random.Generator) -> Floats:
        """Draw arrival times that would have given this log. They need not be in order."""
        if not self.whole_seconds:
            return self.arrival
        return scatter_over_seconds(self.arrival + self.latency, random) - self.latency


def read_timeline(log: UpstreamLog) -> Timeline:
    """Read all of an upstream's log, or stretches of a long one."""
    requests = _in_seconds(_choose_requests(log), log.log.whole_seconds)
    attempts = _read_attempts(log, requests)

    latency = requests["latency"].to_numpy()
    outside = latency - np.bincount(attempts.request, attempts.duration, len(requests))
    is_beyond_rounding = outside > CLOCK_SLACK_MS / MS_PER_SECOND

    context = _without_rare_values(requests.select("class", *map(feature_column, log.log.features)))
    kinds = context.unique().sort(context.columns)
    numbered = context.join(
        kinds.with_row_index(), context.columns, nulls_equal=True, maintain_order="left"
    )
    return Timeline(
        arrival=requests["clock"].to_numpy(),
        phase=requests["phase"].to_numpy() / MS_PER_SECOND,
        latency=latency,
        outside=np.where(is_beyond_rounding, outside, 0),
        kind=numbered["index"].to_numpy().astype(np.int64),
        kinds=kinds,
        server=requests["server"].to_numpy().astype(np.int64),
        idempotent=~requests["class"].str.contains(NOT_IDEMPOTENT).to_numpy(),
        failed=requests["failed"].to_numpy(),
        gave_up=(requests["status"] == CLIENT_GAVE_UP).to_numpy(),
        decision=requests["decision"].to_numpy(),
        attempts=attempts,
        whole_seconds=log.log.whole_seconds,
    )


def _choose_requests(log: UpstreamLog) -> pl.DataFrame:
    """The requests to replay, with their `clock` and `phase` in milliseconds."""
    clock = np.concatenate([log.clock(part, "arrival") for part in (log.decisions, log.refused)])
    rows = clock.argsort(kind="stable")
    began = pl.col("arrival").min()
    if len(rows) > MOST_REQUESTS:
        stretches = choose_stretches(log, len(rows))
        rows = rows[stretches.places]
        began = began.over(pl.lit(stretches.stretch), "replica")
    return _take(log, rows).with_columns(
        pl.col("class").cast(pl.String), clock=clock[rows], phase=pl.col("arrival") - began
    )


def _take(log: UpstreamLog, rows: np.ndarray) -> pl.DataFrame:
    """Rows are numbered through the decisions, and on through those that found no live server."""
    is_refused = rows >= len(log.decisions)
    served_rows = rows[~is_refused]
    refused_rows = rows[is_refused] - len(log.decisions)
    parts = [
        log.decisions[served_rows].with_columns(decision=served_rows),
        log.refused[refused_rows].with_columns(server=-1, decision=-1),
    ]
    place_in_parts = is_refused.argsort(stable=True).argsort()
    return pl.concat(parts, how="diagonal_relaxed")[place_in_parts]


def _in_seconds(requests: pl.DataFrame, whole_seconds: bool) -> pl.DataFrame:
    """Put the `clock` in seconds, and number the requests in its order as `row`."""
    arrival = requests["clock"].to_numpy() / MS_PER_SECOND
    if whole_seconds:
        # Half a tick keeps rounding from moving an end into the second before.
        latency = requests["latency"].to_numpy()
        arrival = spread_over_seconds(arrival + latency + TICK / 2) - latency
    # A tick may be all of a fast server's latency. Without dither, it would do no work at all.
    dither = np.random.default_rng(0).uniform(-TICK / 2, TICK / 2, len(requests))
    return requests.with_columns(clock=arrival, dither=dither).sort("clock").with_row_index("row")


def _read_attempts(log: UpstreamLog, requests: pl.DataFrame) -> Attempts:
    owners = requests.select("request", "row", "arrival", "dither", final="status")
    tries = log.attempts.filter(pl.col("request").is_in(requests["request"].implode()))
    tries = tries.join(owners, on="request").sort("row", "start", "end")

    has_next = (pl.col("row").shift(-1) == pl.col("row")).fill_null(False)
    next_is_redirect = pl.col("redirected").shift(-1).fill_null(False)
    implied_status = pl.when(has_next).then(HTTPStatus.BAD_GATEWAY.value).otherwise("final")
    tries = tries.with_columns(
        retried=has_next & ~next_is_redirect, status=pl.col("status").fill_null(implied_status)
    )

    status = tries["status"].to_numpy()
    retried = tries["retried"].to_numpy()
    duration = (tries["end"] - tries["start"]).to_numpy() / MS_PER_SECOND
    return Attempts(
        request=tries["row"].to_numpy().astype(np.int64),
        server=tries["server"].to_numpy().astype(np.int64),
        offset=(tries["start"] - tries["arrival"]).to_numpy() / MS_PER_SECOND,
        duration=np.abs(duration + tries["dither"].to_numpy()),
        failed=(status >= HTTPStatus.INTERNAL_SERVER_ERROR) | retried,
        retried=retried,
        censored=status == CLIENT_GAVE_UP,
        status=status,
    )


def _without_rare_values(context: pl.DataFrame) -> pl.DataFrame:
    """A request whose context is rare loses its variables, and if it is still rare, its class."""
    least = max(LEAST_REQUESTS_IN_CLASS, len(context) // MOST_KINDS + 1)
    is_common = pl.len().over(context.columns) >= least
    variables = context.columns[1:]
    for names in (variables, context.columns):
        context = context.with_columns(pl.when(is_common).then(name).alias(name) for name in names)
    return context
