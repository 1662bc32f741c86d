"""What the suites' analyses share."""

import json
from pathlib import Path
from typing import Any, SupportsFloat

from harvest.core.estimates import Estimate
from harvest.core.intervals import Interval
from harvest.report.findings import Check

FITTED = "The paper gives no parameters; these were fitted to its figures. ± is a 95% interval."
QUICK = "This is a quick run: it checks the machinery, and is too short to be accurate."
# Vowpal Wabbit computes in single precision.
EXPORT_TOLERANCE = 1e-5


def at_most(name: str, value: SupportsFloat, bound: float) -> Check:
    return Check(name, float(value), float(value) <= bound)


def at_least(name: str, value: SupportsFloat, bound: float) -> Check:
    return Check(name, float(value), float(value) >= bound)


def above(name: str, value: SupportsFloat, bound: float) -> Check:
    return Check(name, float(value), float(value) > bound)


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


def save_conformance(folder: Path, disagreements: int, export_error: float) -> None:
    found = {"disagreements": disagreements, "export_error": export_error}
    (folder / "conformance.json").write_text(json.dumps(found))


def conformance_checks(folder: Path, language: str) -> list[Check]:
    found = json.loads((folder / "conformance.json").read_text())
    return [
        at_most(f"{language} chooses as Python does (disagreements)", found["disagreements"], 0),
        at_most(
            "The exported model scores as Vowpal Wabbit does (largest difference)",
            found["export_error"],
            EXPORT_TOLERANCE,
        ),
    ]
