"""An edge Nginx over cluster Nginxes (the paper's Figure 6), against one Nginx over all servers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harvest.balancing.estimate.study import Study
from harvest.balancing.learn.training import train_balancer
from harvest.core.arrays import Floats
from harvest.core.estimates import Estimate
from harvest.core.intervals import Interval
from harvest.lab import checks
from harvest.lab.balancing.deployments import Deployment, measure
from harvest.lab.balancing.scenario import RequestClass, Scenario, Server
from harvest.lab.balancing.truth import Online, read_deployment
from harvest.lab.records import as_row, plus_minus
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.report import plots
from harvest.report.findings import Check, Findings, Plot, Table
from harvest.report.numbers import number

# A server's work is its cluster's, times its own factor.
CLUSTER_WORK = (0.08, 0.11, 0.15, 0.2)
SERVER_FACTORS = (0.7, 1, 1.2, 1.6)
WORKERS = 3
RATE = 90
LOG_SECONDS = 60
ONLINE_SECONDS = 75
QUICK_SPEED = 5
QUICK_SECONDS = 2
# The folders of the clusters' Nginxes, beside that of their edge, which is "tree".
CLUSTERS = [f"tree-{number}" for number in range(1, len(CLUSTER_WORK) + 1)]


class Design(NamedTuple):
    """A deployment's name in the table, and the logs of random from which it is estimated."""

    label: str
    logs: Sequence[str] = ()


DESIGNS = {
    "tree": Design("Two levels: random"),
    "edge": Design("Two levels: edge learned", ["tree"]),
    "clusters": Design("Two levels: clusters learned", CLUSTERS),
    "both": Design("Two levels: both learned"),
    "tree_least_conn": Design("Two levels: least_conn"),
    "flat": Design("Flat: random"),
    "flat_learned": Design("Flat: learned", ["flat"]),
    "flat_least_conn": Design("Flat: least_conn"),
}


@dataclass(frozen=True)
class Result:
    """A design's latency online, and its estimates if it has any."""

    policy: str
    online: Online
    replay: Interval | None = None
    ips: Interval | None = None
    effective_decisions: float | None = None


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    """Log both designs under random, learn each Nginx's policy from its own log, and deploy."""
    speed = QUICK_SPEED if options.quick else 1
    seed = 100 * options.seed
    random_clusters = ["random"] * len(CLUSTERS)
    logged = _scenario(LOG_SECONDS / speed, speed)
    logs = {
        "tree": Deployment(logged, "random", seed, random_clusters),
        "flat": Deployment(logged, "random", seed),
    }
    measure(testbed, folder / "logs", logs, "Hierarchy: logging")

    learned = {}
    for name in ("tree", "flat", *CLUSTERS):
        learned[name] = train_balancer(read_deployment(folder / "logs" / name)).candidate
        learned[name].save(folder / f"{name}.json")
    learned_clusters = [learned[name] for name in CLUSTERS]

    tested = _scenario(QUICK_SECONDS if options.quick else ONLINE_SECONDS)
    deploy = partial(Deployment, tested, seed=seed + 50)
    deployments = {
        "tree": deploy("random", clusters=random_clusters),
        "edge": deploy(learned["tree"], clusters=random_clusters),
        "clusters": deploy("random", clusters=learned_clusters),
        "both": deploy(learned["tree"], clusters=learned_clusters),
        "tree_least_conn": deploy("least_conn", clusters=["least_conn"] * len(CLUSTERS)),
        "flat": deploy("random"),
        "flat_learned": deploy(learned["flat"]),
        "flat_least_conn": deploy("least_conn"),
    }
    measure(testbed, folder / "online", deployments, "Hierarchy")


def _scenario(seconds: float, speed: float = 1) -> Scenario:
    """At a higher `speed`, the same requests take less time."""
    works = np.outer(CLUSTER_WORK, SERVER_FACTORS).ravel() / speed
    return Scenario(
        servers=tuple(Server(work=work, workers=WORKERS) for work in works),
        requests=(RequestClass(name="items", spread=0.5),),
        rate=RATE * speed,
        seconds=seconds,
    )


def analyse(folder: Path, quick: bool) -> Findings:
    """Compare the designs online, and estimate the learned levels from new logs of random."""
    results = {name: _result(folder, name) for name in DESIGNS}
    learned = len(list(folder.glob("tree-*.json")))
    found = [
        checks.at_least("Each cluster was learned from its own log (count)", learned, len(CLUSTERS))
    ]
    if not quick:
        found += _accuracy_checks(results)
    return Findings(
        "A hierarchy against one flat balancer",
        [as_row(result) for result in results.values()],
        [_table(results, quick)],
        found,
        [_plot(list(results.values()))],
    )


def _result(folder: Path, name: str) -> Result:
    online = Online.read(folder / "online" / name)
    if not DESIGNS[name].logs:
        return Result(name, online)
    requests = []
    replays = []
    reweighted = []
    for level in DESIGNS[name].logs:
        log = read_deployment(folder / "online" / level)
        policy_file = str(folder / f"{level}.json")
        replay, ips, *_ = Study(log).evaluate([policy_file], ["replay", "ips"]).estimates
        requests.append(len(log.decisions))
        replays.append(replay)
        reweighted.append(ips)
    shares = np.array(requests) / sum(requests)
    return Result(
        name,
        online,
        replay=_average(replays, shares),
        ips=_average(reweighted, shares),
        effective_decisions=sum(ips.effective_sample_size or 0 for ips in reweighted),
    )


def _average(estimates: Sequence[Estimate], shares: Floats) -> Interval | None:
    """Average clusters by their traffic, with independent errors, if each has a figure."""
    means = np.array([estimate.mean for estimate in estimates], float)
    lows = np.array([estimate.low for estimate in estimates], float)
    highs = np.array([estimate.high for estimate in estimates], float)
    mean = float(shares @ means)
    half_width = float(np.linalg.norm(shares * (highs - lows) / 2))
    if not np.isfinite(mean + half_width):
        return None
    return Interval(mean, mean - half_width, mean + half_width)


def _accuracy_checks(results: Mapping[str, Result]) -> list[Check]:
    online = {name: result.online.mean.value for name, result in results.items()}
    errors = [
        abs(result.replay.value / online[name] - 1)
        for name, result in results.items()
        if result.replay
    ]
    two_levels = online["both"] / online["tree_least_conn"]
    flat = online["flat_learned"] / online["flat_least_conn"]
    return [
        checks.at_most("Two learned levels beat least_conn at both", two_levels, 1),
        checks.at_most("The flat policy beats flat least_conn", flat, 1),
        checks.at_most("Replay is within 12% at every level", max(errors, default=1), 0.12),
    ]


def _table(results: Mapping[str, Result], quick: bool) -> Table:
    cells = [
        [
            DESIGNS[name].label,
            plus_minus(result.online.mean),
            plus_minus(result.replay),
            plus_minus(result.ips),
            number(result.effective_decisions, ",.0f"),
        ]
        for name, result in results.items()
    ]
    note = (
        f"{len(CLUSTERS)} clusters of {len(SERVER_FACTORS)} servers. Both designs learn from "
        "the same requests, logged under random, and each level sees only its own log. "
        "Estimates are from new logs of random, so nothing is scored on what it was fitted to."
    )
    return Table(
        "Mean latency in seconds",
        ["Design and policy", "Online", "Replay", "IPS", "Effective decisions for IPS"],
        cells,
        [note, *checks.quick_notes(quick)],
    )


def _plot(results: Sequence[Result]) -> Plot:
    series: dict[str, list[Interval | None]] = {
        "Online": [result.online.mean for result in results],
        "Replay": [result.replay for result in results],
        "IPS": [result.ips for result in results],
    }
    labels = [DESIGNS[result.policy].label for result in results]
    draw = partial(plots.bars, names=labels, series=series, unit="Mean latency (s)")
    return Plot("hierarchy", "Each level is estimated from its own log.", draw)


SUITE = LiveSuite(run=run, analyse=analyse)
