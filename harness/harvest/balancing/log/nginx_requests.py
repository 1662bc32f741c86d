"""Turns one block of an access log into requests, and the attempts that Nginx made for each."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from harvest.balancing.log.nginx_format import ADVISED, TIMES, LogFormat
from harvest.balancing.log.nginx_lines import Census, fit_lines
from harvest.balancing.log.request_classes import outlines
from harvest.core.errors import InputError
from harvest.tables.sources import Block

GROUP_VARIABLES = ("proxy_upstream_name", "proxy_host")
_OPTIONAL = (
    *("request", "request_method", "request_uri", "uri"),
    *("upstream_cache_status", "harvest_propensity", "harvest_connections"),
)
# With no live server, Nginx logs the group's name where an address would be.
REAL_ADDRESS = r"^(?:unix:.+|\[.+\]:[0-9]+|[0-9.]+:[0-9]+)$"
# A format that ends in the group takes in whatever else a line ends with.
_GROUP_NAME = r"^(?:\S*@)?([^\s?]+)"
# Under a Lua balancer it logs nothing there.
NO_NAME = "(unnamed)"
# Nginx times attempts by a coarser clock than requests.
CLOCK_SLACK_MS = 10
# Past these, a figure is damage: the year 2286, and a request that lasted three years.
LATEST_MS, LONGEST_MS = 10**13, 10**11
REASONS = pl.Enum(["upgrade", "no_live_upstreams", "cache_hit", "not_proxied"])


@dataclass(frozen=True)
class Batch:
    """An attempt's `request` is a row of `requests`. Its times, and a request's `sent`, are
    milliseconds from the request's arrival. `variables` are those that the lines had."""

    census: Census
    variables: list[str]
    requests: pl.DataFrame
    attempts: pl.DataFrame


def feature_column(name: str) -> str:
    return f"${name}"


def read_batch(
    source: str | Path,
    formats: Sequence[LogFormat],
    features: Sequence[str],
    detail: bool,
    block: Block,
) -> Batch:
    wanted = {*TIMES, *ADVISED, *GROUP_VARIABLES, *_OPTIONAL}
    wanted |= {carrier for name in features for carrier in carriers(name)}
    wanted |= {"upstream_header_time"} if detail else set()
    lines, census = fit_lines(block, formats, wanted)
    if lines.is_empty():
        return Batch(census, [], pl.DataFrame(), pl.DataFrame())
    requests = _typed(lines, features)
    real = requests["arrival"].is_between(-LONGEST_MS, LATEST_MS)
    real &= requests["latency"] < LONGEST_MS / 1000
    if len(unreal := lines["line"].filter(~real.fill_null(False))):
        raise InputError(
            f"{source}: the time on line {unreal[0]} is not a real one. Remove the line."
        )

    attempts = _attempts(requests)
    first = attempts.filter(pl.col("request").ne_missing(pl.col("request").shift()))
    place = (
        first["request"]
        .clear(len(requests))
        .scatter(first["request"], pl.arange(0, len(first), eager=True))
    )
    refused = pl.col("address").is_null() & pl.col("addresses").is_not_null()
    requests = requests.with_columns(address=first["address"][place], sent=first["start"][place])
    requests = requests.select(
        "arrival", "whole_seconds", "sent", "latency", "status", "address",
        *(name for name in ("propensity", "seen") if not requests[name].is_null().all()),
        *map(feature_column, features),
        *([pl.col("method", "target"), _body_time()] if detail else []),
        outline=outlines(requests["method"], requests["target"]),
        group=pl.coalesce("group", pl.when(refused).then("addresses")).cast(pl.Categorical),
        reason=_reason_to_skip(),
    )  # fmt: skip
    return Batch(census, lines.columns, requests, attempts)


def carriers(feature: str) -> list[str]:
    """The variables from which a feature can be read."""
    within = {"arg": ["request", "request_uri"], "cookie": ["http_cookie"]}
    return [feature, *within.get(feature.partition("_")[0], [])]


def _typed(lines: pl.DataFrame, features: Sequence[str]) -> pl.DataFrame:
    def first(*names: str) -> pl.Expr:
        return _first(lines.columns, names)

    words = first("request").str.splitn(" ", 3).struct.rename_fields(["_verb", "_target", "_rest"])
    lines = lines.with_columns(words.struct.unnest())
    target = pl.coalesce(first("request_uri"), "_target", first("uri"))

    def feature(name: str) -> pl.Expr:
        kind, _, key = name.partition("_")
        if kind == "arg" and name not in lines.columns:
            return target.str.extract(f"(?i)[?&]{re.escape(key)}=([^&]*)")
        if kind == "cookie" and name not in lines.columns:
            return first("http_cookie").str.extract(f"(?i)(?:^|; *){re.escape(key)}=([^;]*)")
        return first(name)

    logged = _milliseconds(first("msec"))
    if "msec" not in lines.columns or lines["msec"].has_nulls():
        spellings = {
            "%Y-%m-%dT%H:%M:%S%:z": first("time_iso8601"),
            "%d/%b/%Y:%H:%M:%S %z": first("time_local"),
            "%d-%b-%Y %H:%M:%S": first("date_gmt", "date_local").str.extract(", (.*) "),
        }
        dates = [text.str.to_datetime(form, strict=False) for form, text in spellings.items()]
        logged = pl.coalesce(logged, *(date.dt.epoch("ms") for date in dates))
    return lines.select(
        *(feature(name).alias(feature_column(name)) for name in features),
        request=pl.int_range(pl.len(), dtype=pl.UInt32),
        arrival=logged,
        latency=pl.col("request_time").cast(pl.Float64),
        status=pl.col("status").cast(pl.Int16),
        method=pl.coalesce(first("request_method"), "_verb"),
        target=target,
        group=first(*GROUP_VARIABLES).str.extract(_GROUP_NAME),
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
    ).with_columns(arrival=pl.col("arrival") - _milliseconds(pl.col("latency")))


def _first(present: Collection[str], names: Sequence[str]) -> pl.Expr:
    """The first of these variables that has a value."""
    columns = [pl.col(name) for name in names if name in present]
    known = [pl.when((column != "-") & (column != "")).then(column) for column in columns]
    return pl.coalesce(known) if known else pl.lit(None, pl.String)


def _body_time() -> pl.Expr:
    last = [pl.col(name).str.extract("([0-9.]+)$") for name in ("durations", "header_times")]
    return ((_milliseconds(last[0]) - _milliseconds(last[1])) / 1000).alias("body")


def _milliseconds(seconds: pl.Expr) -> pl.Expr:
    return (seconds.cast(pl.Float64, strict=False) * 1000).round().cast(pl.Int64, strict=False)


def _attempts(requests: pl.DataFrame) -> pl.DataFrame:
    """When each server held each request, as closely as the log can say."""
    proxied = requests.select(
        "request", "group", "addresses", "statuses", "durations",
        end=_milliseconds(pl.col("latency")),
        uploads=pl.col("method").is_in(["POST", "PUT", "PATCH"]).fill_null(False),
    ).drop_nulls("addresses")  # fmt: skip
    # Few requests have several attempts, and lists are slow.
    several = proxied["addresses"].str.contains(" ", literal=True)
    tried = proxied.filter(~several).with_columns(
        _milliseconds(pl.col("durations")), redirected=False, is_last=True, before=0
    ).with_columns(total="durations")  # fmt: skip
    if several.any():
        tried = pl.concat([tried, _unpacked(proxied.filter(several))], how="diagonal_relaxed")
        tried = tried.sort("request", maintain_order=True)

    # Time outside the attempts went on the client: before them if it had a body to send.
    outside = (pl.col("end") - pl.col("total")).fill_null(0)
    slow_client = outside > CLOCK_SLACK_MS
    start = pl.col("before") + outside * (slow_client & pl.col("uploads"))
    spent = pl.col("durations").fill_null(0).clip(0, LONGEST_MS)
    end = pl.when(pl.col("is_last") & ~slow_client).then("end").otherwise(start + spent)
    attempts = tried.select(
        "request",
        pl.col("group").cast(pl.Categorical),
        "redirected",
        address=pl.col("addresses").cast(pl.Categorical),
        start=pl.min_horizontal(start, "end"),
        end=pl.min_horizontal(end, "end"),
        status=pl.col("statuses").cast(pl.Int16, strict=False),
    )
    named = attempts["address"].unique()
    real = named.filter(named.cast(pl.String).str.contains(REAL_ADDRESS))
    return attempts.filter(pl.col("address").is_in(real.implode()))


def _unpacked(requests: pl.DataFrame) -> pl.DataFrame:
    """A row for each address that a request lists."""

    def item(column: str) -> pl.Expr:
        items = pl.col(column).str.extract_all("[0-9.]+|-")
        return items.list.get(pl.col("number"), null_on_oob=True)

    addresses, spent = pl.col("addresses"), pl.col("durations").fill_null(0).clip(0, LONGEST_MS)
    listed = addresses.str.strip_suffix(" : ").str.replace_all(" : ", ", >").str.split(", ")
    return (
        requests.with_columns(listed)
        .with_columns(count=addresses.list.len(), number=pl.int_ranges(addresses.list.len()))
        .explode("addresses", "number")
        .with_columns(
            addresses=addresses.str.strip_prefix(">"),
            redirected=addresses.str.starts_with(">"),
            is_last=pl.col("number") == pl.col("count") - 1,
            statuses=item("statuses"),
            durations=_milliseconds(item("durations")),
        )
        .with_columns(
            before=(spent.cum_sum() - spent).over("request"),
            total=pl.when(pl.col("durations").is_not_null().any().over("request")).then(
                spent.sum().over("request")
            ),
        )
        .drop("count", "number")
    )


def _reason_to_skip() -> pl.Expr:
    unserved = pl.col("address").is_null()
    return (
        pl.when(pl.col("status") == 101)
        .then(pl.lit("upgrade", REASONS))
        .when(unserved & pl.col("addresses").is_not_null())
        .then(pl.lit("no_live_upstreams", REASONS))
        .when(unserved & pl.col("cache").is_in(["HIT", "STALE", "UPDATING"]))
        .then(pl.lit("cache_hit", REASONS))
        .when(unserved)
        .then(pl.lit("not_proxied", REASONS))
    )
