"""Reads access logs into one history of requests and attempts, in order of arrival."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from pathlib import Path

import numpy as np
import polars as pl

from harvest.balancing.log.nginx_config import NginxConfig, read_config
from harvest.balancing.log.nginx_format import LogFormat
from harvest.balancing.log.nginx_requests import Batch, carriers, read_batch
from harvest.balancing.log.request_classes import request_classes
from harvest.core.errors import InputError
from harvest.core.parallel import Spread
from harvest.tables.quoting import quote_path
from harvest.tables.sources import BLOCK_BYTES, opened

CLIENT_GAVE_UP = 499
MOST_ADDRESSES = 20_000

Logs = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class AccessLog:
    """`decisions`: one row for each request that reached a real server, in order of arrival.

    `attempts`: one row each time that a server was tried, upgraded connections included.
    `refused`: requests that found no live server in their `group`.
    Their times are whole milliseconds since 1970, and they join on `request`.
    """

    decisions: pl.DataFrame
    attempts: pl.DataFrame
    refused: pl.DataFrame
    skipped: dict[str, int]
    config: NginxConfig
    features: tuple[str, ...]
    whole_seconds: bool


def read_access_log(
    logs: Logs,
    conf: str | Path | None = None,
    log_format: str | None = None,
    features: Sequence[str] = (),
    detail: bool = False,
) -> AccessLog:
    """Read any number of logs, by the formats in `conf` or by `log_format`.

    `features` names variables to keep as context, such as `arg_tenant` or `http_x_plan`.
    `detail` keeps each request's `method` and `target`, and the seconds that its `body` took.
    """
    if conf is None and log_format is None:
        raise InputError("Say how the log was written: give --conf nginx.conf, or --log-format.")
    config = read_config(conf) if conf else NginxConfig([])
    if log_format is not None:
        config.formats = [LogFormat.from_option(log_format)]
    features = tuple(dict.fromkeys(name.lstrip("$").lower() for name in features))

    sources, history = [logs] if isinstance(logs, str | Path) else list(logs), _History()
    for source in {Path(source).resolve(): source for source in sources}.values():
        history.read(source, config.formats, features, detail)
    if not history.requests:
        raise InputError(f"{', '.join(map(quote_path, sources))}: no requests. Give another log.")
    requests, attempts = history.in_order()

    reason, whole_seconds = (
        requests.drop_in_place("reason"),
        requests.drop_in_place("whole_seconds"),
    )
    history.skipped.update(dict(reason.drop_nulls().value_counts().iter_rows()))
    served, turned_away = reason.is_null(), (reason == "no_live_upstreams").fill_null(False)
    absent = {"propensity": pl.lit(None, pl.Float64), "seen": pl.lit(None, pl.String)}
    requests = requests.with_columns(
        request_classes(requests.drop_in_place("outline"), served | turned_away),
        failed=pl.col("status") >= CLIENT_GAVE_UP,
    )
    refused, decisions = requests.filter(turned_away), _taken(requests, served)
    decisions, refused = (
        part.with_columns(**{name: absent[name] for name in absent if name not in part})
        for part in (decisions, refused)
    )
    skipped = dict(history.skipped)
    return AccessLog(decisions, attempts, refused, skipped, config, features, whole_seconds.any())


class _History:
    """Gathers batches. Each step frees what it replaces, so that a log is never held twice."""

    def __init__(self) -> None:
        self.requests: list[pl.DataFrame] = []
        self.attempts: list[pl.DataFrame] = []
        self.count, self.skipped, self.addresses = 0, Counter[str](), set[str]()

    def read(
        self, source: str | Path, formats: list[LogFormat], features: Sequence[str], detail: bool
    ) -> None:
        censuses, variables, parts = [], set[str](), []
        with opened(source, "an access log, plain or gzipped", BLOCK_BYTES) as blocks:
            source = quote_path(source)
            for batch in Spread(partial(read_batch, source, formats, features, detail))(blocks):
                censuses.append(batch.census)
                variables.update(batch.variables)
                if batch.census.fits:
                    parts.append(batch.requests)
                    self._add_attempts(source, batch)
        self.skipped += reduce(add, censuses).judge(source, formats)
        if parts:
            for name in features:
                if variables.isdisjoint(carriers(name)):
                    raise InputError(f"{source} does not record ${name}. Add it to the log_format.")
            self.requests.append(_within_seconds(pl.concat(parts, how="diagonal")))

    def _add_attempts(self, source: str | Path, batch: Batch) -> None:
        self.attempts.append(batch.attempts.with_columns(pl.col("request") + self.count))
        self.count += len(batch.requests)
        self.addresses.update(batch.attempts["address"].unique())
        if len(self.addresses) > MOST_ADDRESSES:
            raise InputError(
                f"{source} names more than the limit of {MOST_ADDRESSES:,} upstream addresses. "
                "Give a shorter log, or only one upstream's lines."
            )

    def in_order(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        requests, attempts = (pl.concat(p, how="diagonal") for p in (self.requests, self.attempts))
        self.requests, self.attempts = [], []
        order = _order(requests["arrival"])
        requests = _taken(requests, order).with_row_index("request")
        rank = np.empty(len(order), np.uint32)
        rank[order] = requests["request"]
        request = pl.Series("request", rank).gather(attempts.drop_in_place("request"))
        del rank
        order = _order(request)
        attempts = _taken(attempts.insert_column(0, request), order)
        del order, request
        arrival = requests["arrival"].gather(attempts["request"])
        for edge in ("start", "end"):
            attempts = attempts.with_columns(attempts[edge] + arrival)
        return requests.with_columns(pl.col("sent") + pl.col("arrival")), attempts


def _within_seconds(requests: pl.DataFrame) -> pl.DataFrame:
    """Lines are written as requests end, so their order says roughly when in the second."""
    if not requests["whole_seconds"].any():
        return requests
    second = (pl.col("arrival") + (1000 * pl.col("latency")).round().cast(pl.Int64)) // 1000
    within = ((1000 * pl.int_range(pl.len()) + 500) // pl.len()).over(second)
    return requests.with_columns(pl.col("arrival") + within * pl.col("whole_seconds"))


def _order(values: pl.Series) -> pl.Series:
    """numpy's stable sort is quick on what is nearly in order."""
    return pl.Series(values.to_numpy().argsort(kind="stable").astype(np.uint32))


def _taken(frame: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
    """The rows at these places, or where these are true. Empties the frame."""
    take = pl.Series.filter if rows.dtype == pl.Boolean else pl.Series.gather
    return pl.DataFrame([take(frame.drop_in_place(n).rechunk(), rows) for n in list(frame.columns)])
