"""An edge Nginx over cluster Nginxes (the paper's Figure 6), against one Nginx over all servers."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from harvest.balancing.estimate.study import Study
from harvest.balancing.learn.training import train_balancer
from harvest.balancing.policy.format import BalancingPolicy
from harvest.core.intervals import Interval
from harvest.lab import checks
from harvest.lab.balancing import truth
from harvest.lab.balancing.deployments import Deployment, measure
from harvest.lab.balancing.scenario import RequestClass, Scenario, Server
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.report import plots
from harvest.report.findings import Findings, Plot, Table, with_interval
from harvest.report.numbers import number

CLUSTER_WORK, SERVER_FACTORS, WORKERS = (0.08, 0.11, 0.15, 0.2), (0.7, 1, 1.2, 1.6), 3
RATE, LOG_SECONDS, ONLINE_SECONDS = 90, 60, 75
QUICK_SPEED, QUICK_SECONDS = 5, 2
CLUSTERS = [f"tree-{number}" for number in range(1, len(CLUSTER_WORK) + 1)]
# Each deployment, and the logs from which it is estimated.
POLICIES: dict[str, tuple[str, Sequence[str]]] = {
    "tree": ("Two levels: random", ()),
    "edge": ("Two levels: edge learned", ["tree"]),
    "clusters": ("Two levels: clusters learned", CLUSTERS),
    "both": ("Two levels: both learned", ()),
    "tree_least_conn": ("Two levels: least_conn", ()),
    "flat": ("Flat: random", ()),
    "flat_learned": ("Flat: learned", ["flat"]),
    "flat_least_conn": ("Flat: least_conn", ()),
}


def _scenario(seconds: float, speed: float = 1) -> Scenario:
    works = np.outer(CLUSTER_WORK, SERVER_FACTORS).ravel() / speed
    return Scenario(
        servers=tuple(Server(work=work, workers=WORKERS) for work in works),
        requests=(RequestClass(name="items", spread=0.5),),
        rate=RATE * speed,
        seconds=seconds,
    )


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    speed, seed = QUICK_SPEED if options.quick else 1, 100 * options.seed
    scenario, random = _scenario(LOG_SECONDS / speed, speed), ["random"] * len(CLUSTERS)
    logging = {
        "tree": Deployment(scenario, "random", seed, random),
        "flat": Deployment(scenario, "random", seed),
    }
    measure(testbed, folder / "logs", logging, "Hierarchy: logging")
    learned: dict[str, BalancingPolicy] = {}
    for name in ("tree", "flat", *CLUSTERS):
        learned[name] = train_balancer(truth.read_deployment(folder / "logs" / name)).candidate
        learned[name].save(folder / f"{name}.json")

    scenario = _scenario(QUICK_SECONDS if options.quick else ONLINE_SECONDS)
    deploy, clusters = partial(Deployment, scenario, seed=seed + 50), [learned[n] for n in CLUSTERS]
    deployments = {
        "tree": deploy("random", clusters=random),
        "edge": deploy(learned["tree"], clusters=random),
        "clusters": deploy("random", clusters=clusters),
        "both": deploy(learned["tree"], clusters=clusters),
        "tree_least_conn": deploy("least_conn", clusters=["least_conn"] * len(CLUSTERS)),
        "flat": deploy("random"),
        "flat_learned": deploy(learned["flat"]),
        "flat_least_conn": deploy("least_conn"),
    }
    measure(testbed, folder / "online", deployments, "Hierarchy")


def analyse(folder: Path, quick: bool) -> Findings:
    rows: dict[str, dict[str, Any]] = {
        name: {"policy": name}
        | truth.online_cells(folder / "online" / name)
        | _estimates(folder, logs)
        for name, (_, logs) in POLICIES.items()
    }
    online = {name: row["online"] for name, row in rows.items()}
    found = [
        checks.at_least(
            "Each cluster was learned from its own log (count)",
            len(list(folder.glob("tree-*.json"))),
            len(CLUSTERS),
        )
    ]
    if not quick:
        errors = [
            abs(row["replay"] / row["online"] - 1) for row in rows.values() if row.get("replay")
        ]
        found += [
            checks.at_most(
                "Two learned levels beat least_conn at both",
                online["both"] / online["tree_least_conn"],
                1,
            ),
            checks.at_most(
                "The flat policy beats flat least_conn",
                online["flat_learned"] / online["flat_least_conn"],
                1,
            ),
            checks.at_most("Replay is within 12% at every level", max(errors, default=1), 0.12),
        ]
    cells = [
        [
            POLICIES[name][0],
            *(with_interval(row, key) for key in ("online", "replay", "ips")),
            number(row.get("effective_decisions"), ",.0f"),
        ]
        for name, row in rows.items()
    ]
    notes = [
        f"{len(CLUSTERS)} clusters of {len(SERVER_FACTORS)} servers. Both designs learn from "
        "the same requests, logged under random, and each level sees only its own log. "
        "Estimates are from new logs of random, so nothing is scored on what it was fitted to.",
        *[checks.QUICK] * quick,
    ]
    header = ["Design and policy", "Online", "Replay", "IPS", "Effective decisions for IPS"]
    series = {
        label: [checks.interval_in(row, key) for row in rows.values()]
        for key, label in {"online": "Online", "replay": "Replay", "ips": "IPS"}.items()
    }
    names = [label for label, _ in POLICIES.values()]
    draw = partial(plots.bars, names=names, series=series, unit="Mean latency (s)")
    return Findings(
        "A hierarchy against one flat balancer",
        list(rows.values()),
        [Table("Mean latency in seconds", header, cells, notes)],
        found,
        [Plot("hierarchy", "Each level is estimated from its own log.", draw)],
    )


def _estimates(folder: Path, logs: Sequence[str]) -> dict[str, Any]:
    """Several clusters are averaged by their traffic, with independent errors."""
    studies = {name: Study(truth.read_deployment(folder / "online" / name)) for name in logs}
    found = [
        study.evaluate([str(folder / f"{name}.json")], ["replay", "ips"]).estimates
        for name, study in studies.items()
    ]
    shares = np.array([len(study.log.decisions) for study in studies.values()], float)
    shares /= shares.sum() or 1
    cells: dict[str, Any] = {}
    for estimates in zip(*found, strict=True):
        mean, low, high = np.array([(e.mean, e.low, e.high) for e in estimates], float).T
        centre, half = float(shares @ mean), float(np.linalg.norm(shares * (high - low) / 2))
        if np.isfinite(centre + half):
            cells |= checks.cells(
                estimates[0].estimator, Interval(centre, centre - half, centre + half)
            )
        if estimates[0].estimator == "ips":
            cells["effective_decisions"] = sum(e.effective_sample_size or 0 for e in estimates)
    return cells


SUITE = LiveSuite(run=run, analyse=analyse)
