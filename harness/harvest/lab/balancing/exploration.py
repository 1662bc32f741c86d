"""Three logs of servers that collapse past a knee. Which of them can see the collapse coming?"""

from functools import partial
from pathlib import Path
from typing import Any

from harvest.balancing.estimate.study import Study
from harvest.balancing.fit.incidents import scheduled
from harvest.balancing.log.faults import read_faults
from harvest.balancing.policy import catalogue
from harvest.lab import checks
from harvest.lab.balancing import truth
from harvest.lab.balancing.deployments import Deployment, measure
from harvest.lab.balancing.scenario import Faults, Scenario, load_scenario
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


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    # With max_fails, a stop would also keep a server out long after it is back.
    scenario = load_scenario("collapse")
    changes = {"nginx": scenario.nginx.model_copy(update={"max_fails": 0})}
    scenario = scenario.model_copy(
        update=changes | {"seconds": QUICK_SECONDS if options.quick else scenario.seconds}
    )
    (folder / "settings.json").write_text(scenario.model_dump_json(indent=2))
    deployments = {
        "random": Deployment(scenario, "random", options.seed),
        "weights": Deployment(scenario, WEIGHTS, options.seed),
        "faults": Deployment(
            scenario.model_copy(update={"faults": FAULTS}), "random", options.seed
        ),
    } | {
        f"online-{n}": Deployment(scenario, spec, options.seed)
        for n, spec in enumerate(scenario.policies)
    }
    measure(testbed, folder / "deployments", deployments, "Exploration")


def analyse(folder: Path, quick: bool) -> Findings:
    scenario = Scenario.model_validate_json((folder / "settings.json").read_bytes())
    rows, loads, logged = list[dict[str, Any]](), {}, {}
    for name, label in LOGS.items():
        place = folder / "deployments" / name
        log = truth.read_deployment(place)
        injected = (
            scheduled(read_faults(place / "faults.csv", log.servers), log)
            if name == "faults"
            else None
        )
        found = Study(log, injected=injected).evaluate(scenario.policies, ESTIMATORS)
        loads[label], logged[name] = log.connections[:, 0], found.facts["logged_mean"]
        for number, spec in enumerate(scenario.policies):
            online = truth.online_cells(folder / "deployments" / f"online-{number}", 0)
            estimates = [estimate for estimate in found.estimates if estimate.policy == spec]
            rows += [
                {"log": name, "logged_mean": logged[name]} | row
                for row in truth.compared(estimates, online)
            ]

    cells = [
        [
            LOGS[by[0]["log"]],
            by[0]["policy"],
            truth.online_text(by[0]),
            by[0]["verdict"],
            *map(truth.mean_text, by),
        ]
        for by in (
            rows[first : first + len(ESTIMATORS)] for first in range(0, len(rows), len(ESTIMATORS))
        )
    ]
    cost = ", ".join(f"{logged[name]:.3f} s under {label.lower()}" for name, label in LOGS.items())
    notes = [f"What exploring cost: mean latency was {cost}.", *[checks.QUICK] * quick]
    header = ["Log", "Policy", "Online", "Replay's verdict", *ESTIMATORS]
    wider = (
        max(loads[LOGS[name]].max() for name in ("weights", "faults")) - loads[LOGS["random"]].max()
    )
    found_checks = [checks.above("Exploration logs higher loads (open connections)", wider, 0)]
    return Findings(
        "Exploration",
        rows,
        [Table("Mean latency in seconds, from each log", header, cells, notes, wordy=(0, 1, 3))],
        found_checks if quick else found_checks + _checks(rows, logged["random"]),
        [
            Plot(
                "exploration",
                f"Loads on server 1 in each log. Its knee is at {scenario.servers[0].knee}.",
                partial(
                    plots.tails,
                    values=loads,
                    unit="Open connections",
                    share="Requests that found more",
                ),
            )
        ],
    )


def _checks(rows: list[dict[str, Any]], usual: float) -> list[Check]:
    replays = [row for row in rows if row["estimator"] == "replay"]
    doomed = {row["log"]: row for row in replays if row["online_overloaded"]}

    def foresees(row: dict[str, Any]) -> bool:
        return bool(row["verdict"] == "overloaded" or (row["mean"] or 0) > COLLAPSE * usual)

    def gets_right(row: dict[str, Any]) -> bool:
        return foresees(row) and (
            row["mean"] is None or abs(row["mean"] / row["online"] - 1) < 0.12
        )

    def holds(name: str, fact: bool) -> Check:
        return Check(name, float(fact), fact)

    if not doomed:
        return [holds("A policy collapses online", False)]
    return [
        holds(
            "The per-request log leaves the collapse extrapolated",
            doomed["random"]["verdict"] == "extrapolated",
        ),
        holds("The log of random weights predicts it", gets_right(doomed["weights"])),
        holds("The log of faults predicts it", gets_right(doomed["faults"])),
        checks.at_most(
            "No stable policy is predicted to collapse",
            sum(foresees(row) for row in replays if not row["online_overloaded"]),
            0,
        ),
    ]


SUITE = LiveSuite(run=run, analyse=analyse)
