"""Lays out the answers to a user's questions: inspections, evaluations and plans."""

from typing import TYPE_CHECKING, Any

from harvest.core.estimates import CANNOT_BE_KNOWN, Evaluation
from harvest.report.findings import Table
from harvest.report.numbers import number

if TYPE_CHECKING:
    pass

NEEDS = {
    "least_time": " (in open-source Nginx from 1.31)",
    "peak_ewma": " (not in stock Nginx)",
}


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
