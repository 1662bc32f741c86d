"""Figures 1 to 4: how much data it takes to evaluate, and to learn, a wait before a reboot."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from harvest.bandits.planning import plan
from harvest.core.errors import InputError
from harvest.core.intervals import mean_interval
from harvest.core.progress import task
from harvest.lab import checks
from harvest.lab.records import as_row, load_record, save_record
from harvest.lab.suite import OfflineSuite, Options
from harvest.lab.waiting.figures import figures, tables
from harvest.lab.waiting.machines import synthetic_incidents
from harvest.lab.waiting.partial_feedback import Experiment
from harvest.lab.waiting.results import EVALUATION, LEARNING, Errors, Truth, summarise
from harvest.report.findings import Check, Findings
from harvest.tables.units import SECONDS
from harvest.waiting.columns import WaitColumns, read_wait_table
from harvest.waiting.incidents import to_waits

INCIDENTS = 40_000
RUNS = 1000
QUICK_RUNS = 5
# Learning from implied outcomes is slower, and varies less.
IMPLIED_RUNS = 100
TEST_SIZES = (250, 500, 1000, 2000, 3500, 10_000)
TRAINING_SIZES = (100, 300, 1000, 2000, 10_000)
PAPERS_SIZE = 3500
TRUTH_FILE = "truth.json"
RUNS_FILE = "runs.csv.gz"


class Outcome(NamedTuple):
    """A line of the file of runs: an estimate and its interval, or a learned policy's downtime."""

    figure: int
    method: str
    points: int
    value: float
    low: float | None = None
    high: float | None = None


def run(folder: Path, options: Options) -> None:
    """Hide from full feedback what random waits would not have shown, many times over."""
    experiment = _load_experiment(options)
    policy = experiment.bandit_policy(TRAINING_SIZES[-1], [options.seed, 0])
    truth = _find_truth(experiment, policy, synthetic=not options.inputs)
    save_record(folder / TRUTH_FILE, truth, indent=2)

    runs = QUICK_RUNS if options.quick else RUNS
    outcomes: list[Outcome] = []
    with task("Simulating partial feedback") as advance:
        for number in range(runs):
            outcomes += _evaluate(experiment, policy, options.seed, number)
            outcomes += _learn(experiment, options.seed, number)
            advance((number + 1) / runs)
    pd.DataFrame(outcomes).to_csv(folder / RUNS_FILE, index=False)


def _load_experiment(options: Options) -> Experiment:
    if len(options.inputs) > 1:
        raise InputError("machine-health takes one table. Join them, or give one --input.")
    source = options.inputs[0] if options.inputs else synthetic_incidents(INCIDENTS, options.seed)
    table = read_wait_table(source, WaitColumns())
    return Experiment(to_waits(table, WaitColumns()), table.source)


def _find_truth(experiment: Experiment, policy: np.ndarray, synthetic: bool) -> Truth:
    log = experiment.log
    learned = experiment.costs(policy)
    default = log.downtime[experiment.testing]
    fixed = [
        experiment.costs(np.full(len(learned), wait)).mean()
        for wait in range(len(experiment.waits))
    ]
    return Truth(
        synthetic=synthetic,
        incidents=len(log),
        waits=[log.label(wait) for wait in experiment.waits],
        default_wait=log.label(experiment.default),
        unit=log.unit,
        seconds_in_unit=SECONDS[log.unit or "s"],
        default=default.mean(),
        best_wait=log.label(experiment.waits[np.argmin(fixed)]),
        best_fixed=min(fixed),
        learned=learned.mean(),
        least_gain=mean_interval(default - learned).low,
        full_feedback=experiment.costs(experiment.full_feedback_policy()).mean(),
        largest=learned.max(),
    )


def _evaluate(
    experiment: Experiment, policy: np.ndarray, seed: int, number: int
) -> Iterator[Outcome]:
    for size in TEST_SIZES:
        estimates = experiment.estimates(policy, size, [seed, EVALUATION, size, number])
        for method, estimate in estimates.items():
            yield Outcome(EVALUATION, method, size, estimate.value, estimate.low, estimate.high)


def _learn(experiment: Experiment, seed: int, number: int) -> Iterator[Outcome]:
    methods = ["bandit", "implied"] if number < IMPLIED_RUNS else ["bandit"]
    for size in TRAINING_SIZES:
        for method in methods:
            seeds = [seed, LEARNING, size, number]
            policy = experiment.bandit_policy(size, seeds, implied=method == "implied")
            yield Outcome(LEARNING, method, size, experiment.costs(policy).mean())


def analyse(folder: Path, quick: bool) -> Findings:
    """Sum up the runs' errors, and set them beside the paper's."""
    truth = load_record(folder / TRUTH_FILE, Truth)
    groups = pd.read_csv(folder / RUNS_FILE).groupby(["figure", "method", "points"], sort=False)
    results = [summarise(runs, truth) for _, runs in groups]
    results.sort(key=lambda errors: (errors.figure, errors.points))
    gain = checks.above(
        "On test incidents, the learned policy surely beats the default (least gain)",
        truth.least_gain / truth.default,
        0,
    )
    return Findings(
        f"Machine health, on {truth.data_name}",
        [as_row(errors) for errors in results],
        tables(results, truth, checks.quick_notes(quick)),
        [gain] if quick else [gain, *_accuracy_checks(results, truth)],
        figures(results, truth),
    )


def _accuracy_checks(results: Sequence[Errors], truth: Truth) -> list[Check]:
    rows = [as_row(errors) for errors in results if errors.figure == EVALUATION]
    table = pd.DataFrame(rows).set_index("points")
    ips = table[table["method"] == "ips"]
    implied = table[table["method"] == "implied"]
    weighted = table[table["method"].isin(["sayer", "implied"])]

    exponent = np.polyfit(np.log(ips.index), np.log(ips["p95"]), 1)[0]
    epsilon = 1 / len(truth.waits)
    bounds = [plan([1], epsilon=epsilon, decisions=size)["off_policy"].item() for size in ips.index]
    # Equation 1 is for costs from 0 to 1.
    scaled_errors = ips["p95"] * truth.learned / truth.largest
    against_ips = implied[["median", "p95"]] / ips[["median", "p95"]]
    return [
        Check(
            "IPS's error falls as 1/√N: the exponent is −0.5 ± 0.05",
            exponent,
            bool(abs(exponent + 0.5) < 0.05),
        ),
        checks.at_most(
            "It stays under Equation 1 (largest share of it)", max(scaled_errors / bounds), 1
        ),
        checks.at_least(
            f"{PAPERS_SIZE:,} points show that the policy beats the default (share of runs)",
            implied["beats_default"][PAPERS_SIZE],
            0.95,
        ),
        checks.at_most(
            "Implied outcomes at least halve IPS's error at every size (largest ratio)",
            against_ips.to_numpy().max(),
            0.5,
        ),
        checks.at_most(
            "They have no bias (largest, in standard errors; chance allows 3)",
            (weighted["bias"] / weighted["bias_error"]).abs().max(),
            3,
        ),
    ]


SUITE = OfflineSuite(
    run=run, analyse=analyse, input_kind="a table of incidents that were all given the same wait"
)
