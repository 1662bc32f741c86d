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
WORKERS, UTILISATION = 4, 0.55


@numba.njit
def _served(arrival, server, work, free):
    """Each request's latency at a pool of workers, which are next `free` at these times."""
    latency = np.empty(len(arrival))
    for request in range(len(arrival)):
        own = free[server[request]]
        worker = own.argmin()
        own[worker] = max(own[worker], arrival[request]) + work[request]
        latency[request] = own[worker] - arrival[request]
    return latency


def access_log(folder, lines, servers=8):
    """Random balancing over unequal servers, with static files and a few retries."""
    random, names = np.random.default_rng(0), pl.Series(_addresses(servers))
    upstream = "".join(f"server {name} max_fails=0; " for name in names)
    (folder / "nginx.conf").write_text(
        f"events {{}}\nhttp {{\nlog_format timed '{FORMAT}';\n"
        f"upstream app {{ random; {upstream}}}\n"
        "server { listen 8080; location / { proxy_pass http://app; } }\n}\n"
    )
    works, slowness = np.array([*ROUTES.values()]), np.linspace(0.7, 1.3, servers)
    rate, now = UTILISATION * WORKERS * servers / works.mean(), 1.8e9
    free = np.zeros((servers, WORKERS))
    with (folder / "access.log").open("wb") as out:
        for count in np.diff([*range(0, lines, ROWS), lines]):
            arrival = now + random.exponential(1 / rate, count).cumsum()
            route, server = (
                random.integers(len(works), size=count),
                random.integers(servers, size=count),
            )
            static, retried = random.random(count) < 0.05, random.random(count) < 0.003
            work = works[route] * slowness[server] * random.lognormal(-0.125, 0.5, count) * ~static
            latency, now = _served(arrival, server, work, free) * ~static, arrival[-1]
            rows = pl.DataFrame(
                {
                    "end": np.round(1000 * (arrival + latency)).astype(int),
                    "took": np.round(1000 * latency).astype(int),
                    "route": pl.Series(list(ROUTES))[route],
                    "id": random.zipf(1.1, count) % 5_000_000,
                    "client": random.integers(50_000, size=count),
                    "agent": pl.Series(AGENTS)[random.integers(len(AGENTS), size=count)],
                    "address": names[server],
                    "failed": names[(server + 1) % servers],
                    "static": static,
                    "retried": retried,
                }
            )
            rows.sort("end").select(_line()).write_csv(
                out, include_header=False, quote_style="never"
            )


def _addresses(count):
    return [f"10.0.{number // 250}.{number % 250 + 1}:8000" for number in range(count)]


def _line():
    def seconds(name):
        return pl.format(
            "{}.{}", pl.col(name) // 1000, (pl.col(name) % 1000).cast(str).str.zfill(3)
        )

    took, client = seconds("took"), pl.col("client")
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
        seconds("end"),
        took,
        upstream,
    )


def capacity_for(keys):
    """About a tenth of their bytes."""
    return 110 * keys


def trace(folder, requests, keys):
    """Zipf keys of lognormal sizes."""
    random, shares = np.random.default_rng(0), np.cumsum(np.arange(1, keys + 1) ** -0.8)
    sizes, names = random.lognormal(6.5, 1, keys).astype(int) + 1, random.permutation(keys)
    with (folder / "trace.csv").open("wb") as out:
        for first in range(0, requests, ROWS):
            rank = shares.searchsorted(random.random(min(ROWS, requests - first)) * shares[-1])
            time = 1.8e9 + (first + np.arange(len(rank))) / 5000
            rows = pl.DataFrame({"time": time, "key": names[rank], "size": sizes[rank]})
            rows = rows.with_columns(key=pl.format("shop:product:{}", "key"))
            rows.write_csv(out, include_header=not first, float_precision=3)


def decisions(folder, rows):
    random = np.random.default_rng(0)
    region, size, action = (
        random.integers(3, size=rows),
        random.normal(size=rows),
        random.integers(4, size=rows),
    )
    cost = 1 + 0.2 * (action == region) + 0.1 * action * size + random.normal(0, 0.3, rows)
    table = {"region": np.array(["eu", "us", "asia"])[region], "size": size, "cost": cost}
    table |= {"action": np.array(list("abcd"))[action], "probability": 0.25}
    pl.DataFrame(table).write_csv(folder / "decisions.csv", float_precision=4)


def repeated(folder, example, times, renumbered=None):
    """An example table many times over. The column `renumbered` tells the copies apart."""
    table = pd.read_csv(Path(__file__).parents[1] / "examples" / example)
    copies = [
        table.assign(**{renumbered: table[renumbered] + 1000 * copy} if renumbered else {})
        for copy in range(times)
    ]
    pd.concat(copies).to_csv(folder / example, index=False)
