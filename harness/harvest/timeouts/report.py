"""Lays out the answer on a proxy's time-outs."""

from typing import Any

from harvest.report.findings import Table
from harvest.report.numbers import number
from harvest.timeouts.edits import nginx_time

MOST_CLASSES_SHOWN = 20


def timeout_tables(found: dict[str, Any]) -> list[Table]:
    """From the summary of `harvest.nginx.timeout`."""
    cells = [
        [
            row["policy"],
            number(row["mean"]),
            f"{number(row['low'])} to {number(row['high'])}",
            number(row["p99"]),
            f"{number(row['p99_low'])} to {number(row['p99_high'])}",
            number(row["error_rate"], ".2%"),
            number(row["extra_load"], ".1%"),
            number(row["out_of_rotation"], ".0%"),
            row["verdict"],
        ]
        for row in found["results"]
    ]
    header = ["Setting", "Mean", "95% interval", "p99", "95% interval", "Errors", "Retries"]
    title = (
        f"Latency in seconds of upstream {found['upstream']}: the log has a mean of "
        f"{found['logged_mean']:.3f} and a p99 of {found['logged_p99']:.3f}, "
        f"over {found['decisions']:,} requests"
    )
    advice = ["The log supports no change."]
    if found["edits"]:
        advice = [
            "Recommended: the proposed setting."
            if found["recommended"]
            else "The proposed setting is worth a trial, but the log does not prove it.",
            "At worst, if every stalled request stalled again when retried, "
            f"{found['error_rate_if_stalls_recur']:.1%} of requests would fail.",
        ]
    reasons = [
        f"{row['policy']}: {row['reason']}"
        for row in found["results"]
        if row["verdict"] != "supported"
    ]
    return [
        Table(title, [*header, "Ejected", "Verdict"], cells, advice, wordy=(0, 8)),
        classes_table(found["classes"]),
        Table("What the answers rest on", [], [], [*reasons, *found["notes"]]),
    ]


def classes_table(classes: list[dict[str, Any]]) -> Table:
    def change(row: dict[str, Any], key: str, style: str) -> str:
        return f"{row[f'logged_{key}']:{style}} → {row[key]:{style}}"

    cells = [
        [
            row["class"],
            f"{row['stall_rate']:.1%}",
            nginx_time(row["timeout"]) + "*" * (row["timeout"] == row["current_timeout"]),
            str(row["tries"]),
            change(row, "mean", ".3f"),
            change(row, "p99", ".2f"),
            change(row, "error_rate", ".1%"),
            f"{row['extra_load']:.1%}",
            row["reason"],
        ]
        for row in classes[:MOST_CLASSES_SHOWN]
    ]
    header = ["Class", "Stalls", "Time-out", "Tries", "Mean", "p99", "Errors", "Retries", "Why"]
    notes = ["* As it is now."]
    if len(classes) > len(cells):
        notes.append(f"--json has {len(classes) - len(cells)} more.")
    return Table("By class: from the log to the prediction", header, cells, notes, wordy=(0, 8))


def edits_text(found: dict[str, Any]) -> str:
    return "".join(
        f"\n# In {' '.join(edit['place'].split())}, {edit['how']}:\n{edit['text']}\n"
        for edit in found["edits"]
    )
