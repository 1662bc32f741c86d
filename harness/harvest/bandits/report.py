"""Lays out how much data an evaluation needs."""

from typing import TYPE_CHECKING

from harvest.report.findings import Table

if TYPE_CHECKING:
    import pandas as pd


def plan_table(plan: "pd.DataFrame", title: str, style: str) -> Table:
    rows = [
        [f"{policies:,}", format(offline, style), format(online, style), f"{ratio:,.1f}×"]
        for policies, offline, online, ratio in plan.itertuples(index=False)
    ]
    header = ["Policies", "Off-policy", "A/B testing", "Data that A/B needs"]
    return Table(
        title, header, rows, ["Worst-case bounds, for outcomes scaled from 0 to 1."], wordy=()
    )
