"""Reads access logs into one history of requests and attempts, in order of arrival."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from harvest.balancing.log.batches import RARE_COLUMNS
from harvest.balancing.log.history import History, take_rows
from harvest.balancing.log.nginx_config import NginxConfig, read_config
from harvest.balancing.log.reader import ReadOptions
from harvest.balancing.log.request_classes import request_classes
from harvest.balancing.log.schema import CLIENT_GAVE_UP, REQUEST_COLUMNS
from harvest.core.errors import InputError
from harvest.tables.quoting import quote_path

Logs = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class AccessLog:
    """The neutral table of a whole log, whichever proxy wrote it.

    `decisions` has a row for each request that reached a real server, in order of arrival, and
    `refused` one for each that found no live server. They keep the `arrival`, `latency`, `status`,
    `group`, `propensity`, `seen` and features that `schema` describes, and add:

        request   the request's number in order of arrival
        address   the first server tried
        sent      when that attempt began
        class     the method and the path without its identifiers, as in `GET /users/*`
        failed    whether the client got a server error, or gave up

    `attempts` has a row each time that a server was tried, upgraded connections included. Its
    `request`, `group`, `address`, `status` and `redirected` are as in `schema`, and the server was
    held from `start` to `end`. All times but `latency` are whole milliseconds since 1970.

    `skipped` counts the other lines by reason. If the log has only whole seconds, `finer_times`
    tells the user how to log better ones.
    """

    decisions: pl.DataFrame
    attempts: pl.DataFrame
    refused: pl.DataFrame
    skipped: dict[str, int]
    config: NginxConfig
    features: tuple[str, ...]
    finer_times: str

    @property
    def whole_seconds(self) -> bool:
        """Whether some of the times were logged only to the second."""
        return bool(self.finer_times)


def read_access_log(
    logs: Logs,
    conf: str | Path | None = None,
    log_format: str | None = None,
    features: Sequence[str] = (),
    detail: bool = False,
) -> AccessLog:
    """Read any number of logs, by `log_format`, by the formats in `conf`, or by their looks.

    `features` names fields to keep as context, such as Nginx's `arg_tenant` or `http_x_plan`.
    `detail` keeps each request's `method` and `target`, and the seconds that its `body` took.
    """
    config = read_config(conf) if conf else NginxConfig([])
    features = tuple(dict.fromkeys(name.lstrip("$").lower() for name in features))
    history = _read_files(logs, ReadOptions(config, log_format, features, detail))
    requests, attempts = history.take_in_order()

    reason = requests.drop_in_place("reason")
    skipped = history.skipped + Counter(dict(reason.drop_nulls().value_counts().iter_rows()))
    served = reason.is_null()
    turned_away = reason.eq_missing("no_live_upstreams")
    requests = requests.with_columns(
        request_classes(requests.drop_in_place("outline"), served | turned_away),
        failed=pl.col("status") >= CLIENT_GAVE_UP,
    )
    refused = _with_rare_columns(requests.filter(turned_away))
    decisions = _with_rare_columns(take_rows(requests, served))
    return AccessLog(
        decisions, attempts, refused, dict(skipped), config, features, history.finer_times
    )


def _read_files(logs: Logs, options: ReadOptions) -> History:
    paths = [logs] if isinstance(logs, str | Path) else list(logs)
    # A file that is named twice counts once.
    distinct = {Path(path).resolve(): path for path in paths}
    history = History(options)
    for path in distinct.values():
        history.read(path)
    if not history.request_count:
        names = ", ".join(map(quote_path, paths))
        raise InputError(f"{names}: no requests. Give a log that has some.")
    return history


def _with_rare_columns(requests: pl.DataFrame) -> pl.DataFrame:
    absent = [name for name in RARE_COLUMNS if name not in requests]
    return requests.with_columns(
        pl.lit(None, REQUEST_COLUMNS[name].dtype).alias(name) for name in absent
    )
