"""Seeded inputs of any size, written a million rows at a time."""

from pathlib import Path

import numba
import numpy as np
import pandas as pd
import polars as pl

from harvest.balancing.log.nginx_format import COMBINED

ROWS = 1_000_000
FORMAT = (
    f'{COMBINED} $msec $request_time "$upstream_addr" "$upstream_status" "$upstream_response_time"'
)
# The same, as GoAccess spells it.
GOACCESS_FORMAT = '%h - %^ [%d:%t %^] "%r" %s %b "%R" "%u" %^ %T "%^" "%^" "%^"'
# Each route's mean seconds of work.
ROUTES = {
    "GET /products/{}": 0.04,
    "GET /search?q=word{}": 0.12,
    "GET /api/v2/users/{}/orders?page=2": 0.06,
    "POST /cart": 0.08,
    "GET /": 0.03,
}
AGENTS = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_1 like Mac OS X) Version/18.1 Mobile Safari/604.1",
    "curl/8.5.0",
]
WORKERS = 4
UTILISATION = 0.55
STATIC_SHARE = 0.05
RETRIED_SHARE = 0.003
FIRST_SECOND = 1.8e9


@numba.njit
def _served(
    arrival: np.ndarray, server: np.ndarray, work: np.ndarray, free: np.ndarray
) -> np.ndarray:
    """Return each request's latency at its server, whose workers are next `free` at these times."""
    latency = np.empty(len(arrival))
    for request in range(len(arrival)):
        own = free[server[request]]
        worker = own.argmin()
        own[worker] = max(own[worker], arrival[request]) + work[request]
        latency[request] = own[worker] - arrival[request]
    return latency


def access_log(folder: Path, lines: int, servers: int = 8) -> None:
    """Write a log of random balancing over unequal servers, and its config."""
    site = _Site(servers)
    upstream = "".join(f"server {address} max_fails=0; " for address in site.addresses)
    (folder / "nginx.conf").write_text(
        f"events {{}}\nhttp {{\nlog_format timed '{FORMAT}';\n"
        f"upstream app {{ random; {upstream}}}\n"
        "server { listen 8080; location / { proxy_pass http://app; } }\n}\n"
    )
    with (folder / "access.log").open("wb") as out:
        for first in range(0, lines, ROWS):
            requests = site.serve(min(ROWS, lines - first))
            text = requests.sort("end").select(_line())
            text.write_csv(out, include_header=False, quote_style="never")


class _Site:
    """A site with some static files and a few retries, whose state lasts from batch to batch."""

    def __init__(self, servers: int) -> None:
        self.random = np.random.default_rng(0)
        addresses = [f"10.0.{number // 250}.{number % 250 + 1}:8000" for number in range(servers)]
        self.addresses = pl.Series(addresses)
        self.works = np.array(list(ROUTES.values()))
        self.slowness = np.linspace(0.7, 1.3, servers)
        self.rate = UTILISATION * WORKERS * servers / self.works.mean()
        self.now = FIRST_SECOND
        self.free = np.zeros((servers, WORKERS))

    def serve(self, count: int) -> pl.DataFrame:
        """Draw the next requests. Their times are in milliseconds."""
        random = self.random
        servers = len(self.addresses)
        arrival = self.now + random.exponential(1 / self.rate, count).cumsum()
        self.now = arrival[-1]
        route = random.integers(len(self.works), size=count)
        server = random.integers(servers, size=count)
        static = random.random(count) < STATIC_SHARE
        retried = random.random(count) < RETRIED_SHARE
        work = self.works[route] * self.slowness[server] * random.lognormal(-0.125, 0.5, count)
        work[static] = 0
        latency = _served(arrival, server, work, self.free)
        latency[static] = 0
        return pl.DataFrame(
            {
                "end": np.round(1000 * (arrival + latency)).astype(int),
                "took": np.round(1000 * latency).astype(int),
                "route": pl.Series(list(ROUTES))[route],
                "id": random.zipf(1.1, count) % 5_000_000,
                "client": random.integers(50_000, size=count),
                "agent": pl.Series(AGENTS)[random.integers(len(AGENTS), size=count)],
                "address": self.addresses[server],
                "failed": self.addresses[(server + 1) % servers],
                "static": static,
                "retried": retried,
            }
        )


def _seconds(column: str) -> pl.Expr:
    milliseconds = pl.col(column)
    return pl.format("{}.{}", milliseconds // 1000, (milliseconds % 1000).cast(str).str.zfill(3))


def _line() -> pl.Expr:
    took = _seconds("took")
    client = pl.col("client")
    upstream = (
        pl.when("static")
        .then(pl.lit('"-" "-" "-"'))
        .when("retried")
        .then(pl.format('"{}, {}" "502, 200" "0.000, {}"', "failed", "address", took))
        .otherwise(pl.format('"{}" "200" "{}"', "address", took))
    )
    parts = pl.col("route").str.split_exact("{}", 1).struct
    request = pl.coalesce(pl.concat_str(parts[0], "id", parts[1]), "route")
    return pl.format(
        '198.51.{}.{} - - [{} +0000] "{} HTTP/1.1" 200 {} "https://shop.example/" "{}" {} {} {}',
        client // 250,
        client % 250,
        pl.from_epoch("end", "ms").dt.strftime("%d/%b/%Y:%H:%M:%S"),
        pl.when("static").then(pl.lit("GET /static/app.js")).otherwise(request),
        200 + pl.col("id") % 9000,
        "agent",
        _seconds("end"),
        took,
        upstream,
    )


def capacity_for(keys: int) -> int:
    """Return about a tenth of the bytes of so many of `trace`'s keys."""
    return 110 * keys


def trace(folder: Path, requests: int, keys: int) -> None:
    """Write a trace of reads, whose keys have Zipf's popularity and lognormal sizes."""
    random = np.random.default_rng(0)
    cumulative = np.cumsum(np.arange(1, keys + 1) ** -0.8)
    sizes = random.lognormal(6.5, 1, keys).astype(int) + 1
    names = random.permutation(keys)
    with (folder / "trace.csv").open("wb") as out:
        for first in range(0, requests, ROWS):
            count = min(ROWS, requests - first)
            rank = cumulative.searchsorted(random.random(count) * cumulative[-1])
            time = FIRST_SECOND + (first + np.arange(count)) / 5000
            rows = pl.DataFrame({"time": time, "key": names[rank], "size": sizes[rank]})
            rows = rows.with_columns(key=pl.format("shop:product:{}", "key"))
            rows.write_csv(out, include_header=first == 0, float_precision=3)


def decisions(folder: Path, rows: int) -> None:
    """Write a table of uniformly random decisions, whose cost depends on the context."""
    random = np.random.default_rng(0)
    region = random.integers(3, size=rows)
    size = random.normal(size=rows)
    action = random.integers(4, size=rows)
    base_cost = np.where(action == region, 1.2, 1.0)
    table = {
        "region": np.array(["eu", "us", "asia"])[region],
        "size": size,
        "cost": base_cost + 0.1 * action * size + random.normal(0, 0.3, rows),
        "action": np.array(list("abcd"))[action],
        "probability": 0.25,
    }
    pl.DataFrame(table).write_csv(folder / "decisions.csv", float_precision=4)


def repeated(folder: Path, example: str, times: int, renumbered: str | None = None) -> None:
    """Write an example table many times over. The column `renumbered` tells the copies apart."""
    table = pd.read_csv(Path(__file__).parents[1] / "examples" / example)
    copies = [table.copy() for _ in range(times)]
    if renumbered:
        for number, copy in enumerate(copies):
            copy[renumbered] += 1000 * number
    pd.concat(copies).to_csv(folder / example, index=False)
