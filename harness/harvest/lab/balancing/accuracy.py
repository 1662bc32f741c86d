"""Logs each scenario under one policy, estimates the others, and deploys them to see."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harvest.balancing.estimate.study import Study
from harvest.core.progress import task
from harvest.lab import checks
from harvest.lab.balancing import truth
from harvest.lab.balancing.deployments import Deployment
from harvest.lab.balancing.rounds import (
    choose_scenarios,
    find_deployment,
    measure_in_rounds,
    stored_scenarios,
)
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.report import plots
from harvest.report.findings import Check, Findings, Plot, Table
from harvest.report.numbers import number

ESTIMATORS = ("replay", "ips", "snips", "dm", "dr", "sequence_is", "sequence_dr")
QUICK_SECONDS = 10
# A policy that fails more than this has no latency worth predicting.
FAILING = 0.05


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    scenarios = choose_scenarios(folder, options, QUICK_SECONDS)
    # No estimate steers a deployment, so the log and the truth can be taken side by side.
    deployments = [
        {f"{name}-{place or 'log'}": Deployment(scenario, spec, 1000 * options.seed + index)}
        for index, (name, scenario) in enumerate(scenarios.items())
        for place, spec in enumerate([scenario.logging, *scenario.policies])
    ]
    measure_in_rounds(testbed, folder, "round", deployments, "Accuracy")


def analyse(folder: Path, quick: bool) -> Findings:
    scenarios = stored_scenarios(folder)
    rows = list[dict[str, Any]]()
    with task("Accuracy: estimating") as advance:
        for done, (name, scenario) in enumerate(scenarios.items()):
            log = truth.read_deployment(find_deployment(folder, "round", f"{name}-log"))
            found = Study(log, warmup=scenario.warmup).evaluate(scenario.policies, ESTIMATORS)
            for place, spec in enumerate(scenario.policies, start=1):
                online = truth.online_cells(
                    find_deployment(folder, "round", f"{name}-{place}"), scenario.warmup
                )
                estimates = [estimate for estimate in found.estimates if estimate.policy == spec]
                context = {"scenario": name, "recommended": spec == found.recommended}
                rows += [context | row for row in truth.compared(estimates, online)]
            advance((done + 1) / len(scenarios))

    frame = pd.DataFrame(rows).astype(dict.fromkeys(["mean", "low", "high", "p99"], float))
    frame["healthy"] = ~frame["online_overloaded"] & (frame["online_error_rate"] <= FAILING)
    frame["error"] = (frame["mean"] / frame["online"] - 1).abs()
    frame["covered"] = (frame["low"] <= frame["online"]) & (
        frame["online"] <= frame["high"].fillna(np.inf)
    )
    points = {
        by: frame[frame["healthy"] & (frame["estimator"] == by)][["online", "mean"]]
        .dropna()
        .to_numpy()
        for by in ("replay", "ips", "sequence_is")
    }
    answered = checks.above(
        "Replay gave a figure for some policy (count)", len(points["replay"]), 0
    )
    return Findings(
        "Estimators against ground truth",
        rows,
        [_policies_table(rows), _errors_table(frame, quick)],
        [answered] if quick else [answered, *_checks(frame[frame["estimator"] == "replay"])],
        [
            Plot(
                "accuracy",
                "Each point is a policy in a scenario. A perfect estimator lies on the diagonal.",
                partial(plots.against_truth, points=points),
            )
        ],
    )


def _checks(replay: pd.DataFrame) -> list[Check]:
    """The bounds that the estimator is held to. A missing figure counts as an error of 100%."""
    healthy = replay[replay["healthy"]]
    if healthy.empty:
        return []
    error, tail = (
        healthy["error"].fillna(1),
        (healthy["p99"] / healthy["online_p99"] - 1).abs().fillna(1),
    )
    sure = healthy[healthy["verdict"] == "supported"]
    width = ((sure["high"] - sure["low"]) / 2 / sure["online"]).median() if len(sure) else 1
    wrong = (~sure["covered"] & (sure["error"] > 0.25)).sum() + (
        (replay["online_overloaded"] & (replay["verdict"] == "supported"))
        | (replay["recommended"] & ~replay["healthy"])
    ).sum()
    best = healthy.groupby("scenario")["online"].transform("min")
    good_picks = (healthy["recommended"] & (healthy["online"] <= 1.05 * best)).sum()
    return [
        checks.at_most("Median error of the mean is at most 2.5%", error.median(), 0.025),
        checks.at_most("Its 90th percentile is at most 12%", error.quantile(0.9), 0.12),
        checks.at_most("Median error of p99 is at most 6%", tail.median(), 0.06),
        checks.at_least("At least 70% of answers are supported", len(sure) / len(healthy), 0.7),
        checks.at_least(
            "Their intervals cover 90% of truths", sure["covered"].sum() / max(len(sure), 1), 0.9
        ),
        checks.at_most("Their median half-width is at most 8%", width, 0.08),
        checks.at_most("No confident answer or recommendation is wrong", wrong, 0),
        checks.at_least(
            "75% of recommendations are within 5% of the best",
            good_picks / healthy["scenario"].nunique(),
            0.75,
        ),
    ]


def _policies_table(rows: list[dict[str, Any]]) -> Table:
    cells = []
    for first in range(0, len(rows), len(ESTIMATORS)):
        by = dict(zip(ESTIMATORS, rows[first : first + len(ESTIMATORS)], strict=True))
        replay, shown = by["replay"], [truth.mean_text(row) for row in by.values()]
        shown[0] += "*" if replay["verdict"] == "extrapolated" else " "
        cells.append(
            [f"{replay['scenario']}: {replay['policy']}", truth.online_text(replay), *shown]
        )
    header = [
        "Scenario and policy",
        "Online",
        *(name.replace("sequence_", "seq ") for name in ESTIMATORS),
    ]
    return Table("Mean latency in seconds", header, cells, ["* Extrapolated. – Cannot be known."])


def _errors_table(frame: pd.DataFrame, quick: bool) -> Table:
    cells = []
    for name in ESTIMATORS:
        asked = frame[frame["healthy"] & (frame["estimator"] == name)]
        given = asked.dropna(subset="mean")
        shares = given["error"].median(), given["error"].quantile(0.9), given["covered"].mean()
        cells.append(
            [
                name,
                f"{len(given)} of {len(asked)}",
                *(number(float(share), ".1%") for share in shares),
            ]
        )
    header = ["Estimator", "Answered", "Median error", "90th percentile", "Truth in interval"]
    return Table(
        "Error of the mean, for policies that were stable", header, cells, [checks.QUICK] * quick
    )


SUITE = LiveSuite(run=run, analyse=analyse, takes_scenarios=True)
