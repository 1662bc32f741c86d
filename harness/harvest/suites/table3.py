"""Table 3: a bandit that ignores what space costs evicts no better than chance."""

from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from harvest.intervals import Interval, mean_interval
from harvest.learners.greedy import train_evictor
from harvest.logs.module import find_evictions, read_events
from harvest.policies import evictors
from harvest.policies.formats.eviction import EvictionFeature, EvictionPolicy
from harvest.report import plots
from harvest.report.findings import Check, Findings, Plot, Table, with_interval
from harvest.suites import checks
from harvest.suites.registry import Options
from harvest.testbed.cache_traffic import ItemClass, Workload
from harvest.testbed.caching import Deployment, hit_rates, measure, measuring, memory_of, weigh
from harvest.testbed.conformance import c_disagreements
from harvest.testbed.runtime import Testbed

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
}
LOG = "log/module.log.gz"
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
    given = {name: tested(f"allkeys-{name}") for name in ("random", "lfu")}
    given["freq_size"] = tested(evictors.FREQ_SIZE)

    # LRU reads the time, so it must keep to a pace. The rest is done meanwhile.
    with measuring(testbed, folder, {"lru": tested("allkeys-lru", paced=True)}, "Table 3: LRU"):
        measure(testbed, folder, {"log": logged}, "Table 3: logging")
        with measuring(testbed, folder, given, "Table 3: the given policies"):
            trained = _train(testbed, folder, seed)
    second = {name: tested(policy) for name, policy in trained.items()}
    measure(testbed, folder, second, "Table 3: the trained policies")


def _train(testbed: Testbed, folder: Path, seed: int) -> dict[str, EvictionPolicy]:
    evictions = find_evictions(read_events(folder / LOG))
    bandits = {name: train_evictor(evictions, features) for name, features in CB_FEATURES.items()}
    trained = {name: bandit.policy for name, bandit in bandits.items()}
    disagreements = sum(
        c_disagreements(testbed, folder / "vectors" / name, policy, seed)
        for name, policy in (trained | GIVEN_FILES).items()
    )
    checks.save_conformance(folder, disagreements, max(b.export_error for b in bandits.values()))
    return trained


def analyse(folder: Path, quick: bool) -> Findings:
    workload = Workload.model_validate_json((folder / "settings.json").read_bytes())
    rows, rates, memory = list[dict[str, Any]](), {}, {}
    for name, label in LABELS.items():
        rates[label], memory[name] = hit_rates(folder / name), memory_of(folder / name)
        rows.append(
            {"policy": name}
            | checks.cells(
                "online", mean_interval(rates[label][workload.warmup // workload.batch :])
            )
            | {"paper": PAPER.get(name), "item_bytes": memory[name]["for_items"]}
            | {"module_bytes": memory[name]["module_metadata"]}
        )

    found = checks.conformance_checks(folder, "C") + _fairness_checks(list(memory.values()))
    total = workload.warmup + workload.requests
    return Findings(
        "Table 3: cache eviction on Redis",
        rows,
        [_table(rows, workload, quick)],
        found if quick else _accuracy_checks(rows) + found,
        [
            Plot(
                "table3-hit-rates",
                "Only the policy that weighs an item's size beats Random.",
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


def _table(rows: list[dict[str, Any]], workload: Workload, quick: bool) -> Table:
    return Table(
        "Table 3. Hit rate in percent",
        ["Policy", "Online", "Paper", "Memory for items", "Module's own memory"],
        [
            [
                LABELS[row["policy"]],
                with_interval(row, "online", scale=100, digits=1),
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
    percent = [
        Interval(*(100 * row[f"online{end}"] for end in ("", "_low", "_high"))) for row in rows
    ]
    paper = [row["paper"] and 100 * row["paper"] for row in rows]
    names = [LABELS[row["policy"]] for row in rows]
    plots.bars(axes, names, {"Online": percent}, "Hit rate (%)", {"Online": paper})
