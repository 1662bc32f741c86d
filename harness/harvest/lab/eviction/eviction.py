"""Learned eviction against stock Redis, at equal total memory.

For each workload a stock server's log is taken, a policy is learned from it, and all policies
then meet other requests. Replay predicts them from the log of one of those runs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

import harvest.redis
from harvest.core.arrays import Floats
from harvest.core.intervals import Interval, mean_interval
from harvest.eviction.trace.readers import read_trace
from harvest.lab import checks
from harvest.lab.eviction.deployments import Deployment, hit_rates, measure, memory_of
from harvest.lab.eviction.policies import STOCK, replay_spec, replayed_hit_rates
from harvest.lab.eviction.redis_server import LOG_FILE
from harvest.lab.eviction.traffic import Traffic, traffic_of
from harvest.lab.eviction.workloads import QUICK_WORKLOADS, WORKLOADS
from harvest.lab.records import SETTINGS, as_row, in_percent, load_record, plus_minus, save_record
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.report import plots
from harvest.report.findings import Check, Findings, Plot, Table

LABELS = {
    "random": "Random",
    "lru": "LRU",
    "lfu": "LFU",
    "learned": "Learned",
    "learned_half": "Learned, half the memory",
}
# The share of each run that is not measured.
WARMUP = 0.5
# Sizes vary widely when the deviation of their logarithm is at least this.
WIDE_SPREAD = 1.0
# A user's trace gets room for this share of its bytes, beside what an empty Redis needs twice.
SHARE_THAT_FITS = 0.1
LEAST_MEMORY = 3 << 20
MOST_MEMORY = 512 << 20
SECONDS_OF_TRACE = 120
QUICK_SECONDS_OF_TRACE = 3


@dataclass(frozen=True)
class Settings:
    """The names of the workloads that were run, and the run's seed."""

    workloads: list[str]
    seed: int


@dataclass(frozen=True)
class Case:
    """One workload: the requests to learn from, those to be measured on, and the memory."""

    for_training: Traffic
    for_testing: Traffic
    maxmemory: int

    @property
    def memories(self) -> dict[str, int]:
        """The memory of each policy that is to be learned."""
        memories = {"learned": self.maxmemory}
        sizes = self.for_training.size
        if np.log(sizes[sizes > 0]).std() >= WIDE_SPREAD:
            memories["learned_half"] = self.maxmemory // 2
        return memories


@dataclass(frozen=True)
class Result:
    """One policy on one workload. `lead` is its hit rate less the best stock policy's."""

    workload: str
    policy: str
    maxmemory: int
    replay: Interval
    online: Interval
    lead: Interval
    module_bytes: int
    stock_evictions: int
    module_evictions: int


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    """Log every workload under LRU, and then train and deploy for each in turn."""
    cases = _cases(options)
    save_record(folder / SETTINGS, Settings(list(cases), options.seed))
    logs = {
        f"{name}/training": Deployment("allkeys-lru", case.for_training, case.maxmemory, log=True)
        for name, case in cases.items()
    }
    measure(testbed, folder, logs, "Eviction: logging")
    for name, case in cases.items():
        deployments = _deployments(case, folder / name / "training", options.seed)
        measure(testbed, folder / name, deployments, f"Eviction: {name}")


def _cases(options: Options) -> dict[str, Case]:
    if options.inputs:
        seconds = QUICK_SECONDS_OF_TRACE if options.quick else SECONDS_OF_TRACE
        traffic = traffic_of(read_trace(options.inputs), seconds)
        item_bytes = sum(traffic.stored_sizes().values())
        memory = min(LEAST_MEMORY + round(SHARE_THAT_FITS * item_bytes), MOST_MEMORY)
        return {"trace": Case(*traffic.halves(), memory)}
    workloads = QUICK_WORKLOADS if options.quick else WORKLOADS
    seed = 2 * options.seed
    return {
        name: Case(workload.traffic(seed), workload.traffic(seed + 1), workload.maxmemory)
        for name, workload in workloads.items()
    }


def _deployments(case: Case, logged: Path, seed: int) -> dict[str, Deployment]:
    """Train on the deployment in `logged`. Random eviction writes the log that replay will read."""
    deployments = {
        name: Deployment(f"allkeys-{name}", case.for_testing, case.maxmemory, log=name == "random")
        for name in STOCK
    }
    for name, memory in case.memories.items():
        training = harvest.redis.train(
            logged / LOG_FILE, maxmemory=memory, reserved=memory_of(logged).empty, seed=seed
        )
        deployments[name] = Deployment(training.candidate, case.for_testing, memory, seed=seed)
    return deployments


def analyse(folder: Path, quick: bool) -> Findings:
    """Set each policy's hit rate beside its replay, and beside the best stock policy's."""
    settings = load_record(folder / SETTINGS, Settings)
    workloads = {name: _results(folder / name, settings.seed) for name in settings.workloads}
    results = [result for policies in workloads.values() for result in policies.values()]
    accuracy = [] if quick else _accuracy_checks(results)
    plot = Plot(
        "eviction-leads",
        "Each policy against the best stock one, on real Redis.",
        partial(_draw, workloads=workloads),
    )
    return Findings(
        "Learned eviction against stock Redis",
        [as_row(result) for result in results],
        [_table(results, quick)],
        [*accuracy, _module_in_charge(results)],
        [plot],
    )


def _results(folder: Path, seed: int) -> dict[str, Result]:
    trace = read_trace(folder / "random" / LOG_FILE)
    online = {name: _measured_rates(folder / name) for name in LABELS if (folder / name).is_dir()}
    best_stock = max((online[name] for name in STOCK), key=np.mean)
    results = {}
    for name, rates in online.items():
        memory = memory_of(folder / name)
        evaluation = harvest.redis.evaluate(
            trace,
            maxmemory=memory.maxmemory,
            reserved=memory.empty,
            policies=[replay_spec(folder / name)],
            warmup=WARMUP,
            curve=False,
            seed=seed,
        )
        results[name] = Result(
            workload=folder.name,
            policy=name,
            maxmemory=memory.maxmemory,
            replay=replayed_hit_rates(evaluation.results)[0],
            online=mean_interval(rates),
            # All policies met the same requests, so a difference is surer than either figure.
            lead=mean_interval(rates - best_stock),
            module_bytes=0 if name in STOCK else memory.module_metadata,
            stock_evictions=memory.stock_evictions,
            module_evictions=memory.module_evictions,
        )
    return results


def _measured_rates(deployment: Path) -> Floats:
    rates = hit_rates(deployment)
    return rates[int(WARMUP * len(rates)) :]


def _module_in_charge(results: Sequence[Result]) -> Check:
    learned = [result for result in results if result.policy not in STOCK]
    by_redis = sum(result.stock_evictions for result in learned)
    by_module = sum(result.module_evictions for result in learned)
    share = by_redis / max(by_redis + by_module, 1)
    return checks.at_most("Redis evicted in the module's place (share of evictions)", share, 1e-3)


def _accuracy_checks(results: Sequence[Result]) -> list[Check]:
    leads = [result.lead.value for result in results if result.policy == "learned"]
    name = "Learned is at most 0.5 points behind the best stock policy (least lead)"
    found = [checks.at_least(name, min(leads), -0.005)]

    half_leads = [result.lead.value for result in results if result.policy == "learned_half"]
    if half_leads:
        name = "Where sizes vary widely, it matches that in half the memory (least lead)"
        found.append(checks.at_least(name, min(half_leads), 0))

    errors = [abs(result.replay.value - result.online.value) for result in results]
    name = "Replay is within 1 point of online (largest error)"
    return [*found, checks.at_most(name, max(errors), 0.01)]


def _table(results: Sequence[Result], quick: bool) -> Table:
    note = (
        "Hit rates are of the second half of each run. The lead is over the best stock policy, "
        "with a 95% interval. maxmemory includes the module's metadata."
    )
    return Table(
        "Eviction. Hit rate in percent",
        ["Workload", "Policy", "Replay", "Online", "Lead", "maxmemory", "Metadata"],
        [_cells(result) for result in results],
        [note, *checks.quick_notes(quick)],
        wordy=(0, 1),
    )


def _cells(result: Result) -> list[str]:
    return [
        result.workload if result.policy == STOCK[0] else "",
        LABELS[result.policy],
        f"{100 * result.replay.value:.1f}",
        f"{100 * result.online.value:.1f}",
        "" if result.policy in STOCK else plus_minus(result.lead, scale=100, digits=1),
        f"{result.maxmemory / 1e6:.1f} MB",
        f"{result.module_bytes / 1e6:.1f} MB" if result.module_bytes else "–",
    ]


def _draw(axes: Axes, workloads: Mapping[str, Mapping[str, Result]]) -> None:
    series = {}
    for policy, label in LABELS.items():
        results = [policies.get(policy) for policies in workloads.values()]
        if any(results):
            series[label] = [in_percent(result.lead) if result else None for result in results]
    plots.bars(axes, list(workloads), series, "Hit rate less the best stock policy's (points)")
    axes.axvline(0, color="black", linewidth=0.8)


SUITE = LiveSuite(
    run=run,
    analyse=analyse,
    input_kind="a cache trace, in any format that harvest redis evaluate reads",
)
