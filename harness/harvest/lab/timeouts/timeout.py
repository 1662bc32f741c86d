"""Time-outs and retries, predicted from a log of backends that sometimes hang, and then run."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl
from pydantic import BaseModel

from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.lab import checks
from harvest.lab.balancing.deployments import Deployment, measure
from harvest.lab.balancing.scenario import Hangs, RequestClass, Scenario, Server
from harvest.lab.balancing.servers import Tuning
from harvest.lab.balancing.truth import Online, read_deployment
from harvest.lab.records import Row, columns, load_settings, save_record, save_settings
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.report import plots
from harvest.report.findings import Check, Findings, Plot, Table
from harvest.report.numbers import number
from harvest.timeouts.api import CURRENT, PROPOSED, SAME_MAX_FAILS, timeout
from harvest.timeouts.edits import Edit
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
PREDICTION_FILE = "prediction.json"
TOLERANCE = 0.1


class Predicted(BaseModel):
    """The figures that `harvest nginx timeout` gave for one setting, and this suite checks."""

    policy: str
    mean: float | None
    p99: float | None
    error_rate: float | None
    extra_load: float | None


@dataclass(frozen=True)
class Live:
    """What one setting did. `extra_load` is retries for each request."""

    online: Online
    latency: Floats
    extra_load: float
    retried_posts: int

    def row(self) -> Row:
        """Return the columns that the summary adds to the prediction's."""
        counts = {"online_extra_load": self.extra_load, "requests": len(self.latency)}
        return columns("online", self.online) | counts


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    """Log Nginx's defaults, ask for a proposal, and run each setting on new requests."""
    scenario = _choose_scenario(options)
    save_settings(folder, scenario)
    logging = Deployment(scenario, scenario.logging, 2 * options.seed)
    measure(testbed, folder / "logs", {"log": logging}, "Time-outs: logging")

    log = folder / "logs/log"
    found = timeout(log / "access.log.gz", conf=log / "nginx.conf", warmup=scenario.warmup)
    save_record(folder / PREDICTION_FILE, found.summary(), indent=2)
    tunings = _tunings(found.edits)
    online = {}
    for estimate in found.estimates:
        tuned = replace(logging, seed=logging.seed + 1, tuning=tunings[estimate.policy])
        online[FOLDERS[estimate.policy]] = tuned
    measure(testbed, folder / "online", online, "Time-outs: deploying")


def _choose_scenario(options: Options) -> Scenario:
    scenarios = list(options.scenarios.values()) or [QUICK if options.quick else HANGING]
    if len(scenarios) > 1 or scenarios[0].replicas > 1:
        raise InputError("The timeout suite takes one scenario, with one replica.")
    if options.quick:
        return scenarios[0].model_copy(update={"warmup": 0, "seconds": QUICK.seconds})
    return scenarios[0]


def _tunings(edits: Sequence[Edit]) -> dict[str, Tuning]:
    """The live runs get the very text that a user is given."""
    text_by_block = {edit.place.split()[0]: edit.text for edit in edits}
    parameters = tuple(text_by_block.get("upstream", "").split())
    location = text_by_block.get("location", "")
    return {
        CURRENT: Tuning(),
        PROPOSED: Tuning(parameters, location),
        SAME_MAX_FAILS: Tuning((), location),
    }


def analyse(folder: Path, quick: bool) -> Findings:
    """Set each setting's prediction beside its live run."""
    scenario = load_settings(folder, Scenario)
    prediction = json.loads((folder / PREDICTION_FILE).read_bytes())
    rows = prediction["results"]
    settings = [Predicted.model_validate(row) for row in rows]
    live = {
        setting.policy: _read_live(folder / "online" / FOLDERS[setting.policy], scenario.warmup)
        for setting in settings
    }

    found = [] if quick else _accuracy_checks(settings, live, prediction["recommended"])
    retried_posts = sum(outcome.retried_posts for outcome in live.values())
    found.append(checks.at_most("No POST was sent twice (retries)", retried_posts, 0))
    config = edits_text(prediction).strip() or "No change."
    tables = [
        _table(settings, live, scenario, quick),
        classes_table(prediction["classes"]),
        Table("The config that was run", [], [], [config]),
    ]
    return Findings(
        "Time-outs and retries on Nginx",
        [row | live[row["policy"]].row() for row in rows],
        tables,
        found,
        [_plot(live)],
    )


def _read_live(folder: Path, warmup: float) -> Live:
    log = read_deployment(folder)
    retries = log.attempts.group_by("request").agg(retries=pl.len() - 1)
    requests = pl.concat([log.decisions, log.refused], how="diagonal_relaxed")
    requests = requests.join(retries, on="request", how="left")
    requests = requests.with_columns(pl.col("retries").fill_null(0))
    posts = requests.filter(pl.col("class").cast(pl.String).str.starts_with("POST"))
    counted = requests.filter(pl.col("arrival") >= pl.col("arrival").min() + 1000 * warmup)
    return Live(
        online=Online.read(folder, warmup),
        latency=counted["latency"].to_numpy(),
        extra_load=float(counted["retries"].to_numpy().mean()),
        retried_posts=int(posts["retries"].sum()),
    )


def _accuracy_checks(
    settings: Sequence[Predicted], live: Mapping[str, Live], recommended: str | None
) -> list[Check]:
    found = []
    error_rate_gaps = []
    for setting in settings:
        online = live[setting.policy].online
        error_rate_gaps.append(abs((setting.error_rate or 0) - online.error_rate))
        if setting.policy != SAME_MAX_FAILS:
            found.append(_within_tolerance(setting.policy, "mean", setting.mean, online.mean.value))
            found.append(_within_tolerance(setting.policy, "p99", setting.p99, online.p99.value))

    before = live[CURRENT].online
    after = live[recommended or CURRENT].online
    return [
        *found,
        checks.at_most(
            "The recommended setting at least halves p99 (ratio)",
            after.p99.value / before.p99.value,
            0.5,
        ),
        checks.at_most(
            "It does not do so by failing (rise in the error rate)",
            after.error_rate - before.error_rate,
            0.002,
        ),
        checks.at_most("Every error rate is predicted within 5 points", max(error_rate_gaps), 0.05),
    ]


def _within_tolerance(setting: str, figure: str, predicted: float | None, truth: float) -> Check:
    error = abs((predicted or 0) / truth - 1)
    name = f"The {setting} setting's {figure} is predicted within {TOLERANCE:.0%}"
    return checks.at_most(name, error, TOLERANCE)


def _table(
    settings: Sequence[Predicted], live: Mapping[str, Live], scenario: Scenario, quick: bool
) -> Table:
    note = f"{scenario.about} {len(live[CURRENT].latency):,} requests a setting.".strip()
    return Table(
        "Predicted from a log, and then measured live. Times are seconds",
        ["Setting", "Mean", "Live", "p99", "Live", "Errors", "Live", "Retries", "Live"],
        [_cells(setting, live[setting.policy]) for setting in settings],
        [note, *checks.quick_notes(quick)],
    )


def _cells(predicted: Predicted, live: Live) -> list[str]:
    return [
        predicted.policy,
        number(predicted.mean),
        number(live.online.mean.value),
        number(predicted.p99),
        number(live.online.p99.value),
        number(predicted.error_rate, ".2%"),
        number(live.online.error_rate, ".2%"),
        number(predicted.extra_load, ".2%"),
        number(live.extra_load, ".2%"),
    ]


def _plot(live: Mapping[str, Live]) -> Plot:
    latencies = {
        f"{name.capitalize()}\n({outcome.online.error_rate:.0%} fail)": outcome.latency
        for name, outcome in live.items()
    }
    draw = partial(
        plots.tails, values=latencies, unit="Latency (s)", share="Requests slower than this"
    )
    return Plot("timeout-latency", "Live latency under each setting, failures included.", draw)


SUITE = LiveSuite(run=run, analyse=analyse, takes_scenarios=True)
