"""The pass-or-fail checks that a suite makes of its figures, and the notes that qualify them."""

from typing import Any, SupportsFloat

from harvest.core.estimates import Estimate
from harvest.core.intervals import Interval
from harvest.report.findings import Check

FITTED = "The paper gives no parameters; these were fitted to its figures. ± is a 95% interval."
QUICK = "This is a quick run: it checks the machinery, and is too short to be accurate."


def at_most(name: str, value: SupportsFloat, bound: float) -> Check:
    """Check that the value is no greater than the bound."""
    return Check(name, float(value), float(value) <= bound)


def at_least(name: str, value: SupportsFloat, bound: float) -> Check:
    """Check that the value is no less than the bound."""
    return Check(name, float(value), float(value) >= bound)


def above(name: str, value: SupportsFloat, bound: float) -> Check:
    """Check that the value is strictly greater than the bound."""
    return Check(name, float(value), float(value) > bound)


def holds(name: str, fact: bool) -> Check:
    """Check a fact that has no figure of its own."""
    return Check(name, float(fact), fact)


def quick_notes(quick: bool) -> list[str]:
    """Return the warning that a quick run's table carries, or no notes for a full run."""
    return [QUICK] if quick else []


def cells(key: str, interval: Interval) -> dict[str, float]:
    return {key: interval.value, f"{key}_low": interval.low, f"{key}_high": interval.high}


def estimate_cells(key: str, estimate: Estimate) -> dict[str, Any]:
    row = estimate.row()
    return {key: row["mean"]} | {f"{key}_{name}": row[name] for name in ("low", "high", "verdict")}


def interval_in(row: dict[str, Any], key: str) -> Interval | None:
    if row.get(key) is None:
        return None
    return Interval(row[key], row[f"{key}_low"], row[f"{key}_high"] or row[key])


def percent(row: dict[str, Any], key: str) -> Interval | None:
    found = interval_in(row, key)
    return found and Interval(100 * found.value, 100 * found.low, 100 * found.high)
