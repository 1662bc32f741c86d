"""Lays out the answer on a proxy's time-outs. It reads the JSON, which run folders store too."""

from collections.abc import Mapping, Sequence
from typing import Any

from harvest.core.estimates import tolerable_error_rate
from harvest.report.findings import Table
from harvest.report.numbers import number
from harvest.timeouts.api import PROPOSED, SAME_MAX_FAILS
from harvest.timeouts.edits import nginx_time

MOST_CLASSES_SHOWN = 20

Json = Mapping[str, Any]


def timeout_tables(found: Json) -> list[Table]:
    """Lay out the summary of `harvest.nginx.timeout`."""
    reasons = [
        f"{row['policy']}: {row['reason']}"
        for row in found["results"]
        if row["verdict"] != "supported"
    ]
    return [
        _settings_table(found),
        classes_table(found["classes"]),
        Table("What the answers rest on", [], [], [*reasons, *found["notes"]]),
    ]


def _settings_table(found: Json) -> Table:
    title = (
        f"Latency in seconds of upstream {found['upstream']}: the log has a mean of "
        f"{found['logged_mean']:.3f} and a p99 of {found['logged_p99']:.3f}, "
        f"over {found['decisions']:,} requests"
    )
    header = ["Setting", "Mean", "95% interval", "p99", "95% interval"]
    header += ["Errors", "Retries", "Ejected", "Verdict"]
    rows = [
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
    return Table(title, header, rows, _advice(found), wordy=(0, 8))


def _advice(found: Json) -> list[str]:
    if not found["edits"]:
        return ["Keep what you have: the log supports no change."]
    if found["recommended"]:
        advice = ["Recommended: the proposed setting."]
    else:
        advice = ["Keep what you have: the log does not prove the proposed setting."]
    error_rates = {row["policy"]: row["error_rate"] or 0 for row in found["results"]}
    timeouts_alone = error_rates.get(SAME_MAX_FAILS, 0)
    if timeouts_alone > tolerable_error_rate(error_rates[PROPOSED]):
        advice.append(
            "The time-outs need the change to max_fails: without it, "
            f"{timeouts_alone:.1%} of requests would fail."
        )
    advice.append(
        "At worst, if every stalled request stalled again when retried, "
        f"{found['error_rate_if_stalls_recur']:.1%} of requests would fail."
    )
    return advice


def classes_table(classes: Sequence[Json]) -> Table:
    header = ["Class", "Stalls", "Time-out", "Tries", "Mean", "p99", "Errors", "Retries", "Why"]
    rows = [_class_row(row) for row in classes[:MOST_CLASSES_SHOWN]]
    notes = ["* As it is now."]
    if len(classes) > len(rows):
        notes.append(f"--json has {len(classes) - len(rows)} more.")
    return Table("By class: from the log to the prediction", header, rows, notes, wordy=(0, 8))


def _class_row(row: Json) -> list[str]:
    def change(key: str, style: str) -> str:
        return f"{row[f'logged_{key}']:{style}} → {row[key]:{style}}"

    mark = "*" if row["timeout"] == row["current_timeout"] else ""
    return [
        row["class"],
        f"{row['stall_rate']:.1%}",
        nginx_time(row["timeout"]) + mark,
        str(row["tries"]),
        change("mean", ".3f"),
        change("p99", ".2f"),
        change("error_rate", ".1%"),
        f"{row['extra_load']:.1%}",
        row["reason"],
    ]


def edits_text(found: Json) -> str:
    """Write the lines to paste into the config. Each block of an unproven setting says so."""
    warning = (
        "" if found["recommended"] else "# Not recommended. For a trial on a little traffic.\n"
    )
    blocks = []
    for edit in found["edits"]:
        # A line break in a location's pattern must not end the comment.
        place = " ".join(edit["place"].split())
        blocks.append(f"\n{warning}# In {place}, {edit['how']}:\n{edit['text']}\n")
    return "".join(blocks)
