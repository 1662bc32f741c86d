"""Learns a policy from each scenario's log, and runs it against Nginx's best on new requests."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harvest.balancing.learn.training import FEWEST_DECISIONS, LEARNED, train_balancer
from harvest.core.arrays import Floats
from harvest.core.estimates import tolerable_error_rate
from harvest.core.intervals import Interval, block_means, half_width
from harvest.lab import checks
from harvest.lab.balancing import overhead, rounds, truth
from harvest.lab.balancing.deployments import Deployment
from harvest.lab.balancing.scenario import Scenario, shipped_scenarios
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.report import plots
from harvest.report.findings import Check, Findings, Plot, Table, with_interval

RIVALS = ("round_robin", "least_conn", "random_two", "least_time", "peak_ewma")
POLICIES = (*RIVALS, LEARNED)
# A third of the log is held out, so it is longer than a scenario's usual run.
LOG_LENGTH = 2
QUICK_SECONDS = 4


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    scenarios = rounds.choose_scenarios(folder, options, QUICK_SECONDS)
    seeds = {name: 1000 * options.seed + index for index, name in enumerate(scenarios)}
    logging = [
        {name: Deployment(_for_logging(scenario), scenario.logging, seeds[name] + 500)}
        for name, scenario in scenarios.items()
    ]
    rounds.measure_in_rounds(testbed, folder, "logs", logging, "Balancing: logging")

    contests, learned = [], {}
    for name, scenario in scenarios.items():
        trained = train_balancer(
            truth.read_deployment(rounds.find_deployment(folder, "logs", name))
        )
        (folder / f"{name}-training.json").write_text(json.dumps(trained.summary(), indent=2))
        learned[name] = trained.candidate
        contests.append(
            {f"{name}-{rival}": Deployment(scenario, rival, seeds[name]) for rival in RIVALS}
            | {f"{name}-{LEARNED}": Deployment(scenario, trained.candidate, seeds[name])}
        )
    rounds.measure_in_rounds(testbed, folder, "round", contests, "Balancing")

    largest = max(learned, key=lambda name: len(learned[name].text()))
    overhead.run(testbed, folder / "overhead", scenarios[largest], learned[largest], options.quick)


def _for_logging(scenario: Scenario) -> Scenario:
    enough = 1.2 * FEWEST_DECISIONS / (scenario.rate * scenario.replicas)
    return scenario.model_copy(update={"seconds": max(LOG_LENGTH * scenario.seconds, enough)})


def analyse(folder: Path, quick: bool) -> Findings:
    scenarios, rows = rounds.stored_scenarios(folder), list[dict[str, Any]]()
    for name, scenario in scenarios.items():
        places = {p: rounds.find_deployment(folder, "round", f"{name}-{p}") for p in POLICIES}
        latency = {
            policy: truth.requests_of(place, scenario.warmup)["latency"].to_numpy()
            for policy, place in places.items()
        }
        training = json.loads((folder / f"{name}-training.json").read_text())
        trained = training.get("candidate") or training["recommended"] or "least_conn"
        rows += [
            {"scenario": name, "policy": policy, "trained": trained if policy == LEARNED else None}
            | truth.online_cells(place, scenario.warmup)
            | checks.cells("ratio", _ratio(latency[policy], latency["least_conn"]))
            for policy, place in places.items()
        ]
    by = {policy: [row for row in rows if row["policy"] == policy] for policy in POLICIES}
    overall = {policy: _geometric_mean(own) for policy, own in by.items()}
    cost_table, cost_checks = overhead.analyse(folder / "overhead", quick)
    series = {
        policy: [checks.interval_in(row, "ratio") for row in by[policy]] for policy in POLICIES[2:]
    }
    return Findings(
        "Learned balancing against Nginx's best",
        rows,
        [*_tables(by, overall, quick), cost_table],
        [
            *([] if quick else _checks(pd.DataFrame(rows), scenarios, overall[LEARNED])),
            *cost_checks,
        ],
        [
            Plot(
                "balancing",
                "Mean latency on the same requests, as a share of least_conn's.",
                partial(
                    plots.bars, names=list(scenarios), series=series, unit="Against least_conn"
                ),
            )
        ],
    )


def _ratio(latency: Floats, reference: Floats) -> Interval:
    """Both met the same requests, so their stretches are compared in pairs."""
    ratio = float(latency.mean() / reference.mean())
    half = half_width(block_means(latency) - ratio * block_means(reference)) / reference.mean()
    return Interval(ratio, float(ratio - half), float(ratio + half))


def _geometric_mean(rows: list[dict[str, Any]]) -> Interval:
    ratio, high = np.array([(row["ratio"], row["ratio_high"]) for row in rows]).T
    centre, half = np.log(ratio).mean(), np.linalg.norm(np.log(high / ratio)) / len(rows)
    return Interval(*np.exp([centre, centre - half, centre + half]).tolist())


def _checks(frame: pd.DataFrame, scenarios: dict[str, Scenario], overall: Interval) -> list[Check]:
    measures = ["online", "online_p99", "online_error_rate"]
    learned = frame[frame["policy"] == LEARNED].set_index("scenario")[measures]
    best = frame[frame["policy"] != LEARNED].groupby("scenario")[measures].min()
    usual = frame[frame["policy"] == "least_conn"].set_index("scenario")["online_error_rate"]
    against, surplus = (
        learned / best,
        learned["online_error_rate"] - usual.map(tolerable_error_rate),
    )
    found = [
        checks.at_most(
            "Nowhere over 3% above the best rival (ratio)", against["online"].max(), 1.03
        ),
        checks.at_most("No gain is bought with errors (scenarios)", (surplus > 0).sum(), 0),
    ]
    if list(scenarios) != shipped_scenarios():
        return found
    suited = against.loc[
        [n for n, s in scenarios.items() if any(x.affinity for x in s.servers)]
    ].max()
    return [
        checks.at_most("Where requests suit servers, half the best mean", suited["online"], 0.5),
        checks.at_most("And half the best p99", suited["online_p99"], 0.5),
        checks.at_most("The geometric mean is 20% below least_conn's (ratio)", overall.value, 0.8),
        *found,
    ]


def _tables(
    by: dict[str, list[dict[str, Any]]], overall: dict[str, Interval], quick: bool
) -> list[Table]:
    def grid(key: str, digits: int) -> list[list[str]]:
        return [
            [row[0]["scenario"], *(with_interval(cell, key, 1000, digits) for cell in row)]
            for row in zip(*by.values(), strict=True)
        ]

    ratios = [with_interval(checks.cells("x", interval), "x") for interval in overall.values()]
    notes = [
        f"{row['scenario']}: training kept the stock setting {row['trained']}."
        for row in by[LEARNED]
        if row["trained"] != LEARNED
    ]
    errors = [
        [row[0]["scenario"], *(f"{cell['online_error_rate']:.2%}" for cell in row)]
        for row in zip(*by.values(), strict=True)
        if any(cell["online_error_rate"] for cell in row)
    ]
    header, means = ["Scenario", *by], [*grid("online", 0), ["Against least_conn", *ratios]]
    return [
        Table("Mean latency in milliseconds", header, means, notes + [checks.QUICK] * quick),
        Table("p99 in milliseconds", header, grid("online_p99", 0)),
        Table("Failed requests", header, errors, [] if errors else ["None."]),
    ]


SUITE = LiveSuite(run=run, analyse=analyse, takes_scenarios=True)
