"""Figures 1 to 4: how much data it takes to evaluate, and to learn, a wait before a reboot."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harvest.bandits.planning import plan
from harvest.core.errors import InputError
from harvest.core.intervals import mean_interval
from harvest.core.progress import task
from harvest.lab import checks
from harvest.lab.suite import OfflineSuite, Options
from harvest.lab.waiting import figures as layout
from harvest.lab.waiting.machines import synthetic_incidents
from harvest.lab.waiting.partial_feedback import Experiment
from harvest.report.findings import Check, Findings
from harvest.tables.units import SECONDS
from harvest.waiting.columns import WaitColumns, read_wait_table
from harvest.waiting.incidents import to_waits

INPUT = "a table of incidents that were all given the same wait"
INCIDENTS = 40_000
RUNS, QUICK_RUNS = 1000, 5
# Learning from implied outcomes is slower, and varies less.
IMPLIED_RUNS = 100
TEST_SIZES = (250, 500, 1000, 2000, 3500, 10_000)
TRAINING_SIZES = (100, 300, 1000, 2000, 10_000)
PAPERS_SIZE = 3500
PAPER = {
    (3, "ips", 3500): {"paper_median": 0.08, "paper_p95": 0.20},
    (4, "bandit", 2000): {"paper_median": 0.20},
    (4, "bandit", 10_000): {"paper_median": 0.15},
}


def compute(folder: Path, options: Options) -> None:
    if len(options.inputs) > 1:
        raise InputError("machine-health takes one table. Join them, or give one --input.")
    source = options.inputs[0] if options.inputs else synthetic_incidents(INCIDENTS, options.seed)
    table = read_wait_table(source, WaitColumns())
    trial = Experiment(to_waits(table, WaitColumns()), table.source)
    log, seed = trial.log, options.seed
    policy = trial.bandit_policy(TRAINING_SIZES[-1], [seed, 0])
    costs, default = trial.costs(policy), log.downtime[trial.testing]
    fixed = [trial.costs(np.full(len(costs), place)).mean() for place in range(len(trial.waits))]
    truth = {
        "synthetic": not options.inputs,
        "incidents": len(log),
        "waits": [log.label(wait) for wait in trial.waits],
        "default_wait": log.label(trial.default),
        "unit": log.unit,
        "seconds_in_unit": SECONDS[log.unit or "s"],
        "default": default.mean(),
        "best_wait": log.label(trial.waits[np.argmin(fixed)]),
        "best_fixed": min(fixed),
        "learned": costs.mean(),
        "least_gain": mean_interval(default - costs).low,
        "full_feedback": trial.costs(trial.full_feedback_policy()).mean(),
        "largest": costs.max(),
    }
    (folder / "truth.json").write_text(json.dumps(truth, indent=2))

    results, runs = list[dict[str, Any]](), QUICK_RUNS if options.quick else RUNS
    with task("Simulating partial feedback") as advance:
        for run in range(runs):
            for size in TEST_SIZES:
                for name, found in trial.estimates(policy, size, [seed, 3, size, run]).items():
                    results.append({"figure": 3, "method": name, "points": size} | vars(found))
            for size in TRAINING_SIZES:
                for name in ["bandit", "implied"][: 1 + (run < IMPLIED_RUNS)]:
                    learned = trial.bandit_policy(size, [seed, 4, size, run], name == "implied")
                    value = trial.costs(learned).mean()
                    results.append({"figure": 4, "method": name, "points": size, "value": value})
            advance((run + 1) / runs)
    pd.DataFrame(results).to_csv(folder / "runs.csv.gz", index=False)


def analyse(folder: Path, quick: bool) -> Findings:
    truth = json.loads((folder / "truth.json").read_text())
    groups = pd.read_csv(folder / "runs.csv.gz").groupby(["figure", "method", "points"], sort=False)
    rows = sorted(
        (_summary(runs, truth) for _, runs in groups), key=lambda r: (r["figure"], r["points"])
    )
    found = [
        checks.above(
            "On test incidents, the learned policy surely beats the default (least gain)",
            truth["least_gain"] / truth["default"],
            0,
        )
    ]
    return Findings(
        f"Machine health, on {layout.data_name(truth)}",
        rows,
        layout.tables(rows, truth, [checks.QUICK] * quick),
        found if quick else found + _accuracy_checks(rows, truth),
        layout.figures(rows, truth),
    )


def _summary(runs: pd.DataFrame, truth: dict[str, Any]) -> dict[str, Any]:
    """Errors are fractions: of the true downtime in Figure 3, and of full feedback's in 4."""
    figure, method, points = (runs[key].tolist()[0] for key in ("figure", "method", "points"))
    right = truth["learned" if figure == 3 else "full_feedback"]
    error = runs["value"].to_numpy() / right - 1
    size = np.abs(error) if figure == 3 else error
    row = {"figure": figure, "method": method, "points": points, "runs": len(runs)}
    row |= {"synthetic": truth["synthetic"], "median": np.median(size)}
    row |= {"p95": np.quantile(size, 0.95), "low": np.quantile(error, 0.05)}
    row |= {"middle": np.median(error), "high": np.quantile(error, 0.95)}
    if figure == 3:
        row["bias"], row["bias_error"] = error.mean(), error.std() / np.sqrt(len(error))
        row["coverage"] = ((runs["low"] <= right) & (right <= runs["high"])).mean()
        row["beats_default"] = (runs["high"] < truth["default"]).mean()
    return row | PAPER.get((figure, method, points), {})


def _accuracy_checks(rows: list[dict[str, Any]], truth: dict[str, Any]) -> list[Check]:
    table = pd.DataFrame([row for row in rows if row["figure"] == 3]).set_index("points")
    ips, implied = (table[table["method"] == name] for name in ("ips", "implied"))
    both = table[table["method"].isin(["sayer", "implied"])]
    slope = np.polyfit(np.log(ips.index), np.log(ips["p95"]), 1)[0]
    # Equation 1 is for costs from 0 to 1.
    bounds = [
        plan([1], epsilon=1 / len(truth["waits"]), decisions=size)["off_policy"].item()
        for size in ips.index
    ]
    scaled = ips["p95"] * truth["learned"] / truth["largest"]
    errors = ["median", "p95"]
    return [
        Check(
            "IPS's error falls as 1/√N: the exponent is −0.5 ± 0.05",
            slope,
            bool(abs(slope + 0.5) < 0.05),
        ),
        checks.at_most("It stays under Equation 1 (largest share of it)", max(scaled / bounds), 1),
        checks.at_least(
            f"{PAPERS_SIZE:,} points show that the policy beats the default (share of runs)",
            implied["beats_default"][PAPERS_SIZE],
            0.95,
        ),
        checks.at_most(
            "Implied outcomes at least halve IPS's error at every size (largest ratio)",
            (implied[errors] / ips[errors]).to_numpy().max(),
            0.5,
        ),
        checks.at_most(
            "They have no bias (largest, in standard errors; chance allows 3)",
            (both["bias"] / both["bias_error"]).abs().max(),
            3,
        ),
    ]


SUITE = OfflineSuite(run=compute, analyse=analyse, input_kind=INPUT)
