"""Learned eviction against stock Redis, at equal total memory.

For each workload a stock server's log is taken, a policy is learned from it, and all policies
then meet other requests. Replay predicts them from the log of one of those runs.
"""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

import harvest.redis
from harvest.core.intervals import Interval, mean_interval
from harvest.eviction.trace.readers import read_trace
from harvest.lab import checks
from harvest.lab.eviction.deployments import Deployment, hit_rates, measure, memory_of
from harvest.lab.eviction.traffic import QUICK_WORKLOADS, WORKLOADS, Traffic, traffic_of
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.report import plots
from harvest.report.findings import Check, Findings, Plot, Table, with_interval

INPUT = "a cache trace, in any format that harvest redis evaluate reads"
STOCK = ("random", "lru", "lfu")
LABELS = {
    "random": "Random",
    "lru": "LRU",
    "lfu": "LFU",
    "learned": "Learned",
    "learned_half": "Learned, half the memory",
}
WARMUP = 0.5
# Sizes vary widely when the deviation of their logarithm is at least this.
WIDE_SPREAD = 1.0
# A user's trace gets room for this share of its bytes, beside what an empty Redis needs twice.
SHARE_THAT_FITS, LEAST_MEMORY, MOST_MEMORY = 0.1, 3 << 20, 512 << 20
SECONDS_OF_TRACE = {False: 120, True: 3}


@dataclass(frozen=True)
class Case:
    for_training: Traffic
    for_testing: Traffic
    maxmemory: int

    @property
    def memories(self) -> dict[str, int]:
        """For each policy to learn."""
        sizes = self.for_training.size
        wide = np.log(sizes[sizes > 0]).std() >= WIDE_SPREAD
        return {"learned": self.maxmemory} | ({"learned_half": self.maxmemory // 2} if wide else {})


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    seed, cases = options.seed, _cases(options)
    (folder / "settings.json").write_text(json.dumps({"workloads": list(cases), "seed": seed}))
    logging = {
        f"{name}/training": Deployment("allkeys-lru", case.for_training, case.maxmemory, log=True)
        for name, case in cases.items()
    }
    measure(testbed, folder, logging, "Eviction: logging")
    for name, case in cases.items():
        logged, tested = folder / name / "training", partial(Deployment, traffic=case.for_testing)
        deployments = {
            stock: tested(f"allkeys-{stock}", memory=case.maxmemory, log=stock == "random")
            for stock in STOCK
        }
        for policy, memory in case.memories.items():
            trained = harvest.redis.train(
                logged / "module.log.gz",
                maxmemory=memory,
                reserved=memory_of(logged)["empty"],
                seed=seed,
            )
            deployments[policy] = tested(trained.candidate, memory=memory, seed=seed)
        measure(testbed, folder / name, deployments, f"Eviction: {name}")


def _cases(options: Options) -> dict[str, Case]:
    if options.inputs:
        traffic = traffic_of(read_trace(options.inputs), SECONDS_OF_TRACE[options.quick])
        middle, total = len(traffic) // 2, sum(traffic.stored_sizes().values())
        memory = min(LEAST_MEMORY + round(SHARE_THAT_FITS * total), MOST_MEMORY)
        return {"trace": Case(traffic[:middle], traffic[middle:], memory)}
    return {
        name: Case(w.traffic(2 * options.seed), w.traffic(2 * options.seed + 1), w.maxmemory)
        for name, w in (QUICK_WORKLOADS if options.quick else WORKLOADS).items()
    }


def analyse(folder: Path, quick: bool) -> Findings:
    settings = json.loads((folder / "settings.json").read_text())
    groups = {name: _rows(folder / name, settings["seed"]) for name in settings["workloads"]}
    rows = [row for group in groups.values() for row in group.values()]
    own = [row for row in rows if row["policy"] not in STOCK]
    backstop = sum(row["stock_evictions"] for row in own)
    share = backstop / max(backstop + sum(row["module_evictions"] for row in own), 1)
    found = [
        checks.at_most("Redis evicted in the module's place (share of evictions)", share, 1e-3)
    ]
    return Findings(
        "Learned eviction against stock Redis",
        rows,
        [_table(rows, quick)],
        found if quick else _accuracy_checks(rows) + found,
        [
            Plot(
                "eviction-leads",
                "Each policy against the best stock one, on real Redis.",
                partial(_draw, groups=groups),
            )
        ],
    )


def _rows(folder: Path, seed: int) -> dict[str, dict[str, Any]]:
    trace, rows = read_trace(folder / "random/module.log.gz"), {}
    online = {name: hit_rates(folder / name) for name in LABELS if (folder / name).is_dir()}
    online = {name: rates[int(WARMUP * len(rates)) :] for name, rates in online.items()}
    best_stock = max((online[name] for name in STOCK), key=np.mean)
    for name, rates in online.items():
        memory = memory_of(folder / name)
        replayed = harvest.redis.evaluate(
            trace,
            maxmemory=memory["maxmemory"],
            reserved=memory["empty"],
            policies=[name if name in STOCK else folder / name / "policy.json"],
            warmup=WARMUP,
            curve=False,
            seed=seed,
        ).results.iloc[0]
        rows[name] = (
            {"workload": folder.name, "policy": name, "maxmemory": memory["maxmemory"]}
            | checks.cells("replay", Interval(*replayed[["hit_rate", "low", "high"]].tolist()))
            | checks.cells("online", mean_interval(rates))
            # All policies met the same requests, so a difference is surer than either figure.
            | checks.cells("lead", mean_interval(rates - best_stock))
            | {"module_bytes": 0 if name in STOCK else memory["module_metadata"]}
            | {key: memory[key] for key in ("stock_evictions", "module_evictions")}
        )
    return rows


def _accuracy_checks(rows: list[dict[str, Any]]) -> list[Check]:
    errors = [abs(row["replay"] - row["online"]) for row in rows]
    bounds = {
        "learned": ("Learned is at most 0.5 points behind the best stock policy", -0.005),
        "learned_half": ("Where sizes vary widely, it matches that in half the memory", 0.0),
    }
    return [
        *(
            checks.at_least(f"{claim} (least lead)", min(leads), bound)
            for policy, (claim, bound) in bounds.items()
            if (leads := [row["lead"] for row in rows if row["policy"] == policy])
        ),
        checks.at_most("Replay is within 1 point of online (largest error)", max(errors), 0.01),
    ]


def _table(rows: list[dict[str, Any]], quick: bool) -> Table:
    note = (
        "Hit rates are of the second half of each run. The lead is over the best stock policy, "
        "with a 95% interval. maxmemory includes the module's metadata."
    )
    return Table(
        "Eviction. Hit rate in percent",
        ["Workload", "Policy", "Replay", "Online", "Lead", "maxmemory", "Metadata"],
        [
            [
                row["workload"] if row["policy"] == STOCK[0] else "",
                LABELS[row["policy"]],
                *(f"{100 * row[key]:.1f}" for key in ("replay", "online")),
                "" if row["policy"] in STOCK else with_interval(row, "lead", scale=100, digits=1),
                f"{row['maxmemory'] / 1e6:.1f} MB",
                f"{row['module_bytes'] / 1e6:.1f} MB" if row["module_bytes"] else "–",
            ]
            for row in rows
        ],
        [note, *([checks.QUICK] if quick else [])],
        wordy=(0, 1),
    )


def _draw(axes: Axes, groups: dict[str, dict[str, dict[str, Any]]]) -> None:
    series = {
        label: [checks.percent(group.get(policy, {}), "lead") for group in groups.values()]
        for policy, label in LABELS.items()
        if any(policy in group for group in groups.values())
    }
    plots.bars(axes, list(groups), series, "Hit rate less the best stock policy's (points)")
    axes.axvline(0, color="black", linewidth=0.8)


SUITE = LiveSuite(run=run, analyse=analyse, input_kind=INPUT)
