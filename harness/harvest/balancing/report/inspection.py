"""Lays out what an access log holds."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

from harvest.balancing.estimate.inspection import Inspection
from harvest.report.findings import Table
from harvest.report.numbers import number

if TYPE_CHECKING:
    pass


MOST_CLASSES_SHOWN = 10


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
    def latency_cells(row: dict[Any, Any]) -> list[str]:
        seconds = [number(row[key]) for key in ("mean", "p50", "p90", "p99")]
        return [f"{row['decisions']:,}", *seconds, number(row["error_rate"], ".1%")]

    def load_cells(name: str, row: dict[Any, Any]) -> list[str]:
        load = f"{row['mean_open']:.1f} / {row['peak_open']}"
        return [name, f"{row['share']:.1%}", *latency_cells(row), load]

    header = ["Decisions", "Mean s", "p50", "p90", "p99", "Errors"]
    skipped = ", ".join(f"{count:,} {SKIPPED[reason]}" for reason, count in found.skipped.items())
    title = f"{found.decisions:,} decisions, with a mean latency of {number(found.mean_latency)} s"
    tables = [Table(title, [], [], [f"Lines skipped: {skipped or 'none'}."])]
    servers = defaultdict(list)
    for row in found.rows["servers"]:
        servers[row["upstream"]].append(load_cells(row["server"], row))
    for group in found.rows["upstreams"]:
        tables.append(
            Table(
                f"Upstream {group['upstream']}, balanced by {group['method']}",
                ["Server", "Share", *header, "Open, mean / peak"],
                [*servers[group["upstream"]], load_cells("all", group | {"share": 1})],
            )
        )
    classes = found.rows["classes"][:MOST_CLASSES_SHOWN]
    rows = [[row["class"], *latency_cells(row)] for row in classes]
    return [
        *tables,
        Table("The busiest request classes", ["Class", *header], rows),
        Table("What this log can and cannot answer", [], [], found.notes),
    ]
