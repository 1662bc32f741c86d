"""What Nginx's variables mean, in terms of the neutral table."""

import re
from collections.abc import Sequence

import polars as pl

from harvest.balancing.log.nginx_format import ADVISED, TIMES
from harvest.balancing.log.schema import UNNAMED_GROUP, Rows, feature_column, milliseconds

# With no live server, Nginx logs the group's name where such an address would be.
REAL_ADDRESS = r"^(?:unix:.+|\[.+\]:[0-9]+|[0-9.]+:[0-9]+)$"

_GROUP_VARIABLES = ("proxy_upstream_name", "proxy_host")
_REQUEST_VARIABLES = ("request", "request_method", "request_uri", "uri")
_OTHER_VARIABLES = ("upstream_cache_status", "harvest_propensity", "harvest_connections")
# The variables that contain `$arg_NAME` and `$cookie_NAME`.
_CARRIERS = {"arg": ("request", "request_uri"), "cookie": ("http_cookie",)}
_ANSWERED_FROM_CACHE = ["HIT", "STALE", "UPDATING"]
# A format that ends in the group takes in whatever else a line ends with.
_GROUP_NAME = r"^(?:\S*@)?([^\s?]+)"


def wanted_variables(features: Sequence[str], detail: bool) -> set[str]:
    """Return the variables that `to_rows` can use."""
    wanted = {*TIMES, *ADVISED, *_GROUP_VARIABLES, *_REQUEST_VARIABLES, *_OTHER_VARIABLES}
    for feature in features:
        wanted.update(_carriers(feature))
    if detail:
        wanted.add("upstream_header_time")
    return wanted


def to_rows(variables: pl.DataFrame, features: Sequence[str], detail: bool) -> Rows:
    """Turn a column of text for each logged variable into requests and attempts."""
    logged = _Logged(variables)
    requests = logged.requests(features, detail)
    lists = logged.upstream_lists()
    attempts = _attempts(lists)

    # A request that found no live server has its group's name in place of an address.
    refused = attempts.filter(pl.col("address").is_null())["request"]
    if len(refused):
        served = attempts.drop_nulls("address")["request"]
        named_group = lists["address"].scatter(served, None)
        requests = requests.with_columns(group=pl.coalesce("group", named_group))
    return Rows(requests, attempts)


def _carriers(feature: str) -> list[str]:
    """Return the variables from which a feature can be read."""
    kind = feature.partition("_")[0]
    return [feature, *_CARRIERS.get(kind, ())]


class _Logged:
    """The variables of some lines. A format has only some, and any may be `-` on a line."""

    def __init__(self, variables: pl.DataFrame) -> None:
        self.names = set(variables.columns)
        # No variable's name has a space, so these clash with none.
        words = self._first("request").str.splitn(" ", 3)
        words = words.struct.rename_fields(["request verb", "request target", "request protocol"])
        self.frame = variables.with_columns(words.struct.unnest())

    def requests(self, features: Sequence[str], detail: bool) -> pl.DataFrame:
        """Return the neutral table's requests."""
        latency = pl.col("request_time").cast(pl.Float64)
        extras = [
            self._feature(name).alias(feature_column(name))
            for name in features
            if not self.names.isdisjoint(_carriers(name))
        ]
        if detail:
            extras.append(self._body_time().alias("body"))
        return self.frame.select(
            *extras,
            arrival=self._time_written() - milliseconds(latency),
            whole_seconds=self._first("msec").is_null(),
            latency=latency,
            status=pl.col("status").cast(pl.Int16),
            method=pl.coalesce(self._first("request_method"), "request verb"),
            target=self._target(),
            group=self._first(*_GROUP_VARIABLES).str.extract(_GROUP_NAME),
            cached=self._first("upstream_cache_status").is_in(_ANSWERED_FROM_CACHE),
            propensity=self._first("harvest_propensity").cast(pl.Float64, strict=False),
            seen=self._first("harvest_connections"),
        )

    def upstream_lists(self) -> pl.DataFrame:
        """Return each request's `address`, `status` and `duration`, as text that lists attempts."""
        # When a Lua balancer finds no live server, Nginx logs a 502 and no address.
        status = self._first("upstream_status")
        unnamed = pl.when(status == "502").then(pl.lit(UNNAMED_GROUP))
        return self.frame.select(
            request=pl.int_range(pl.len(), dtype=pl.UInt32),
            address=pl.coalesce(self._first("upstream_addr"), unnamed),
            status=status,
            duration=self._first("upstream_response_time"),
        )

    def _first(self, *names: str) -> pl.Expr:
        """Return the first of these variables that has a value."""
        columns = [pl.col(name) for name in names if name in self.names]
        if not columns:
            return pl.lit(None, pl.String)
        return pl.coalesce(pl.when((text != "-") & (text != "")).then(text) for text in columns)

    def _target(self) -> pl.Expr:
        return pl.coalesce(self._first("request_uri"), "request target", self._first("uri"))

    def _feature(self, name: str) -> pl.Expr:
        if name in self.names:
            return self._first(name)
        kind, _, key = name.partition("_")
        if kind == "arg":
            return self._target().str.extract(f"(?i)[?&]{re.escape(key)}=([^&]*)")
        return self._first("http_cookie").str.extract(f"(?i)(?:^|; *){re.escape(key)}=([^;]*)")

    def _time_written(self) -> pl.Expr:
        """Return when each line was written, which is when its request ended."""
        precise = milliseconds(self._first("msec"))
        if "msec" in self.names and not self.frame["msec"].has_nulls():
            return precise
        by_layout = {
            "%Y-%m-%dT%H:%M:%S%:z": self._first("time_iso8601"),
            "%d/%b/%Y:%H:%M:%S %z": self._first("time_local"),
            "%d-%b-%Y %H:%M:%S": self._first("date_gmt", "date_local").str.extract(", (.*) "),
        }
        dates = [text.str.to_datetime(layout, strict=False) for layout, text in by_layout.items()]
        return pl.coalesce(precise, *(date.dt.epoch("ms") for date in dates))

    def _body_time(self) -> pl.Expr:
        def of_last_attempt(name: str) -> pl.Expr:
            return milliseconds(self._first(name).str.extract("([0-9.]+)$"))

        whole = of_last_attempt("upstream_response_time")
        header = of_last_attempt("upstream_header_time")
        return (whole - header) / 1000


def _attempts(lists: pl.DataFrame) -> pl.DataFrame:
    """Return the neutral table's attempts."""
    proxied = lists.drop_nulls("address")
    # Few requests have several attempts, and splitting lists is slow.
    several = proxied["address"].str.contains(" ", literal=True)
    attempts = proxied.filter(~several).with_columns(redirected=False)
    if several.any():
        attempts = pl.concat([attempts, _one_row_each(proxied.filter(several))])
        attempts = attempts.sort("request", maintain_order=True)
    attempts = attempts.with_columns(
        pl.col("address").cast(pl.Categorical),
        pl.col("status").cast(pl.Int16, strict=False),
        milliseconds(pl.col("duration")),
    )
    named = attempts["address"].unique()
    real = named.filter(named.cast(pl.String).str.contains(REAL_ADDRESS))
    is_real = pl.col("address").is_in(real.implode())
    return attempts.with_columns(pl.when(is_real).then("address"))


def _one_row_each(lists: pl.DataFrame) -> pl.DataFrame:
    """Split the lists, in which `, ` comes before a retry and ` : ` before a redirect."""
    redirect_mark = ">"
    address = pl.col("address")
    marked = address.str.strip_suffix(" : ").str.replace_all(" : ", f", {redirect_mark}")
    attempts = lists.with_columns(marked.str.split(", "))
    attempts = attempts.with_columns(number=pl.int_ranges(address.list.len()))

    def own_item(name: str) -> pl.Expr:
        items = pl.col(name).str.extract_all("[0-9.]+|-")
        return items.list.get(pl.col("number"), null_on_oob=True)

    return attempts.explode("address", "number").select(
        "request",
        address=address.str.strip_prefix(redirect_mark),
        status=own_item("status"),
        duration=own_item("duration"),
        redirected=address.str.starts_with(redirect_mark),
    )
