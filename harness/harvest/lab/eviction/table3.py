"""Table 3: a bandit that ignores what space costs evicts no better than chance.

The policy that learns reuse for each byte, and every replayed figure, come from one log of random
eviction. The online figures come from other requests.
"""

from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

import harvest.redis
from harvest.core.intervals import Interval, mean_interval
from harvest.eviction.policy import catalogue as evictors
from harvest.eviction.policy.format import EvictionFeature, EvictionPolicy
from harvest.eviction.trace.module_log import find_evictions, read_events
from harvest.eviction.trace.readers import read_trace
from harvest.lab import checks
from harvest.lab.eviction.conformance import c_disagreements
from harvest.lab.eviction.deployments import (
    Deployment,
    hit_rates,
    measure,
    measuring,
    memory_of,
    weigh,
)
from harvest.lab.eviction.greedy import train_evictor
from harvest.lab.eviction.traffic import ItemClass, Workload
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.lab.vectors import Conformance, conformance_checks
from harvest.report import plots
from harvest.report.findings import Check, Findings, Plot, Table, with_interval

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
STOCK = ("random", "lru", "lfu")
LOG = "log/module.log.gz"
EFFORT = {False: 1.0, True: 0.1}
GIVEN_FILES = {"random": evictors.RANDOM_EVICTION, "freq_size": evictors.FREQ_SIZE}
PAPER = {"random": 0.485, "lru": 0.482, "lfu": 0.44, "cb": 0.487, "freq_size": 0.589}


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    seed, quick = options.seed, options.quick
    workload = QUICK if quick else FULL
    (folder / "settings.json").write_text(workload.model_dump_json(indent=2))
    for_items = round(workload.fits * weigh(testbed, folder / "scales", workload.sizes))
    tested = partial(
        Deployment,
        traffic=workload.traffic(2 * seed + 1),
        memory=for_items,
        for_items=True,
        paced=False,
        seed=seed,
        settings=workload.redis,
    )
    logged = tested(evictors.RANDOM_EVICTION, traffic=workload.traffic(2 * seed), log=True)
    # LRU reads the time, so it must keep to a pace. One other job at a time leaves it room to.
    with measuring(testbed, folder, {"lru": tested("allkeys-lru", paced=True)}, "Table 3: LRU"):
        measure(testbed, folder, {"log": logged}, "Table 3: logging")
        files = _train(testbed, folder, options) | {"freq_size": evictors.FREQ_SIZE}
    others = {name: tested(policy) for name, policy in files.items()}
    others |= {name: tested(f"allkeys-{name}") for name in ("random", "lfu")}
    measure(testbed, folder, others, "Table 3: the other policies")


def _train(testbed: Testbed, folder: Path, options: Options) -> dict[str, EvictionPolicy]:
    evictions = find_evictions(read_events(folder / LOG))
    bandits = {name: train_evictor(evictions, features) for name, features in CB_FEATURES.items()}
    trained = {name: bandit.policy for name, bandit in bandits.items()}
    trained["learned"] = harvest.redis.train(
        folder / LOG, **_memory(folder), effort=EFFORT[options.quick], seed=options.seed
    ).candidate
    disagreements = sum(
        c_disagreements(testbed, folder / "vectors" / name, policy, options.seed)
        for name, policy in (trained | GIVEN_FILES).items()
    )
    Conformance(disagreements, max(b.export_error for b in bandits.values())).save(folder)
    return trained


def _memory(folder: Path) -> dict[str, Any]:
    """Here alone the module's metadata is free, so that all policies hold the same bytes."""
    memory = memory_of(folder / "log")
    maxmemory = memory["empty"] + memory["for_items"]
    return {"maxmemory": maxmemory, "reserved": memory["empty"], "count_metadata": False}


def _replay(folder: Path, workload: Workload, names: list[str]) -> dict[str, Interval]:
    results = harvest.redis.evaluate(
        read_trace(folder / LOG, rate=workload.rate),
        **_memory(folder),
        policies=[name if name in STOCK else folder / name / "policy.json" for name in names],
        config=workload.redis,
        warmup=workload.warmup / (workload.warmup + workload.requests),
        curve=False,
    ).results
    figures = results[["hit_rate", "low", "high"]].to_numpy().tolist()
    return {name: Interval(*row) for name, row in zip(names, figures, strict=True)}


def analyse(folder: Path, quick: bool) -> Findings:
    workload = Workload.model_validate_json((folder / "settings.json").read_bytes())
    rows, rates, memory = list[dict[str, Any]](), {}, {}
    # Runs of version 0.1 have neither a learned policy nor a replay.
    learned = (folder / "learned").is_dir()
    names = [name for name in LABELS if learned or name != "learned"]
    replayed = _replay(folder, workload, names) if learned else {}
    for name in names:
        label = LABELS[name]
        rates[label], memory[name] = hit_rates(folder / name), memory_of(folder / name)
        rows.append(
            {"policy": name}
            | (checks.cells("replay", replayed[name]) if replayed else {})
            | checks.cells(
                "online", mean_interval(rates[label][workload.warmup // workload.batch :])
            )
            | {"paper": PAPER.get(name), "item_bytes": memory[name]["for_items"]}
            | {"module_bytes": memory[name]["module_metadata"]}
        )

    found = conformance_checks(folder, "C") + _fairness_checks(list(memory.values()))
    total = workload.warmup + workload.requests
    return Findings(
        "Table 3: cache eviction on Redis",
        rows,
        [_table(rows, workload, quick)],
        found
        if quick
        else _accuracy_checks(rows) + (_learning_checks(rows) if learned else []) + found,
        [
            Plot(
                "table3-hit-rates",
                "Only policies that weigh an item's size beat Random.",
                partial(_draw_rates, rows=rows),
            ),
            Plot(
                "table3-over-time",
                "Hit rate over time. Policies that count accesses drift as the counts grow.",
                partial(plots.hit_rates, rates=rates, requests=total, warmup=workload.warmup),
            ),
        ],
    )


def _fairness_checks(memory: list[dict[str, int]]) -> list[Check]:
    stored = [found["stored"] for found in memory]
    backstop = sum(found["stock_evictions"] for found in memory if found["module_metadata"])
    return [
        checks.at_most("Redis never evicted in the module's place (keys)", backstop, 0),
        checks.at_most(
            "Every cache ended with the same bytes of items (spread)",
            max(stored) / min(stored) - 1,
            0.01,
        ),
    ]


def _accuracy_checks(rows: list[dict[str, Any]]) -> list[Check]:
    row = {row["policy"]: row for row in rows}
    off = {name: abs(row[name]["online"] - figure) for name, figure in PAPER.items()}
    cb_off, lead = off.pop("cb"), row["cb"]["online"] - row["random"]["online"]
    return [
        checks.at_most(
            "Random, LRU, LFU and Freq/size are within 1 point of the paper",
            max(off.values()),
            0.01,
        ),
        checks.at_most("The CB policy is within 1.5 points of the paper", cb_off, 0.015),
        checks.at_most(
            "The CB policy is no better than Random, within Random's interval (lead)",
            lead,
            row["random"]["online_high"] - row["random"]["online"],
        ),
    ]


def _learning_checks(rows: list[dict[str, Any]]) -> list[Check]:
    online = {row["policy"]: row["online"] for row in rows}
    return [
        checks.at_least("The learned policy hits 58.5% or more", online["learned"], 0.585),
        checks.at_least(
            "The learned policy is at most 0.3 points under Freq/size (lead)",
            online["learned"] - online["freq_size"],
            -0.003,
        ),
        checks.at_most(
            "Replay is within 1 point of online in every row (largest error)",
            max(abs(row["replay"] - row["online"]) for row in rows),
            0.01,
        ),
    ]


def _table(rows: list[dict[str, Any]], workload: Workload, quick: bool) -> Table:
    return Table(
        "Table 3. Hit rate in percent",
        ["Policy", "Replay", "Online", "Paper", "Memory for items", "Module's own memory"],
        [
            [
                LABELS[row["policy"]],
                *(with_interval(row, key, scale=100, digits=1) for key in ("replay", "online")),
                f"{row['paper'] * 100:.1f}" if row["paper"] else "–",
                f"{row['item_bytes'] / 1e6:.1f} MB",
                f"{row['module_bytes'] / 1e6:.1f} MB" if row["module_bytes"] else "stock Redis",
            ]
            for row in rows
        ],
        [
            f"{workload.requests:,} requests a policy, after {workload.warmup:,} of warm-up. "
            "The module's own memory is not counted in maxmemory.",
            checks.QUICK if quick else checks.FITTED,
        ],
    )


def _draw_rates(axes: Axes, rows: list[dict[str, Any]]) -> None:
    series = {
        label: [checks.percent(row, key) for row in rows]
        for key, label in {"replay": "Replay", "online": "Online"}.items()
        if key in rows[0]
    }
    paper = [row["paper"] and 100 * row["paper"] for row in rows]
    names = [LABELS[row["policy"]] for row in rows]
    plots.bars(axes, names, series, "Hit rate (%)", {"Online": paper})


SUITE = LiveSuite(run=run, analyse=analyse)
