"""This module lays out a plan, which says how much data an evaluation needs."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, TypedDict

from harvest.report.findings import Table

if TYPE_CHECKING:
    import pandas as pd


class PlanSummary(TypedDict):
    """This is a plan as JSON. `unit` says whether its rows hold errors or decisions."""

    unit: str
    results: list[dict[Hashable, float]]


def plan_summary(plan: "pd.DataFrame", decisions: int | None) -> PlanSummary:
    """Return what `harvest plan --json` prints."""
    unit = "decisions" if decisions is None else "error"
    return PlanSummary(unit=unit, results=plan.to_dict("records"))


def plan_table(plan: "pd.DataFrame", decisions: int | None, error: float) -> Table:
    """Lay out the plan that was made for this many `decisions` or, without those, this `error`."""
    if decisions is None:
        title = f"Decisions needed for an error of {error:g}"
        style = ","
    else:
        title = f"Error after {decisions:,} decisions"
        style = ".4f"
    rows = [
        [f"{policies:,}", format(from_log, style), format(ab_test, style), f"{ratio:,.1f}×"]
        for policies, from_log, ab_test, ratio in plan.itertuples(index=False)
    ]
    header = ["Policies", "From one log", "By A/B tests", "Data that A/B needs"]
    note = "These are worst-case bounds, for outcomes scaled from 0 to 1."
    return Table(title, header, rows, [note], wordy=())
