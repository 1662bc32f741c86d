"""The pass-or-fail checks that a suite makes of its figures, and the notes that qualify them."""

from typing import SupportsFloat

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
