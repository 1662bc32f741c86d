"""An upstream's log as the arrays that a replay needs, with what its clock leaves open."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from harvest.balancing.log.access_log import CLIENT_GAVE_UP
from harvest.balancing.log.nginx_requests import CLOCK_SLACK_MS, feature_column
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.core.arrays import Floats

LEAST_REQUESTS_IN_CLASS = 60
MOST_KINDS = 200
MOST_REQUESTS = 60_000
MOST_STRETCHES = 24
# A stretch must be long beside a slow request, or its empty start would matter.
LATENCIES_PER_STRETCH = 100


@dataclass(frozen=True)
class Attempts:
    """`offset` is from the request's arrival. `censored` ones lasted longer than the log saw."""

    request: np.ndarray
    server: np.ndarray
    offset: Floats
    duration: Floats
    failed: np.ndarray
    retried: np.ndarray
    censored: np.ndarray
    status: np.ndarray


@dataclass(frozen=True)
class Timeline:
    """Requests in order of arrival, in seconds. A `server` of -1 means that none was live.

    `phase` is the time since the request's replica or stretch began. `outside` is the time
    that it spent on its client. `decision` is its row in the log's decisions, or -1. Its
    `kind` is a row of `kinds`: a class and the named variables, each null if it is too rare.
    """

    arrival: Floats
    phase: Floats
    latency: Floats
    outside: Floats
    kind: np.ndarray
    kinds: pl.DataFrame
    server: np.ndarray
    idempotent: np.ndarray
    failed: np.ndarray
    gave_up: np.ndarray
    decision: np.ndarray
    attempts: Attempts
    whole_seconds: bool

    def plausible_arrivals(self, random: np.random.Generator) -> Floats:
        """Whole seconds give the order in which requests ended, and leave the gaps to chance."""
        if not self.whole_seconds:
            return self.arrival
        end = self.arrival + self.latency
        drawn = np.empty(len(end))
        drawn[end.argsort()] = np.sort(np.floor(end) + random.random(len(end)))
        return drawn - self.latency


def spread_over_seconds(end: Floats, others: Floats | None = None) -> Floats:
    """Forget all but each time's second and its place among `others`, which are in order."""
    order = end.argsort()
    ordered = end[order]
    merged = (
        ordered if others is None else np.sort(np.concatenate([ordered, others]), kind="stable")
    )
    second = np.floor(ordered)
    first, past = merged.searchsorted(second), merged.searchsorted(second + 1)
    place = np.arange(len(end)) + (0 if others is None else others.searchsorted(ordered))
    spread = np.empty(len(end))
    spread[order] = second + (place - first + 0.5) / (past - first)
    return spread


def read_timeline(log: UpstreamLog) -> Timeline:
    random = np.random.default_rng(0)
    requests = _requests(log)
    count = len(requests)
    # The log rounds to a millisecond, which is all of a fast server's latency.
    dither = random.uniform(-0.0005, 0.0005, count)
    latency = requests["latency"].to_numpy()
    arrival = requests["clock"].to_numpy() / 1000
    if log.log.whole_seconds:
        arrival = spread_over_seconds(arrival + latency + 0.0005) - latency
    requests = (
        requests.with_columns(clock=arrival, dither=dither).sort("clock").with_row_index("row")
    )

    tries = log.attempts.filter(pl.col("request").is_in(requests["request"].implode()))
    tries = tries.join(
        requests.select("request", "row", "arrival", "dither", final="status"), on="request"
    ).sort("row", "start", "end")
    has_next = (pl.col("row").shift(-1) == pl.col("row")).fill_null(False)
    retried = has_next & ~pl.col("redirected").shift(-1).fill_null(False)
    status = pl.col("status").fill_null(pl.when(has_next).then(502).otherwise("final"))
    tries = tries.with_columns(
        retried=retried, status=status, duration=pl.col("end") - pl.col("start")
    )
    attempts = Attempts(
        request=tries["row"].to_numpy().astype(np.int64),
        server=tries["server"].to_numpy().astype(np.int64),
        offset=(tries["start"] - tries["arrival"]).to_numpy() / 1000,
        duration=np.abs(tries["duration"].to_numpy() / 1000 + tries["dither"].to_numpy()),
        failed=((tries["status"] >= 500) | tries["retried"]).to_numpy(),
        retried=tries["retried"].to_numpy(),
        censored=(tries["status"] == CLIENT_GAVE_UP).to_numpy(),
        status=tries["status"].to_numpy(),
    )
    latency = requests["latency"].to_numpy()
    outside = latency - np.bincount(attempts.request, attempts.duration, count)
    kinds, kind = _kinds(requests.select("class", *map(feature_column, log.log.features)))
    return Timeline(
        arrival=requests["clock"].to_numpy(),
        phase=requests["phase"].to_numpy() / 1000,
        latency=latency,
        outside=np.where(outside > CLOCK_SLACK_MS / 1000, outside, 0),
        kind=kind,
        kinds=kinds,
        server=requests["server"].to_numpy().astype(np.int64),
        idempotent=~requests["class"].str.contains("^(POST|PATCH|LOCK) ").to_numpy(),
        failed=requests["failed"].to_numpy(),
        gave_up=(requests["status"] == CLIENT_GAVE_UP).to_numpy(),
        decision=requests["decision"].to_numpy(),
        attempts=attempts,
        whole_seconds=log.log.whole_seconds,
    )


def _kinds(context: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray]:
    """A request is known by all its context, or else by as much as enough others share."""
    least = max(LEAST_REQUESTS_IN_CLASS, len(context) // MOST_KINDS + 1)
    names = context.columns
    for blurred in filter(None, (names[1:], names)):
        common = pl.len().over(names) >= least
        context = context.with_columns(pl.when(common).then(name).alias(name) for name in blurred)
    kinds = context.unique().sort(names)
    kind = context.join(kinds.with_row_index(), names, nulls_equal=True, maintain_order="left")
    return kinds, kind["index"].to_numpy().astype(np.int64)


def _requests(log: UpstreamLog) -> pl.DataFrame:
    """Requests that found no live server are arrivals too."""
    clock = np.concatenate([log.clock(part, "arrival") for part in (log.decisions, log.refused)])
    rows, stretch = clock.argsort(kind="stable"), np.zeros(1, np.int64)
    if is_long := len(rows) > MOST_REQUESTS:
        places, stretch = _stretches(log, len(rows))
        rows = rows[places]
    served = rows < len(log.decisions)
    parts = [
        log.decisions[rows[served]].with_columns(decision=rows[served]),
        log.refused[rows[~served] - len(log.decisions)].with_columns(server=-1, decision=-1),
    ]
    requests = pl.concat(parts, how="diagonal_relaxed")[np.argsort(~served, stable=True).argsort()]
    first = pl.col("arrival").min()
    return requests.with_columns(pl.col("class").cast(pl.String), clock=clock[rows]).with_columns(
        phase=pl.col("arrival") - (first.over(pl.lit(stretch), "replica") if is_long else first)
    )


def _stretches(log: UpstreamLog, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A long log is replayed in stretches from all over it. Returns places, and their stretches."""
    arrival, slow = pl.col("arrival"), pl.col("latency").quantile(0.9)
    rate = count / (pl.col("replica").max() + 1) / (arrival.max() - arrival.min() + 1)
    shortest = int(log.decisions.select(LATENCIES_PER_STRETCH * slow * 1000 * rate).item())
    stretches = int(np.clip(MOST_REQUESTS // max(shortest, 1), 1, MOST_STRETCHES))
    step = count // stretches
    length = min(max(shortest, MOST_REQUESTS // stretches), 10 * MOST_REQUESTS, step)
    stretch = np.repeat(np.arange(stretches), length)
    return stretch * step + (step - length) // 2 + np.tile(np.arange(length), stretches), stretch
