"""Table 2: IPS says to send everything to the fast server, and deploying that is a disaster."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from harvest.balancing.estimate.decisions import as_decisions, find_propensities
from harvest.balancing.estimate.study import Study
from harvest.balancing.learn.greedy import train_balancer
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.balancing.policy import catalogue
from harvest.balancing.policy.format import BalancingPolicy
from harvest.balancing.policy.specs import BALANCERS
from harvest.core.arrays import Floats
from harvest.core.estimates import Verdict
from harvest.core.intervals import Interval, mean_interval
from harvest.lab import checks
from harvest.lab.balancing.conformance import lua_disagreements
from harvest.lab.balancing.deployments import Deployment, measure
from harvest.lab.balancing.scenario import Scenario, Server
from harvest.lab.balancing.truth import read_deployment
from harvest.lab.records import SETTINGS, as_row, finite, load_record, plus_minus, save_settings
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.lab.vectors import Conformance, conformance_checks
from harvest.report import plots
from harvest.report.findings import Check, Findings, Plot, Table

# Send to 1 is noisy, and backends only sleep: many pairs at once stand in for one pair for hours.
FULL = Scenario(
    servers=(Server(work=0.22, slope=0.15), Server(work=0.35, slope=0.15)),
    rate=4.6,
    replicas=90,
    warmup=14,
    seconds=84,
)
QUICK = FULL.model_copy(update={"replicas": 30, "warmup": 2, "seconds": 6})
EXPLORATION = catalogue.random_weights(every=20, spread=20)
# How many seconds a figure may be from the paper's.
TOLERANCE = 0.04
CB_FILE = "cb.json"


class PaperRow(NamedTuple):
    """A policy's name in the paper, and its mean latencies there."""

    label: str
    ips: float
    online: float


PAPER = {
    "random": PaperRow("Random", ips=0.44, online=0.44),
    "least_loaded": PaperRow("Least loaded", ips=0.36, online=0.38),
    "send_to_1": PaperRow("Send to 1", ips=0.31, online=0.70),
    "cb": PaperRow("CB policy", ips=0.32, online=0.35),
}
STOCK_SPECS = {"random": "random", "least_loaded": "least_conn", "send_to_1": "only:1"}


@dataclass(frozen=True)
class StoredScenario:
    """What the analysis needs of a run's scenario. Older runs describe their servers otherwise."""

    replicas: int
    warmup: float


@dataclass(frozen=True)
class Offline:
    """A mean latency that was estimated from a log. An unknown figure is None."""

    value: float | None
    low: float | None
    high: float | None
    verdict: Verdict

    @property
    def interval(self) -> Interval | None:
        """The estimate as a bar of a plot, on which an open end has no whisker."""
        if self.value is None:
            return None
        low = self.value if self.low is None else self.low
        return Interval(self.value, low, self.high or self.value)


@dataclass(frozen=True)
class Result:
    """A row of the table. `ips_weights` is IPS on the log of random weights."""

    policy: str
    ips: Offline
    ips_weights: Offline
    replay: Offline
    online: Interval
    online_p99: float
    requests: int
    paper_ips: float
    paper_online: float


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    """Log random balancing, train the contextual bandit, and deploy all four policies."""
    scenario = QUICK if options.quick else FULL
    save_settings(folder, scenario)
    # Training has arrivals of its own. All else shares one set, so that comparisons are paired.
    training_seed = 2 * options.seed
    testing_seed = training_seed + 1
    logs = {
        "training": Deployment(scenario, "random", training_seed),
        "random": Deployment(scenario, "random", testing_seed),
        "weights": Deployment(scenario, EXPLORATION, testing_seed),
    }
    measure(testbed, folder / "logs", logs, "Table 2: logging")

    bandit = _train(testbed, folder, scenario, options.seed)
    online = {name: Deployment(scenario, spec, testing_seed) for name, spec in STOCK_SPECS.items()}
    online["cb"] = Deployment(scenario, bandit, testing_seed)
    measure(testbed, folder / "online", online, "Table 2: deploying")


def _train(testbed: Testbed, folder: Path, scenario: Scenario, seed: int) -> BalancingPolicy:
    """Train the bandit, and check that Lua runs it, and every named policy, as Python does."""
    log = read_deployment(folder / "logs/training")
    propensity = find_propensities(log, as_decisions(log)).chosen
    assert propensity is not None, "stock random has its weights for probabilities"
    trained = train_balancer(log, propensity)
    trained.policy.save(folder / CB_FILE)

    policies = {name: build(scenario.equal_weights) for name, build in BALANCERS.items()}
    policies |= {"cb": trained.policy, "weights": EXPLORATION}
    disagreements = sum(
        lua_disagreements(testbed, folder / "vectors" / name, policy, log.servers, seed)
        for name, policy in policies.items()
    )
    Conformance(disagreements, trained.export_error).save(folder)
    return trained.policy


def analyse(folder: Path, quick: bool) -> Findings:
    """Estimate each policy from the logs, and set that beside its deployment and the paper."""
    scenario = load_record(folder / SETTINGS, StoredScenario)
    specs = STOCK_SPECS | {"cb": str(folder / CB_FILE)}
    random_log = read_deployment(folder / "logs/random")
    weights_log = read_deployment(folder / "logs/weights")
    ips = _estimate(random_log, "ips", specs, scenario.warmup)
    ips_weights = _estimate(weights_log, "ips", specs, scenario.warmup)
    replay = _estimate(random_log, "replay", specs, scenario.warmup)

    results = {}
    latencies = {}
    for name, paper in PAPER.items():
        latency = _online_latency(folder / "online" / name, scenario.warmup)
        latencies[paper.label] = latency
        results[name] = Result(
            policy=name,
            ips=ips[name],
            ips_weights=ips_weights[name],
            replay=replay[name],
            online=mean_interval(latency),
            online_p99=float(np.quantile(latency, 0.99)),
            requests=len(latency),
            paper_ips=paper.ips,
            paper_online=paper.online,
        )

    accuracy = [] if quick else _accuracy_checks(results)
    return Findings(
        "Table 2: load balancing on Nginx",
        [as_row(result) for result in results.values()],
        [_table(results, scenario, quick)],
        [*accuracy, *conformance_checks(folder, "Lua"), _rebuilding_check(weights_log)],
        _plots(list(results.values()), latencies),
    )


def _estimate(
    log: UpstreamLog, estimator: str, specs: Mapping[str, str], warmup: float
) -> dict[str, Offline]:
    estimates = Study(log, warmup=warmup).evaluate(list(specs.values()), [estimator]).estimates
    return {
        name: Offline(finite(found.mean), finite(found.low), finite(found.high), found.verdict)
        for name, found in zip(specs, estimates, strict=False)
    }


def _online_latency(folder: Path, warmup: float) -> Floats:
    log = read_deployment(folder)
    return np.asarray(log.decisions["latency"].to_numpy()[log.after(warmup)])


def _rebuilding_check(log: UpstreamLog) -> Check:
    seen = log.decisions["seen"].str.split(",").cast(pl.Array(pl.Int64, len(log.servers)))
    agreement = (seen.to_numpy() == log.connections).all(axis=1).mean()
    return checks.above(
        "Connections rebuilt from the log are those Lua saw (share)", agreement, 0.97
    )


def _accuracy_checks(results: Mapping[str, Result]) -> list[Check]:
    ips = {name: result.ips.value or 0 for name, result in results.items()}
    replay = {name: result.replay.value or 0 for name, result in results.items()}
    online = {name: result.online.value for name, result in results.items()}
    gaps = [abs(ips[name] - paper.ips) for name, paper in PAPER.items()]
    gaps += [abs(online[name] - paper.online) for name, paper in PAPER.items()]
    second_worst = max(mean for name, mean in online.items() if name != "send_to_1")
    replay_errors = [abs(replay[name] / online[name] - 1) for name in results]
    return [
        checks.at_most(
            f"All eight cells are within {TOLERANCE} s of the paper", max(gaps), TOLERANCE
        ),
        checks.above(
            "IPS rates Send to 1 better than Random (s)", ips["random"] - ips["send_to_1"], 0
        ),
        checks.above("Online, Send to 1 is the worst (s)", online["send_to_1"] - second_worst, 0),
        checks.above("Online, CB beats Least loaded (s)", online["least_loaded"] - online["cb"], 0),
        checks.at_most("Replay is within 5% of online in every row", max(replay_errors), 0.05),
    ]


def _table(results: Mapping[str, Result], scenario: StoredScenario, quick: bool) -> Table:
    notes = [
        f"{results['random'].requests:,} requests a policy, on {scenario.replicas} server pairs. "
        "IPS and replay read a log of stock Random that the CB policy was not trained on. "
        "IPS, weights reads a log of weights redrawn at random."
    ]
    if any(result.replay.verdict != "supported" for result in results.values()):
        notes.append("* Extrapolated: this policy causes loads that the log does not show.")
    notes.append(checks.QUICK if quick else checks.FITTED)
    return Table(
        "Table 2. Mean request latency in seconds",
        ["Policy", "IPS", "Paper", "IPS, weights", "Replay", "Online", "Paper"],
        [_cells(result) for result in results.values()],
        notes,
    )


def _cells(result: Result) -> list[str]:
    mark = " " if result.replay.verdict == "supported" else "*"
    return [
        PAPER[result.policy].label,
        plus_minus(result.ips),
        f"{result.paper_ips:.2f}",
        plus_minus(result.ips_weights),
        plus_minus(result.replay) + mark,
        plus_minus(result.online),
        f"{result.paper_online:.2f}",
    ]


def _plots(results: list[Result], latencies: Mapping[str, Floats]) -> list[Plot]:
    return [
        Plot(
            "table2-offline-online",
            "Offline against online. Replay sees the queue of Send to 1, and IPS does not.",
            partial(_draw_estimates, results=results),
        ),
        Plot(
            "table2-latency",
            "The distribution of latency under each deployed policy.",
            partial(
                plots.tails, values=latencies, unit="Latency (s)", share="Requests slower than this"
            ),
        ),
    ]


def _draw_estimates(axes: Axes, results: list[Result]) -> None:
    series: dict[str, list[Interval | None]] = {
        "IPS": [result.ips.interval for result in results],
        "IPS, random weights": [result.ips_weights.interval for result in results],
        "Replay": [result.replay.interval for result in results],
        "Online": [result.online for result in results],
    }
    paper = {
        "IPS": [result.paper_ips for result in results],
        "Online": [result.paper_online for result in results],
    }
    labels = [PAPER[result.policy].label for result in results]
    plots.bars(axes, labels, series, "Mean latency (s)", paper)


SUITE = LiveSuite(run=run, analyse=analyse)
