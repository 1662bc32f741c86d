"""This module lays out the answer to how long to wait for a machine."""

from typing import cast

from harvest.core.estimates import CANNOT_BE_KNOWN, Evaluation
from harvest.report.evaluation import grounds_table, recommendation_table
from harvest.report.findings import Table
from harvest.report.numbers import NO_FIGURE, number
from harvest.tables.units import SECONDS
from harvest.waiting.answer import WaitFacts
from harvest.waiting.downtime import WaitEstimate

HEADER = (
    "Wait",
    "Total",
    "Per incident",
    "95% interval",
    "Change",
    "95% interval",
    "Rebooted",
    "Verdict",
)
# A rarer wait would be shown as 0%.
LEAST_SHARE_TO_SHOW = 0.005
MOST_COLUMNS_TO_NAME = 30


def wait_tables(found: Evaluation) -> list[Table]:
    """Lay out the recommendation, each policy's downtime, and what they rest on."""
    facts = cast(WaitFacts, found.facts)
    rows = [_row(cast(WaitEstimate, estimate), facts) for estimate in found.estimates]
    return [
        recommendation_table(found.recommended),
        Table(_title(facts), HEADER, rows, _learned_waits(facts), wordy=(0, len(HEADER) - 1)),
        grounds_table(found.estimates, [_context(facts), *found.notes]),
    ]


def _title(facts: WaitFacts) -> str:
    unit = facts["table_unit"] or "time"
    if facts["weighted"]:
        unit = f"VM-{unit}"
    total = _time(facts["logged_total"], facts, ",.0f")
    return (
        f"Downtime in {unit}: {total} in the log, over {facts['incidents']:,} incidents, "
        f"of which {facts['came_back']:,} came back"
    )


def _row(estimate: WaitEstimate, facts: WaitFacts) -> list[str]:
    if estimate.mean is None:
        blanks = [NO_FIGURE] * (len(HEADER) - 3)
        return [estimate.policy, CANNOT_BE_KNOWN, *blanks, estimate.verdict]
    return [
        estimate.policy,
        _time(estimate.total, facts, ",.0f"),
        _time(estimate.mean, facts),
        f"{_time(estimate.low, facts)} to {_time(estimate.high, facts)}",
        _change(estimate.difference, facts),
        f"{_change(estimate.difference_low, facts)} to {_change(estimate.difference_high, facts)}",
        number(estimate.reboot_rate, ".0%"),
        estimate.verdict,
    ]


def _time(seconds: float | None, facts: WaitFacts, style: str = ",.2f") -> str:
    """Write a time in the unit that the user's table had."""
    if seconds is None:
        return NO_FIGURE
    return number(seconds / SECONDS[facts["table_unit"] or "s"], style)


def _change(difference: float | None, facts: WaitFacts) -> str:
    """Write a difference as a share of the logged downtime."""
    if difference is None or facts["logged_mean"] == 0:
        return NO_FIGURE
    return number(difference / facts["logged_mean"], "+.1%")


def _learned_waits(facts: WaitFacts) -> list[str]:
    if "learned_waits" not in facts:
        return []
    usual = [
        f"{wait} for {share:.0%}"
        for wait, share in facts["learned_waits"].items()
        if share >= LEAST_SHARE_TO_SHOW
    ]
    return [f"The learned policy waits {', '.join(usual)}."]


def _context(facts: WaitFacts) -> str:
    columns = ", ".join(facts["context"][:MOST_COLUMNS_TO_NAME]) or "none"
    return (
        f"Context: {columns}. "
        "If any of it was not known when the wait began, name the rest with --context."
    )
