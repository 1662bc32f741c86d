"""Lays out the answer to how long to wait for a machine."""

from harvest.core.estimates import CANNOT_BE_KNOWN, Evaluation
from harvest.report.findings import Table
from harvest.report.numbers import number
from harvest.tables.units import SECONDS


def wait_tables(found: Evaluation) -> list[Table]:
    facts = found.facts
    scale, logged = SECONDS[facts["table_unit"] or "s"], facts["logged_mean"]
    unit = "VM-" * facts["weighted"] + (facts["table_unit"] or "time")

    def time(value: float | None, style: str = ",.2f") -> str:
        return number(None if value is None else value / scale, style)

    def change(value: float | None) -> str:
        return number(value / logged if value is not None and logged else None, "+.1%")

    cells = [
        [row["policy"], CANNOT_BE_KNOWN, *"–" * 5, row["verdict"]]
        if row["mean"] is None
        else [
            row["policy"],
            time(row["total"], ",.0f"),
            time(row["mean"]),
            f"{time(row['low'])} to {time(row['high'])}",
            change(row["difference"]),
            f"{change(row['difference_low'])} to {change(row['difference_high'])}",
            number(row["reboot_rate"], ".0%"),
            row["verdict"],
        ]
        for row in (estimate.row() for estimate in found.estimates)
    ]
    header = ["Wait", "Total", "Mean", "95% interval", "Against the log", "95%, jointly"]
    title = (
        f"Downtime in {unit}: {time(facts['logged_total'], ',.0f')} in the log, over "
        f"{facts['incidents']:,} incidents, of which {facts['came_back']:,} came back"
    )
    advice = [
        f"Recommended: {found.recommended}" if found.recommended else "The log supports no change."
    ]
    if shares := facts.get("learned_waits"):
        usual = [f"{wait} for {share:.0%}" for wait, share in shares.items() if share >= 0.005]
        advice.append(f"The learned policy waits {', '.join(usual)}.")
    reasons = [f"{e.policy}: {e.reason}" for e in found.estimates if e.verdict != "supported"]
    context = (
        f"Context: {', '.join(facts['context'][:30]) or 'none'}. "
        "If any of it was not known when the wait began, name the rest with --context."
    )
    return [
        Table(title, [*header, "Rebooted", "Verdict"], cells, advice, wordy=(0, 7)),
        Table("What the answers rest on", [], [], [*reasons, context, *found.notes]),
    ]
