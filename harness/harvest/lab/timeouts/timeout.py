"""Time-outs and retries, predicted from a log of backends that sometimes hang, and then run."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from harvest.balancing.log.upstreams import UpstreamLog
from harvest.core.errors import InputError
from harvest.lab import checks
from harvest.lab.balancing.deployments import Deployment, measure
from harvest.lab.balancing.scenario import Hangs, RequestClass, Scenario, Server
from harvest.lab.balancing.servers import Tuning
from harvest.lab.balancing.truth import online_cells, read_deployment
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.report import plots
from harvest.report.findings import Check, Findings, Plot, Table
from harvest.report.numbers import number
from harvest.timeouts.api import CURRENT, PROPOSED, SAME_MAX_FAILS, timeout
from harvest.timeouts.report import classes_table, edits_text

HANGING = Scenario(
    about="One attempt in 33 hangs for about 3 s, and keeps its worker. Nginx has its defaults.",
    servers=(Server(work=0.03, workers=20, hangs=Hangs(chance=0.03, seconds=3, spread=0.4)),) * 4,
    requests=(
        RequestClass(name="items", share=60, spread=0.5),
        RequestClass(name="search", share=28, size=3, spread=0.5),
        RequestClass(name="reports", share=2, size=20, spread=0.3),
        RequestClass(name="orders", method="POST", share=10, size=2, spread=0.5),
    ),
    rate=300,
    warmup=5,
    seconds=100,
    logging="round_robin",
)
QUICK = Scenario(
    servers=(Server(work=0.02, hangs=Hangs(chance=0.05, seconds=0.9)),) * 3,
    requests=(RequestClass(name="items", share=9), RequestClass(name="orders", method="POST")),
    rate=250,
    seconds=3,
)
FOLDERS = {CURRENT: "current", PROPOSED: "proposed", SAME_MAX_FAILS: "same-max-fails"}
TOLERANCE = 0.1


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    scenario, *others = options.scenarios.values() or [QUICK if options.quick else HANGING]
    if others or scenario.replicas > 1:
        raise InputError("The timeout suite takes one scenario, with one replica.")
    if options.quick:
        scenario = scenario.model_copy(update={"warmup": 0, "seconds": QUICK.seconds})
    (folder / "settings.json").write_text(scenario.model_dump_json(indent=2))
    logging = Deployment(scenario, scenario.logging, 2 * options.seed)
    measure(testbed, folder / "logs", {"log": logging}, "Time-outs: logging")

    log = folder / "logs/log"
    found = timeout(log / "access.log.gz", conf=log / "nginx.conf", warmup=scenario.warmup)
    (folder / "prediction.json").write_text(json.dumps(found.summary(), indent=2))
    # The live runs get the text that a user is given, and arrivals and hangs of their own.
    text = {edit.place.split()[0]: edit.text for edit in found.edits}
    proposed = Tuning(tuple(text.get("upstream", "").split()), text.get("location", ""))
    tunings = {CURRENT: Tuning(), PROPOSED: proposed, SAME_MAX_FAILS: Tuning((), proposed.location)}
    online = {
        FOLDERS[row.policy]: replace(logging, seed=logging.seed + 1, tuning=tunings[row.policy])
        for row in found.estimates
    }
    measure(testbed, folder / "online", online, "Time-outs: deploying")


def analyse(folder: Path, quick: bool) -> Findings:
    scenario = Scenario.model_validate_json((folder / "settings.json").read_bytes())
    found = json.loads((folder / "prediction.json").read_text())
    rows, latencies, resent = list[dict[str, Any]](), {}, 0
    for row in found["results"]:
        place = folder / "online" / FOLDERS[row["policy"]]
        live = read_deployment(place)
        requests = _requests(live)
        counted = requests.filter(
            pl.col("arrival") >= pl.col("arrival").min() + 1000 * scenario.warmup
        )
        resent += int(
            requests.filter(pl.col("class").cast(pl.String).str.starts_with("POST"))[
                "retries"
            ].sum()
        )
        label = f"{row['policy'].capitalize()}\n({counted['failed'].to_numpy().mean():.0%} fail)"
        latencies[label] = counted["latency"].to_numpy()
        extra = {"online_extra_load": counted["retries"].mean(), "requests": len(counted)}
        rows.append(row | online_cells(place, scenario.warmup) | extra)

    machinery = [checks.at_most("No POST was sent twice (retries)", resent, 0)]
    config = Table("The config that was run", [], [], [edits_text(found).strip() or "No change."])
    tails = partial(
        plots.tails, values=latencies, unit="Latency (s)", share="Requests slower than this"
    )
    return Findings(
        "Time-outs and retries on Nginx",
        rows,
        [_table(rows, scenario, quick), classes_table(found["classes"]), config],
        machinery if quick else _accuracy_checks(rows, found["recommended"]) + machinery,
        [Plot("timeout-latency", "Live latency under each setting, failures included.", tails)],
    )


def _requests(log: UpstreamLog) -> pl.DataFrame:
    retries = log.attempts.group_by("request").agg(retries=pl.len() - 1)
    requests = pl.concat([log.decisions, log.refused], how="diagonal_relaxed")
    return requests.join(retries, on="request", how="left").with_columns(
        pl.col("retries").fill_null(0)
    )


def _accuracy_checks(rows: list[dict[str, Any]], recommended: str | None) -> list[Check]:
    by_name = {row["policy"]: row for row in rows}
    now, best = by_name[CURRENT], by_name[recommended or CURRENT]
    misses = [
        checks.at_most(
            f"The {row['policy']} setting's {name} is predicted within 10%",
            abs((row[name] or 0) / row[live] - 1),
            TOLERANCE,
        )
        for row in rows
        if row["policy"] != SAME_MAX_FAILS
        for name, live in (("mean", "online"), ("p99", "online_p99"))
    ]
    return [
        *misses,
        checks.at_most(
            "The recommended setting at least halves p99 (ratio)",
            best["online_p99"] / now["online_p99"],
            0.5,
        ),
        checks.at_most(
            "It does not do so by failing (rise in the error rate)",
            best["online_error_rate"] - now["online_error_rate"],
            0.002,
        ),
        checks.at_most(
            "Every error rate is predicted within 5 points",
            np.max([abs((row["error_rate"] or 0) - row["online_error_rate"]) for row in rows]),
            0.05,
        ),
    ]


def _table(rows: list[dict[str, Any]], scenario: Scenario, quick: bool) -> Table:
    columns = [
        ("mean", "online", ".3f"),
        ("p99", "online_p99", ".3f"),
        ("error_rate", "online_error_rate", ".2%"),
        ("extra_load", "online_extra_load", ".2%"),
    ]
    return Table(
        "Predicted from a log, and then measured live. Times are seconds",
        ["Setting", "Mean", "Live", "p99", "Live", "Errors", "Live", "Retries", "Live"],
        [
            [row["policy"], *(number(row[key], style) for *keys, style in columns for key in keys)]
            for row in rows
        ],
        [
            f"{scenario.about} {rows[0]['requests']:,} requests a setting.".strip(),
            *[checks.QUICK] * quick,
        ],
    )


SUITE = LiveSuite(run=run, analyse=analyse, takes_scenarios=True)
