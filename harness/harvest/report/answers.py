"""Lays out the answers to a user's questions: inspections, evaluations and plans."""

import math
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from harvest.estimators.inspection import Inspection
from harvest.estimators.results import CANNOT_BE_KNOWN, Evaluation
from harvest.report.findings import Table

if TYPE_CHECKING:
    import pandas as pd

MOST_CLASSES_SHOWN = 10
NEEDS = {
    "least_time": " (in open-source Nginx from 1.31)",
    "peak_ewma": " (not in stock Nginx)",
}
SKIPPED = {
    "not_proxied": "not proxied (static files, redirects, unmarked cache hits)",
    "cache_hit": "cache hits",
    "no_live_upstreams": "with no live upstreams",
    "upgrade": "101 upgrades",
    "cut_off": "cut off",
    "misfit": "in no known format",
    "other_output": "of other output",
}


def number(value: float | None, style: str = ".3f") -> str:
    return "–" if value is None or not math.isfinite(value) else format(value, style)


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


def evaluation_tables(found: Evaluation) -> list[Table]:
    facts, rows = found.facts, [estimate.row() for estimate in found.estimates]
    is_latency = "upstream" in facts
    style = ".3f" if is_latency else ".4g"

    def span(row: dict[str, Any], prefix: str = "") -> str:
        low, high = (
            number(row[prefix + end], "+" * bool(prefix) + style) for end in ("low", "high")
        )
        return "–" if low == "–" else f"{low} or more" if high == "–" else f"{low} to {high}"

    quantiles = list(dict.fromkeys(k for e in found.estimates for k in e.quantiles if "_" not in k))
    quantiles += ["p99"]
    last = (
        ("Errors", "error_rate", ".1%")
        if is_latency
        else ("Effective n", "effective_sample_size", ",.0f")
    )
    cells = [
        [
            row["policy"],
            row["estimator"],
            CANNOT_BE_KNOWN
            if row["reason"].startswith(CANNOT_BE_KNOWN)
            else number(row["mean"], style),
            span(row),
            span(row, "difference_"),
            *(number(row.get(key), style) for key in quantiles),
            number(row[last[1]], last[2]),
            row["verdict"],
        ]
        for row in rows
    ]
    header = [
        "Policy",
        "By",
        "Mean",
        "95% interval",
        "Against the log",
        *quantiles,
        last[0],
        "Verdict",
    ]
    subject = (
        f"Latency in seconds of upstream {facts['upstream']}"
        if is_latency
        else facts["outcome"].capitalize()
    )
    logged = number(facts["logged_mean"], style)
    title = f"{subject}: {logged} in the log, over {facts['decisions']:,} decisions"
    reasons = [
        f"{e.policy} ({e.estimator}): {e.reason}"
        for e in found.estimates
        if e.verdict != "supported"
    ]
    advice = (
        f"Recommended: {found.recommended}" if found.recommended else "The log supports no change."
    )
    advice += NEEDS.get(found.recommended or "", "") * is_latency
    context = [] if is_latency else [f"Context: {', '.join(facts['context'][:30]) or 'none'}."]
    if facts.get("traffic", 1) != 1:
        title += f". Below, at {facts['traffic']:g}× that traffic"
    if facts.get("without"):
        title += f". Below, without {', '.join(facts['without'])}"
    return [
        Table(title, header, cells, [advice], wordy=(0, 1, len(header) - 1)),
        *([_servers_table(facts["replay"]["servers"])] if "replay" in facts else []),
        Table("What the answers rest on", [], [], [*reasons, *context, *found.notes]),
    ]


def _servers_table(servers: list[dict[str, Any]]) -> Table:
    incidents = {"speed_changes": "speed change", "pauses": "pause", "outages": "outage"}
    rows = [
        [
            server["server"],
            server["model"],
            f"{server['confidence']:.0%}",
            f"{server['mean_work']:.3f}",
            str(server["peak_open"]),
            ", ".join(
                f"{server[k]} {word}{'s' * (server[k] > 1)}"
                for k, word in incidents.items()
                if server[k]
            ),
        ]
        for server in servers
    ]
    header = ["Server", "Likeliest model", "Chance", "Work s", "Peak open", "Incidents"]
    return Table("How the servers respond to load", header, rows, wordy=(0, 1, 5))


def plan_table(plan: "pd.DataFrame", title: str, style: str) -> Table:
    rows = [
        [f"{policies:,}", format(offline, style), format(online, style), f"{ratio:,.1f}×"]
        for policies, offline, online, ratio in plan.itertuples(index=False)
    ]
    header = ["Policies", "Off-policy", "A/B testing", "Data that A/B needs"]
    return Table(
        title, header, rows, ["Worst-case bounds, for outcomes scaled from 0 to 1."], wordy=()
    )
