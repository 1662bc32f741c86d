"""Table 3: a bandit that ignores what space costs evicts no better than chance.

The policy that learns reuse for each byte, and every replayed figure, come from one log of random
eviction. The online figures come from other requests.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from matplotlib.axes import Axes

import harvest.redis
from harvest.core.arrays import Floats
from harvest.core.intervals import Interval, mean_interval
from harvest.eviction.policy import catalogue as evictors
from harvest.eviction.policy.format import EvictionFeature, EvictionPolicy
from harvest.eviction.trace.module_log import find_evictions, read_events
from harvest.eviction.trace.readers import read_trace
from harvest.lab import checks
from harvest.lab.eviction.conformance import c_disagreements
from harvest.lab.eviction.deployments import (
    Deployment,
    Memory,
    hit_rates,
    measure,
    measuring,
    memory_of,
    weigh,
)
from harvest.lab.eviction.greedy import train_evictor
from harvest.lab.eviction.policies import replay_spec, replayed_hit_rates
from harvest.lab.eviction.redis_server import LOG_FILE
from harvest.lab.eviction.workloads import ItemClass, Workload
from harvest.lab.records import as_row, in_percent, load_settings, plus_minus, save_settings
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.lab.vectors import Conformance, conformance_checks
from harvest.report import plots
from harvest.report.findings import Check, Findings, Plot, Table

FULL = Workload(
    items=(
        ItemClass(count=1000, size=16_000, popularity=2),
        ItemClass(count=9000, size=4000, popularity=1),
    ),
    fits=0.509,
    warmup=400_000,
    requests=400_000,
    rate=20_000,
    batch=16,
    redis={"lfu-log-factor": 1, "lfu-decay-time": 0},
)
QUICK = FULL.model_copy(update={"warmup": 24_000, "requests": 24_000, "rate": 10_000})
QUICK_EFFORT = 0.1
# Under random eviction, idle time is all that stock Redis keeps of a key's history.
CB_FEATURES: dict[str, list[EvictionFeature]] = {
    "cb": ["log_idle"],
    "cb_frequency": ["log_idle", "log_frequency"],
}
LABELS = {
    "random": "Random",
    "lru": "LRU",
    "lfu": "LFU",
    "cb": "CB policy",
    "cb_frequency": "CB with frequency",
    "freq_size": "Freq/size",
    "learned": "Learned",
}
GIVEN_POLICIES = {"random": evictors.RANDOM_EVICTION, "freq_size": evictors.FREQ_SIZE}
PAPER = {"random": 0.485, "lru": 0.482, "lfu": 0.44, "cb": 0.487, "freq_size": 0.589}


@dataclass(frozen=True, kw_only=True)
class Result:
    """A row of the table. Hit rates are fractions."""

    policy: str
    replay: Interval | None = None
    online: Interval
    paper: float | None
    item_bytes: int
    module_bytes: int


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    """Log random eviction, train on that log, and deploy every policy on other requests."""
    workload = QUICK if options.quick else FULL
    save_settings(folder, workload)
    item_bytes = round(workload.fits * weigh(testbed, folder / "scales", workload.sizes))
    deploy = partial(
        Deployment,
        traffic=workload.traffic(2 * options.seed + 1),
        memory=item_bytes,
        for_items=True,
        paced=False,
        seed=options.seed,
        settings=workload.redis,
    )
    logged = deploy(evictors.RANDOM_EVICTION, traffic=workload.traffic(2 * options.seed), log=True)
    # LRU reads the time, so it must keep to a pace. One other job at a time leaves it room to.
    with measuring(testbed, folder, {"lru": deploy("allkeys-lru", paced=True)}, "Table 3: LRU"):
        measure(testbed, folder, {"log": logged}, "Table 3: logging")
        trained = _train(testbed, folder, options)

    others = {name: deploy(policy) for name, policy in trained.items()}
    others["freq_size"] = deploy(evictors.FREQ_SIZE)
    others["random"] = deploy("allkeys-random")
    others["lfu"] = deploy("allkeys-lfu")
    measure(testbed, folder, others, "Table 3: the other policies")


def _train(testbed: Testbed, folder: Path, options: Options) -> dict[str, EvictionPolicy]:
    """Train the two bandits and the learned policy, and check that C runs them as Python does."""
    log = folder / "log" / LOG_FILE
    evictions = find_evictions(read_events(log))
    bandits = {name: train_evictor(evictions, features) for name, features in CB_FEATURES.items()}
    trained = {name: bandit.policy for name, bandit in bandits.items()}
    memory = memory_of(folder / "log")
    # Here alone the module's metadata is free, so that all policies hold the same bytes.
    training = harvest.redis.train(
        log,
        maxmemory=memory.empty + memory.for_items,
        reserved=memory.empty,
        count_metadata=False,
        effort=QUICK_EFFORT if options.quick else 1.0,
        seed=options.seed,
    )
    trained["learned"] = training.candidate

    disagreements = sum(
        c_disagreements(testbed, folder / "vectors" / name, policy, options.seed)
        for name, policy in (trained | GIVEN_POLICIES).items()
    )
    export_error = max(bandit.export_error for bandit in bandits.values())
    Conformance(disagreements, export_error).save(folder)
    return trained


def analyse(folder: Path, quick: bool) -> Findings:
    """Set each policy's hit rate beside its replay and the paper's figure."""
    workload = load_settings(folder, Workload)
    # Runs of version 0.1 have neither a learned policy nor a replay.
    has_learned = (folder / "learned").is_dir()
    names = [name for name in LABELS if has_learned or name != "learned"]
    replayed = _replay(folder, workload, names) if has_learned else {}
    rates = {name: hit_rates(folder / name) for name in names}
    memories = {name: memory_of(folder / name) for name in names}
    warmup_batches = workload.warmup // workload.batch
    results = {
        name: Result(
            policy=name,
            replay=replayed.get(name),
            online=mean_interval(rates[name][warmup_batches:]),
            paper=PAPER.get(name),
            item_bytes=memories[name].for_items,
            module_bytes=memories[name].module_metadata,
        )
        for name in names
    }

    found = []
    if not quick:
        found += _paper_checks(results)
        if has_learned:
            found += _learning_checks(results)
    found += conformance_checks(folder, "C")
    found += _fairness_checks(list(memories.values()))
    return Findings(
        "Table 3: cache eviction on Redis",
        [as_row(result) for result in results.values()],
        [_table(results, workload, quick)],
        found,
        _plots(list(results.values()), rates, workload),
    )


def _replay(folder: Path, workload: Workload, names: Sequence[str]) -> dict[str, Interval]:
    memory = memory_of(folder / "log")
    evaluation = harvest.redis.evaluate(
        read_trace(folder / "log" / LOG_FILE, rate=workload.rate),
        maxmemory=memory.empty + memory.for_items,
        reserved=memory.empty,
        count_metadata=False,
        policies=[replay_spec(folder / name) for name in names],
        config=workload.redis,
        warmup=workload.warmup / (workload.warmup + workload.requests),
        curve=False,
    )
    return dict(zip(names, replayed_hit_rates(evaluation.results), strict=True))


def _fairness_checks(memories: Sequence[Memory]) -> list[Check]:
    stored = [memory.stored for memory in memories]
    spread = max(stored) / min(stored) - 1
    by_redis = sum(memory.stock_evictions for memory in memories if memory.module_metadata)
    return [
        checks.at_most("Redis never evicted in the module's place (keys)", by_redis, 0),
        checks.at_most("Every cache ended with the same bytes of items (spread)", spread, 0.01),
    ]


def _paper_checks(results: Mapping[str, Result]) -> list[Check]:
    gaps = {name: abs(results[name].online.value - figure) for name, figure in PAPER.items()}
    cb_gap = gaps.pop("cb")
    random = results["random"].online
    return [
        checks.at_most(
            "Random, LRU, LFU and Freq/size are within 1 point of the paper",
            max(gaps.values()),
            0.01,
        ),
        checks.at_most("The CB policy is within 1.5 points of the paper", cb_gap, 0.015),
        checks.at_most(
            "The CB policy is no better than Random, within Random's interval (lead)",
            results["cb"].online.value - random.value,
            random.high - random.value,
        ),
    ]


def _learning_checks(results: Mapping[str, Result]) -> list[Check]:
    learned = results["learned"].online.value
    errors = [
        abs(result.replay.value - result.online.value)
        for result in results.values()
        if result.replay
    ]
    return [
        checks.at_least("The learned policy hits 58.5% or more", learned, 0.585),
        checks.at_least(
            "The learned policy is at most 0.3 points under Freq/size (lead)",
            learned - results["freq_size"].online.value,
            -0.003,
        ),
        checks.at_most(
            "Replay is within 1 point of online in every row (largest error)", max(errors), 0.01
        ),
    ]


def _table(results: Mapping[str, Result], workload: Workload, quick: bool) -> Table:
    note = (
        f"{workload.requests:,} requests a policy, after {workload.warmup:,} of warm-up. "
        "The module's own memory is not counted in maxmemory."
    )
    return Table(
        "Table 3. Hit rate in percent",
        ["Policy", "Replay", "Online", "Paper", "Memory for items", "Module's own memory"],
        [_cells(result) for result in results.values()],
        [note, checks.QUICK if quick else checks.FITTED],
    )


def _cells(result: Result) -> list[str]:
    return [
        LABELS[result.policy],
        plus_minus(result.replay, scale=100, digits=1),
        plus_minus(result.online, scale=100, digits=1),
        f"{result.paper * 100:.1f}" if result.paper else "–",
        f"{result.item_bytes / 1e6:.1f} MB",
        f"{result.module_bytes / 1e6:.1f} MB" if result.module_bytes else "stock Redis",
    ]


def _plots(
    results: Sequence[Result], rates: Mapping[str, Floats], workload: Workload
) -> list[Plot]:
    over_time = partial(
        plots.hit_rates,
        rates={LABELS[name]: series for name, series in rates.items()},
        requests=workload.warmup + workload.requests,
        warmup=workload.warmup,
    )
    return [
        Plot(
            "table3-hit-rates",
            "Only policies that weigh an item's size beat Random.",
            partial(_draw_rates, results=results),
        ),
        Plot(
            "table3-over-time",
            "Hit rate over time. Policies that count accesses drift as the counts grow.",
            over_time,
        ),
    ]


def _draw_rates(axes: Axes, results: Sequence[Result]) -> None:
    series = {}
    if results[0].replay:
        series["Replay"] = [in_percent(result.replay) for result in results]
    series["Online"] = [in_percent(result.online) for result in results]
    paper = [100 * result.paper if result.paper else None for result in results]
    labels = [LABELS[result.policy] for result in results]
    plots.bars(axes, labels, series, "Hit rate (%)", {"Online": paper})


SUITE = LiveSuite(run=run, analyse=analyse)
