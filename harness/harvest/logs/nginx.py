"""Reads access logs into requests, and the attempts that Nginx made for each."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from harvest.errors import InputError
from harvest.logs.nginx_config import NginxConfig, read_config
from harvest.logs.nginx_format import ADVISED, TIMES, LogFormat
from harvest.logs.nginx_lines import read_lines
from harvest.logs.request_classes import request_classes

GROUP_VARIABLES = ("proxy_upstream_name", "proxy_host")
_OPTIONAL = (
    *("request", "request_method", "request_uri", "uri"),
    *("upstream_cache_status", "harvest_propensity", "harvest_connections"),
)
# With no live server, Nginx logs the group's name where an address would be.
REAL_ADDRESS = r"^(?:unix:.+|\[.+\]:[0-9]+|[0-9.]+:[0-9]+)$"
# Under a Lua balancer it logs nothing there.
NO_NAME = "(unnamed)"
# Nginx times attempts by a coarser clock than requests.
CLOCK_SLACK_MS = 10
CLIENT_GAVE_UP = 499
IS_FIRST_ATTEMPT = pl.col("request").ne_missing(pl.col("request").shift())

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
    wanted = {*TIMES, *ADVISED, *GROUP_VARIABLES, *_OPTIONAL, *features}
    if any(name.startswith("cookie_") for name in features):
        wanted.add("http_cookie")
    if detail:
        wanted.add("upstream_header_time")

    sources = [logs] if isinstance(logs, str | Path) else list(logs)
    frames, skipped = [], Counter[str]()
    for source in {Path(source).resolve(): source for source in sources}.values():
        lines, unread = read_lines(source, config.formats, wanted)
        skipped += unread
        if len(lines):
            frames.append(_typed(lines, features, source))
    if not frames:
        raise InputError(f"{', '.join(map(str, sources))}: no requests. Give a log that has some.")

    requests = pl.concat(frames).sort("arrival", maintain_order=True).with_row_index("request")
    attempts = _attempts(requests)
    first = attempts.select("request", "address").filter(IS_FIRST_ATTEMPT)
    address = requests["addresses"].clear(len(requests)).scatter(first["request"], first["address"])
    requests = requests.with_columns(address=address)
    requests = requests.with_columns(reason=_reason_to_skip())
    skipped.update(dict(requests["reason"].drop_nulls().value_counts().iter_rows()))

    refused = pl.col("address").is_null()
    balanced = requests.filter(
        pl.col("reason").fill_null("no_live_upstreams") == "no_live_upstreams"
    )
    balanced = balanced.select(
        "request", "arrival", "latency", "status", "address", "propensity", "seen",
        *map(feature_column, features),
        *([pl.col("method", "target"), _body_time()] if detail else []),
        request_classes(balanced["method"], balanced["target"]),
        group=pl.when(refused).then(pl.coalesce("group", "addresses")).otherwise("group"),
        failed=(pl.col("status") >= 500) | (pl.col("status") == CLIENT_GAVE_UP),
    )  # fmt: skip
    return AccessLog(
        decisions=balanced.filter(~refused),
        attempts=attempts,
        refused=balanced.filter(refused),
        skipped=dict(skipped),
        config=config,
        features=features,
        whole_seconds=requests["whole_seconds"].any(),
    )


def feature_column(name: str) -> str:
    return f"${name}"


def _typed(lines: pl.DataFrame, features: Sequence[str], source: str | Path) -> pl.DataFrame:
    def first(*names: str) -> pl.Expr:
        known = [pl.col(name).replace(["-", ""], None) for name in names if name in lines.columns]
        return pl.coalesce(*known, pl.lit(None, pl.String))

    request = first("request").str.splitn(" ", 3)
    target = pl.coalesce(first("request_uri"), request.struct[1], first("uri"))

    def feature(name: str) -> pl.Expr:
        kind, _, key = name.partition("_")
        if name in lines.columns:
            return first(name)
        if kind == "arg" and {"request", "request_uri"} & set(lines.columns):
            return target.str.extract(f"(?i)[?&]{re.escape(key)}=([^&]*)")
        if kind == "cookie" and "http_cookie" in lines.columns:
            return first("http_cookie").str.extract(f"(?i)(?:^|; *){re.escape(key)}=([^;]*)")
        raise InputError(f"{source} does not record ${name}. Add it to the log_format.")

    second = pl.coalesce(
        first("time_iso8601").str.to_datetime("%Y-%m-%dT%H:%M:%S%:z", strict=False).dt.epoch("ms"),
        first("time_local").str.to_datetime("%d/%b/%Y:%H:%M:%S %z", strict=False).dt.epoch("ms"),
        first("date_gmt", "date_local")
        .str.extract(", (.*) ")
        .str.to_datetime("%d-%b-%Y %H:%M:%S", strict=False)
        .dt.epoch("ms"),
    )
    logged = _milliseconds(first("msec"))
    if "msec" not in lines.columns or lines["msec"].has_nulls():
        # Lines are written as requests end, so their order says roughly when in the second.
        lines = lines.with_columns(_second=second)
        within = (1000 * pl.int_range(pl.len()) + 500) // pl.len()
        logged = pl.coalesce(logged, pl.col("_second") + within.over("_second"))
    typed = lines.select(
        *(feature(name).alias(feature_column(name)) for name in features),
        arrival=logged - _milliseconds(pl.col("request_time")),
        latency=pl.col("request_time").cast(pl.Float64),
        status=pl.col("status").cast(pl.Int16),
        method=pl.coalesce(first("request_method"), request.struct[0]),
        target=target,
        group=first(*GROUP_VARIABLES),
        addresses=pl.coalesce(
            first("upstream_addr"), pl.when(first("upstream_status") == "502").then(pl.lit(NO_NAME))
        ),
        statuses=first("upstream_status"),
        durations=first("upstream_response_time"),
        header_times=first("upstream_header_time"),
        cache=first("upstream_cache_status"),
        propensity=first("harvest_propensity").cast(pl.Float64, strict=False),
        seen=first("harvest_connections"),
        whole_seconds=first("msec").is_null(),
    )
    if typed["arrival"].has_nulls():
        line = lines["line"].filter(typed["arrival"].is_null())[0]
        raise InputError(f"{source}: the time on line {line} is not a real one. Remove the line.")
    return typed


def _body_time() -> pl.Expr:
    last = [pl.col(name).str.extract("([0-9.]+)$") for name in ("durations", "header_times")]
    return ((_milliseconds(last[0]) - _milliseconds(last[1])) / 1000).alias("body")


def _milliseconds(seconds: pl.Expr) -> pl.Expr:
    return (seconds.cast(pl.Float64, strict=False) * 1000).round().cast(pl.Int64, strict=False)


def _attempts(requests: pl.DataFrame) -> pl.DataFrame:
    """When each server held each request, as closely as the log can say."""
    lists = ["addresses", "statuses", "durations"]
    proxied = requests.filter(pl.col("addresses").is_not_null()).select(
        "request", "arrival", "group", "method", *lists,
        end=pl.col("arrival") + _milliseconds(pl.col("latency")),
    )  # fmt: skip
    several = pl.col("addresses").str.contains(" ", literal=True)
    # Few requests have several attempts, and lists are slow.
    single = proxied.filter(~several).with_columns(
        _milliseconds(pl.col("durations")), redirected=False, number=0, count=1, before=0
    ).with_columns(total="durations")  # fmt: skip

    def item(column: str) -> pl.Expr:
        items = pl.col(column).str.extract_all("[0-9.]+|-")
        return items.list.get(pl.col("number"), null_on_oob=True)

    spent = pl.col("durations").fill_null(0)
    multiple = (
        proxied.filter(several)
        .with_columns(
            pl.col("addresses")
            .str.strip_suffix(" : ")
            .str.replace_all(" : ", ", >")
            .str.split(", ")
        )
        .with_columns(count=pl.col("addresses").list.len())
        .with_columns(number=pl.int_ranges("count"))
        .explode("addresses", "number")
        .with_columns(
            addresses=pl.col("addresses").str.strip_prefix(">"),
            redirected=pl.col("addresses").str.starts_with(">"),
            statuses=item("statuses"),
            durations=_milliseconds(item("durations")),
        )
        .with_columns(
            before=(spent.cum_sum() - spent).over("request"),
            total=pl.when(pl.col("durations").is_not_null().any().over("request")).then(
                spent.sum().over("request")
            ),
        )
    )

    # Time outside the attempts went on the client: before them if it had a body to send.
    outside = (pl.col("end") - pl.col("arrival") - pl.col("total")).fill_null(0)
    slow_client = outside > CLOCK_SLACK_MS
    uploads = pl.col("method").is_in(["POST", "PUT", "PATCH"]).fill_null(False)
    start = pl.col("arrival") + pl.col("before") + outside * (slow_client & uploads)
    is_last = pl.col("number") == pl.col("count") - 1
    end = pl.when(is_last & ~slow_client).then("end").otherwise(start + spent)
    return (
        pl.concat([single, multiple], how="diagonal_relaxed")
        .filter(pl.col("addresses").str.contains(REAL_ADDRESS))
        .sort("request", maintain_order=True)
        .select(
            "request",
            "group",
            "redirected",
            address="addresses",
            start=pl.min_horizontal(start, "end"),
            end=pl.min_horizontal(end, "end"),
            status=pl.col("statuses").cast(pl.Int16, strict=False),
        )
    )


def _reason_to_skip() -> pl.Expr:
    unserved = pl.col("address").is_null()
    return (
        pl.when(pl.col("status") == 101)
        .then(pl.lit("upgrade"))
        .when(unserved & pl.col("addresses").is_not_null())
        .then(pl.lit("no_live_upstreams"))
        .when(unserved & pl.col("cache").is_in(["HIT", "STALE", "UPDATING"]))
        .then(pl.lit("cache_hit"))
        .when(unserved)
        .then(pl.lit("not_proxied"))
    )
