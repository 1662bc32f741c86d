"""Table 2: IPS says to send everything to the fast server, and deploying that is a disaster."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from harvest.balancing.estimate.decisions import as_decisions, find_propensities
from harvest.balancing.estimate.study import Study
from harvest.balancing.learn.greedy import train_balancer
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.balancing.policy import catalogue
from harvest.balancing.policy.specs import BALANCERS
from harvest.core.intervals import mean_interval
from harvest.lab import checks
from harvest.lab.balancing.conformance import lua_disagreements
from harvest.lab.balancing.deployments import Deployment, measure
from harvest.lab.balancing.scenario import Scenario, Server
from harvest.lab.balancing.truth import read_deployment
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.lab.vectors import Conformance, conformance_checks
from harvest.report import plots
from harvest.report.findings import Check, Findings, Plot, Table, with_interval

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
TOLERANCE = 0.04

LABELS = {
    "random": "Random",
    "least_loaded": "Least loaded",
    "send_to_1": "Send to 1",
    "cb": "CB policy",
}
PAPER = {
    "random": {"ips": 0.44, "online": 0.44},
    "least_loaded": {"ips": 0.36, "online": 0.38},
    "send_to_1": {"ips": 0.31, "online": 0.70},
    "cb": {"ips": 0.32, "online": 0.35},
}
SPECS = {"random": "random", "least_loaded": "least_conn", "send_to_1": "only:1"}


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    scenario = QUICK if options.quick else FULL
    (folder / "settings.json").write_text(scenario.model_dump_json(indent=2))
    # Training has arrivals of its own. All else shares one set, so that comparisons are paired.
    for_training, for_testing = 2 * options.seed, 2 * options.seed + 1
    logs = {
        "training": Deployment(scenario, "random", for_training),
        "random": Deployment(scenario, "random", for_testing),
        "weights": Deployment(scenario, EXPLORATION, for_testing),
    }
    measure(testbed, folder / "logs", logs, "Table 2: logging")

    training = read_deployment(folder / "logs/training")
    propensity = find_propensities(training, as_decisions(training)).chosen
    assert propensity is not None, "stock random has its weights for probabilities"
    trained = train_balancer(training, propensity)
    trained.policy.save(folder / "cb.json")
    named = {name: build(scenario.equal_weights) for name, build in BALANCERS.items()}
    disagreements = sum(
        lua_disagreements(
            testbed, folder / "vectors" / name, policy, training.servers, options.seed
        )
        for name, policy in (named | {"cb": trained.policy, "weights": EXPLORATION}).items()
    )
    Conformance(disagreements, trained.export_error).save(folder)

    online = {name: Deployment(scenario, spec, for_testing) for name, spec in SPECS.items()}
    online["cb"] = Deployment(scenario, trained.policy, for_testing)
    measure(testbed, folder / "online", online, "Table 2: deploying")


def analyse(folder: Path, quick: bool) -> Findings:
    scenario = Scenario.model_validate_json((folder / "settings.json").read_bytes())
    specs = SPECS | {"cb": str(folder / "cb.json")}
    random_log, weights_log = (
        read_deployment(folder / "logs" / name) for name in ("random", "weights")
    )
    estimates = {
        column: Study(log, warmup=scenario.warmup)
        .evaluate(list(specs.values()), [estimator])
        .estimates
        for column, log, estimator in [
            ("ips", random_log, "ips"),
            ("ips_weights", weights_log, "ips"),
            ("replay", random_log, "replay"),
        ]
    }
    rows, latencies = list[dict[str, Any]](), {}
    for place, name in enumerate(specs):
        live = read_deployment(folder / "online" / name)
        latency = live.decisions["latency"].to_numpy()[live.after(scenario.warmup)]
        latencies[LABELS[name]] = latency
        offline = [
            checks.estimate_cells(column, found[place]) for column, found in estimates.items()
        ]
        rows.append(
            {"policy": name}
            | {key: value for cells in offline for key, value in cells.items()}
            | checks.cells("online", mean_interval(latency))
            | {"online_p99": float(np.quantile(latency, 0.99)), "requests": len(latency)}
            | {f"paper_{column}": figure for column, figure in PAPER[name].items()}
        )

    found = [*conformance_checks(folder, "Lua"), _rebuilding_check(weights_log)]
    return Findings(
        "Table 2: load balancing on Nginx",
        rows,
        [_table(rows, scenario, quick)],
        found if quick else _accuracy_checks(rows) + found,
        [
            Plot(
                "table2-offline-online",
                "Offline against online. Replay sees the queue of Send to 1, and IPS does not.",
                partial(_draw_estimates, rows=rows),
            ),
            Plot(
                "table2-latency",
                "The distribution of latency under each deployed policy.",
                partial(
                    plots.tails,
                    values=latencies,
                    unit="Latency (s)",
                    share="Requests slower than this",
                ),
            ),
        ],
    )


def _rebuilding_check(log: UpstreamLog) -> Check:
    seen = log.decisions["seen"].str.split(",").cast(pl.Array(pl.Int64, len(log.servers)))
    agreement = (seen.to_numpy() == log.connections).all(axis=1).mean()
    return checks.above(
        "Connections rebuilt from the log are those Lua saw (share)", agreement, 0.97
    )


def _accuracy_checks(rows: list[dict[str, Any]]) -> list[Check]:
    offline, online = ({row["policy"]: row[key] for row in rows} for key in ("ips", "online"))
    furthest = max(abs(row[key] - row[f"paper_{key}"]) for row in rows for key in ("ips", "online"))
    runner_up = max(mean for name, mean in online.items() if name != "send_to_1")
    return [
        checks.at_most(
            f"All eight cells are within {TOLERANCE} s of the paper", furthest, TOLERANCE
        ),
        checks.above(
            "IPS rates Send to 1 better than Random (s)",
            offline["random"] - offline["send_to_1"],
            0,
        ),
        checks.above("Online, Send to 1 is the worst (s)", online["send_to_1"] - runner_up, 0),
        checks.above("Online, CB beats Least loaded (s)", online["least_loaded"] - online["cb"], 0),
        checks.at_most(
            "Replay is within 5% of online in every row",
            max(abs((row["replay"] or 0) / row["online"] - 1) for row in rows),
            0.05,
        ),
    ]


def _table(rows: list[dict[str, Any]], scenario: Scenario, quick: bool) -> Table:
    beyond = any(row["replay_verdict"] != "supported" for row in rows)
    return Table(
        "Table 2. Mean request latency in seconds",
        ["Policy", "IPS", "Paper", "IPS, weights", "Replay", "Online", "Paper"],
        [
            [
                LABELS[row["policy"]],
                with_interval(row, "ips"),
                f"{row['paper_ips']:.2f}",
                with_interval(row, "ips_weights"),
                with_interval(row, "replay")
                + (" " if row["replay_verdict"] == "supported" else "*"),
                with_interval(row, "online"),
                f"{row['paper_online']:.2f}",
            ]
            for row in rows
        ],
        [
            f"{rows[0]['requests']:,} requests a policy, on {scenario.replicas} server pairs. "
            "IPS and replay read a log of stock Random that the CB policy was not trained on. "
            "IPS, weights reads a log of weights redrawn at random.",
            *["* Extrapolated: this policy causes loads that the log does not show."] * beyond,
            checks.QUICK if quick else checks.FITTED,
        ],
    )


def _draw_estimates(axes: Axes, rows: list[dict[str, Any]]) -> None:
    columns = {
        "IPS": "ips",
        "IPS, random weights": "ips_weights",
        "Replay": "replay",
        "Online": "online",
    }
    plots.bars(
        axes,
        [LABELS[row["policy"]] for row in rows],
        {label: [checks.interval_in(row, key) for row in rows] for label, key in columns.items()},
        "Mean latency (s)",
        {label: [row.get(f"paper_{key}") for row in rows] for label, key in columns.items()},
    )


SUITE = LiveSuite(run=run, analyse=analyse)
