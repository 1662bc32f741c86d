"""Lays out what an access log holds."""

from collections import defaultdict

from harvest.balancing.estimate.inspection import Inspection, Latencies, ServerRow, UpstreamRow
from harvest.report.findings import Table
from harvest.report.numbers import number

MOST_CLASSES_SHOWN = 10
LATENCY_HEADER = ("Requests", "Mean s", "p50", "p90", "p99", "Errors")
# What to call the lines that were skipped for each reason.
SKIPPED = {
    "not_proxied": "not proxied (static files, redirects, unmarked cache hits)",
    "cache_hit": "cache hits",
    "no_live_upstreams": "with no live upstreams",
    "upgrade": "101 upgrades",
    "cut_off": "cut off",
    "misfit": "in no known format",
    "other_output": "of other output",
}


def inspection_tables(found: Inspection) -> list[Table]:
    """Return the totals, a table for each upstream, the classes, and what the log can answer."""
    servers_of = defaultdict(list)
    for server in found.rows["servers"]:
        servers_of[server["upstream"]].append(server)
    return [
        _totals(found),
        *(_upstream_table(row, servers_of[row["upstream"]]) for row in found.rows["upstreams"]),
        _classes_table(found),
        Table("What this log can and cannot answer", [], [], found.notes),
    ]


def _totals(found: Inspection) -> Table:
    title = (
        f"{found.decisions:,} requests reached a server, "
        f"with a mean latency of {number(found.mean_latency)} s"
    )
    skipped = ", ".join(f"{count:,} {SKIPPED[reason]}" for reason, count in found.skipped.items())
    return Table(title, [], [], [f"Lines skipped: {skipped or 'none'}."])


def _upstream_table(upstream: UpstreamRow, servers: list[ServerRow]) -> Table:
    title = f"Upstream {upstream['upstream']}, balanced by {upstream['method']}"
    header = ["Server", "Share", *LATENCY_HEADER, "Open, mean / peak"]
    rows = [_load_cells(server["server"], server["share"], server) for server in servers]
    rows.append(_load_cells("all", 1, upstream))
    return Table(title, header, rows)


def _classes_table(found: Inspection) -> Table:
    busiest = found.rows["classes"][:MOST_CLASSES_SHOWN]
    rows = [[row["class"], *_latency_cells(row)] for row in busiest]
    return Table("The busiest request classes", ["Class", *LATENCY_HEADER], rows)


def _load_cells(name: str, share: float, row: ServerRow | UpstreamRow) -> list[str]:
    load = f"{row['mean_open']:.1f} / {row['peak_open']}"
    return [name, f"{share:.1%}", *_latency_cells(row), load]


def _latency_cells(row: Latencies) -> list[str]:
    seconds = [row["mean"], row["p50"], row["p90"], row["p99"]]
    return [f"{row['decisions']:,}", *map(number, seconds), number(row["error_rate"], ".1%")]
