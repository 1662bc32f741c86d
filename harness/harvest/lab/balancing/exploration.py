"""Three logs of servers that collapse past a knee. Which of them can see the collapse coming?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from harvest.balancing.estimate.study import Study
from harvest.balancing.fit.incidents import scheduled
from harvest.balancing.log.faults import read_faults
from harvest.balancing.policy import catalogue
from harvest.lab import checks
from harvest.lab.balancing.deployments import Deployment, measure
from harvest.lab.balancing.scenario import Faults, Scenario, load_scenario
from harvest.lab.balancing.truth import Comparison, Online, compare, read_deployment
from harvest.lab.records import Row, as_row, load_settings, save_settings
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.report import plots
from harvest.report.findings import Check, Findings, Plot, Table

LOGS = {"random": "Random, per request", "weights": "Random weights", "faults": "Faults"}
ESTIMATORS = ("replay", "ips", "sequence_is", "sequence_dr")
WEIGHTS = catalogue.random_weights(every=80, spread=100)
FAULTS = Faults(every=4, seconds=1.1, kinds=("pause", "stop", "pause", "slow"), factor=2)
QUICK_SECONDS = 16
# Servers shed load at last, so a collapse may show as a mean this many times the logged one.
COLLAPSE = 5
# A figure for the collapse must be this near the truth.
TOLERANCE = 0.12


@dataclass(frozen=True)
class Predictions:
    """What one log shows. `policies` has, for each policy in turn, every estimator's answer.

    `loads` are the connections that each request found open on server 1.
    """

    logged_mean: float
    loads: np.ndarray
    policies: Sequence[Mapping[str, Comparison]]

    @property
    def replays(self) -> list[Comparison]:
        """Replay's answer for each policy."""
        return [estimates["replay"] for estimates in self.policies]


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    """Take the three logs, and deploy the scenario's policies, all on the same requests."""
    scenario = load_scenario("collapse")
    # With max_fails, a stop would also keep a server out long after it is back.
    proxy = scenario.nginx.model_copy(update={"max_fails": 0})
    seconds = QUICK_SECONDS if options.quick else scenario.seconds
    scenario = scenario.model_copy(update={"nginx": proxy, "seconds": seconds})
    save_settings(folder, scenario)

    faulty = scenario.model_copy(update={"faults": FAULTS})
    deployments = {
        "random": Deployment(scenario, "random", options.seed),
        "weights": Deployment(scenario, WEIGHTS, options.seed),
        "faults": Deployment(faulty, "random", options.seed),
    }
    for number, spec in enumerate(scenario.policies):
        deployments[f"online-{number}"] = Deployment(scenario, spec, options.seed)
    measure(testbed, folder / "deployments", deployments, "Exploration")


def analyse(folder: Path, quick: bool) -> Findings:
    """Estimate the policies from each log, and set the estimates beside the deployments."""
    scenario = load_settings(folder, Scenario)
    deployments = folder / "deployments"
    online = {
        spec: Online.read(deployments / f"online-{number}")
        for number, spec in enumerate(scenario.policies)
    }
    logs = {name: _predict(deployments / name, online) for name in LOGS}

    highest = {name: log.loads.max() for name, log in logs.items()}
    wider = max(highest["weights"], highest["faults"]) - highest["random"]
    found = [checks.above("Exploration logs higher loads (open connections)", wider, 0)]
    if not quick:
        found += _accuracy_checks(logs)
    loads = {LOGS[name]: log.loads for name, log in logs.items()}
    plot = Plot(
        "exploration",
        f"Loads on server 1 in each log. Its knee is at {scenario.servers[0].knee}.",
        partial(
            plots.tails, values=loads, unit="Open connections", share="Requests that found more"
        ),
    )
    return Findings("Exploration", _rows(logs), [_table(logs, quick)], found, [plot])


def _predict(folder: Path, online: Mapping[str, Online]) -> Predictions:
    log = read_deployment(folder)
    injected = None
    if folder.name == "faults":
        injected = scheduled(read_faults(folder / "faults.csv", log.servers), log)
    evaluation = Study(log, injected=injected).evaluate(list(online), ESTIMATORS)
    return Predictions(
        logged_mean=evaluation.facts["logged_mean"],
        loads=log.connections[:, 0],
        policies=[compare(evaluation, spec, truth) for spec, truth in online.items()],
    )


def _rows(logs: Mapping[str, Predictions]) -> list[Row]:
    rows = []
    for name, log in logs.items():
        context = {"log": name, "logged_mean": log.logged_mean}
        for estimates in log.policies:
            rows += [context | as_row(estimate) for estimate in estimates.values()]
    return rows


def _accuracy_checks(logs: Mapping[str, Predictions]) -> list[Check]:
    collapsed_mean = COLLAPSE * logs["random"].logged_mean

    def foresees_collapse(replay: Comparison) -> bool:
        return replay.verdict == "overloaded" or (replay.mean or 0) > collapsed_mean

    def predicts(replay: Comparison) -> bool:
        return bool(foresees_collapse(replay) and (replay.error or 0) < TOLERANCE)

    collapse = {}
    false_alarms = 0
    for name, log in logs.items():
        for replay in log.replays:
            if replay.online.overloaded:
                collapse[name] = replay
            elif foresees_collapse(replay):
                false_alarms += 1
    if not collapse:
        return [checks.holds("A policy collapses online", False)]
    return [
        checks.holds(
            "The per-request log leaves the collapse extrapolated",
            collapse["random"].verdict == "extrapolated",
        ),
        checks.holds("The log of random weights predicts it", predicts(collapse["weights"])),
        checks.holds("The log of faults predicts it", predicts(collapse["faults"])),
        checks.at_most("No stable policy is predicted to collapse", false_alarms, 0),
    ]


def _table(logs: Mapping[str, Predictions], quick: bool) -> Table:
    cells = []
    for name, log in logs.items():
        for estimates in log.policies:
            replay = estimates["replay"]
            means = [estimates[estimator].mean_text for estimator in ESTIMATORS]
            cells.append(
                [LOGS[name], replay.policy, replay.online.mean_text, replay.verdict, *means]
            )
    costs = [f"{log.logged_mean:.3f} s under {LOGS[name].lower()}" for name, log in logs.items()]
    return Table(
        "Mean latency in seconds, from each log",
        ["Log", "Policy", "Online", "Replay's verdict", *ESTIMATORS],
        cells,
        [f"What exploring cost: mean latency was {', '.join(costs)}.", *checks.quick_notes(quick)],
        wordy=(0, 1, 3),
    )


SUITE = LiveSuite(run=run, analyse=analyse)
