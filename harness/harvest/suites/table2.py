"""Table 2: IPS says to send everything to the fast server, and deploying that is a disaster."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from harvest.estimators.bandit import Trial, ips
from harvest.estimators.intervals import Interval, mean_interval
from harvest.estimators.nginx_decisions import as_decisions, find_propensities
from harvest.learners.greedy import train_balancer
from harvest.logs.nginx import read_access_log
from harvest.logs.upstreams import UpstreamLog, one_upstream
from harvest.policies import catalogue
from harvest.arrays import Floats
from harvest.policies.balancing import probabilities
from harvest.policies.file import BalancingPolicy
from harvest.report import plots
from harvest.report.findings import Check, Findings, Plot, Table, with_interval
from harvest.suites import checks
from harvest.testbed.balancing import Deployment, LinearServer, Scenario, measure
from harvest.testbed.conformance import lua_disagreements
from harvest.testbed.runtime import Testbed
from harvest.testbed.servers import Stock

# Send to 1 is noisy, and backends only sleep: many pairs at once stand in for one pair for hours.
FULL = Scenario(
    servers=(LinearServer(base=0.22, slope=0.15), LinearServer(base=0.35, slope=0.15)),
    rate=4.6,
    replicas=90,
    warmup=14,
    seconds=90,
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
EQUAL = {"1": 1, "2": 1}
NAMED = {
    "random": catalogue.weighted_random(EQUAL),
    "least_loaded": catalogue.least_conn(EQUAL),
    "send_to_1": catalogue.weighted_random({"1": 1}),
}
STOCK = {
    "random": Stock("random"),
    "least_loaded": Stock("least_conn"),
    "send_to_1": Stock(down=(2,)),
}


def run(testbed: Testbed, folder: Path, seed: int, quick: bool) -> None:
    scenario = QUICK if quick else FULL
    (folder / "settings.json").write_text(scenario.model_dump_json(indent=2))
    # Training has arrivals of its own. All else shares one set, so that comparisons are paired.
    for_training, for_testing = 2 * seed, 2 * seed + 1
    logs = {
        "training": Deployment(STOCK["random"], for_training),
        "random": Deployment(STOCK["random"], for_testing),
        "weights": Deployment(EXPLORATION, for_testing),
    }
    measure(testbed, folder / "logs", scenario, logs, "Table 2: logging")

    training = _read(folder / "logs/training")
    trained = train_balancer(training, _propensities(training))
    trained.policy.save(folder / "cb.json")
    disagreements = sum(
        lua_disagreements(testbed, folder / "vectors" / name, policy, training.servers, seed)
        for name, policy in (NAMED | {"cb": trained.policy, "weights": EXPLORATION}).items()
    )
    checks.save_conformance(folder, disagreements, trained.export_error)

    online = {name: Deployment(stock, for_testing) for name, stock in STOCK.items()}
    online["cb"] = Deployment(trained.policy, for_testing)
    measure(testbed, folder / "online", scenario, online, "Table 2: deploying")


def analyse(folder: Path, quick: bool) -> Findings:
    scenario = Scenario.model_validate_json((folder / "settings.json").read_bytes())
    policies = NAMED | {
        "cb": BalancingPolicy.model_validate_json((folder / "cb.json").read_bytes())
    }
    random_log, weights_log = _read(folder / "logs/random"), _read(folder / "logs/weights")
    rows, latencies = list[dict[str, Any]](), {}
    for name, policy in policies.items():
        live = _read(folder / "online" / name)
        latency = live.decisions["latency"].to_numpy()[live.after(scenario.warmup)]
        latencies[LABELS[name]] = latency
        rows.append(
            {"policy": name}
            | checks.cells("ips", _ips(random_log, policy, scenario.warmup))
            | checks.cells("ips_weights", _ips(weights_log, policy, scenario.warmup))
            | checks.cells("online", mean_interval(latency))
            | {"online_p99": float(np.quantile(latency, 0.99)), "requests": len(latency)}
            | {f"paper_{column}": figure for column, figure in PAPER[name].items()}
        )

    found = [*checks.conformance_checks(folder, "Lua"), _rebuilding_check(weights_log)]
    return Findings(
        "Table 2: load balancing on Nginx",
        rows,
        [_table(rows, scenario, quick)],
        found if quick else _accuracy_checks(rows) + found,
        [
            Plot(
                "table2-offline-online",
                "Offline against online. IPS cannot see the queue that Send to 1 builds.",
                partial(_draw_estimates, rows=rows),
            ),
            Plot(
                "table2-latency",
                "The distribution of latency under each deployed policy.",
                partial(plots.latency_tails, latencies=latencies),
            ),
        ],
    )


def _read(folder: Path) -> UpstreamLog:
    log = read_access_log(folder / "access.log.gz", folder / "nginx.conf")
    return one_upstream(log, replicas=True)


def _propensities(log: UpstreamLog) -> Floats:
    chosen = find_propensities(log, as_decisions(log)).chosen
    assert chosen is not None, "both of the suite's logging policies are random"
    return chosen


def _ips(log: UpstreamLog, policy: BalancingPolicy, warmup: float) -> Interval:
    target = probabilities(policy, log.servers, log.connections)
    trial = Trial(log.decisions["server"].to_numpy(), _propensities(log), target)
    return mean_interval(ips(trial, log.decisions["latency"].to_numpy())[log.after(warmup)])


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
    ]


def _table(rows: list[dict[str, Any]], scenario: Scenario, quick: bool) -> Table:
    return Table(
        "Table 2. Mean request latency in seconds",
        ["Policy", "IPS", "Paper", "IPS, random weights", "Online", "Paper"],
        [
            [
                LABELS[row["policy"]],
                with_interval(row, "ips"),
                f"{row['paper_ips']:.2f}",
                with_interval(row, "ips_weights"),
                with_interval(row, "online"),
                f"{row['paper_online']:.2f}",
            ]
            for row in rows
        ],
        [
            f"{rows[0]['requests']:,} requests a policy, on {scenario.replicas} server pairs. "
            "IPS reads a log of stock Random that the CB policy was not trained on, and again "
            "a log of weights redrawn at random.",
            checks.QUICK if quick else checks.FITTED,
        ],
    )


def _draw_estimates(axes: Axes, rows: list[dict[str, Any]]) -> None:
    columns = {"IPS": "ips", "IPS, random weights": "ips_weights", "Online": "online"}
    plots.bars(
        axes,
        [LABELS[row["policy"]] for row in rows],
        {label: [checks.interval_in(row, key) for row in rows] for label, key in columns.items()},
        "Mean latency (s)",
        {label: [row.get(f"paper_{key}") for row in rows] for label, key in columns.items()},
    )
