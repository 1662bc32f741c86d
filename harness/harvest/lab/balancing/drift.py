"""A server slows down midway. One Nginx keeps its policy, and another retrains on its own log."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from matplotlib.axes import Axes

from harvest.balancing.deploy.control import swap
from harvest.balancing.deploy.folder import LuaFolder
from harvest.balancing.learn.training import train_balancer
from harvest.core.errors import HarvestError
from harvest.core.intervals import mean_interval
from harvest.core.policy_file import Part
from harvest.lab import checks
from harvest.lab.balancing import truth
from harvest.lab.balancing.deployments import Deployment, measure
from harvest.lab.balancing.scenario import Proxy, RequestClass, Scenario, Server, Slowdown
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.report.findings import Findings, Plot, Table, with_interval

WORK, WORKERS, SLOWDOWN = (0.08, 0.16, 0.22), 8, 4
EXPLORE = 0.05
POLICIES = {"least_conn": "least_conn", "frozen": "Learned once", "loop": "Retrained"}


class Settings(Part):
    """In seconds. The loop trains `every` so often on the last `window`."""

    speed: float = 1
    window: float = 30
    every: float = 15
    slows_at: float = 45
    seconds: float = 165

    def scenario(self) -> Scenario:
        """At a higher `speed`, the same thing happens in less time."""
        servers = [Server(work=work / self.speed, workers=WORKERS) for work in WORK]
        slows = Slowdown(at=self.slows_at, factor=SLOWDOWN)
        return Scenario(
            servers=(servers[0].model_copy(update={"slows": slows}), *servers[1:]),
            requests=(RequestClass(name="items", spread=0.5),),
            rate=60 * self.speed,
            seconds=self.seconds,
        )


QUICK = Settings(speed=4, window=5, every=5, slows_at=1, seconds=12)


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    settings, seed = QUICK if options.quick else Settings(), 2 * options.seed
    (folder / "settings.json").write_text(settings.model_dump_json(indent=2))
    scenario = settings.scenario()
    calm = settings.model_copy(update={"slows_at": 3600, "seconds": settings.window}).scenario()
    measure(testbed, folder / "first", {"log": Deployment(calm, "random", seed)}, "Drift: logging")
    first = train_balancer(truth.read_deployment(folder / "first/log"), EXPLORE).candidate

    swapping = scenario.model_copy(update={"nginx": Proxy(swaps=True)})
    deployments = {
        "least_conn": Deployment(scenario, "least_conn", seed + 1),
        "frozen": Deployment(scenario, first, seed + 1),
        "loop": Deployment(swapping, first, seed + 1),
    }
    ended = threading.Event()
    with ThreadPoolExecutor(1) as background:
        loop = background.submit(_retrain, folder / "online/loop", settings, ended)
        try:
            measure(testbed, folder / "online", deployments, "Drift")
        finally:
            ended.set()
    (folder / "swaps.json").write_text(json.dumps(loop.result(), indent=2))


def _retrain(folder: Path, settings: Settings, ended: threading.Event) -> list[dict[str, Any]]:
    """Harvest, train and deploy, knowing nothing but the log."""
    log, swaps = folder / "access.log", list[dict[str, Any]]()
    while not (log.exists() and log.stat().st_size) and not ended.wait(0.1):
        pass
    due = time.monotonic() + settings.window
    while not ended.wait(due - time.monotonic()):
        due += settings.every
        try:
            whole = truth.read_deployment(folder, log.name)
            arrival = whole.decisions["arrival"].to_numpy()
            older = (arrival < arrival.max() - 1000 * settings.window).mean()
            trained = train_balancer(whole.split(float(older))[1], EXPLORE)
            swap(LuaFolder(folder), "group0", trained.candidate)
        except HarvestError:
            # The run may end in the middle of a round.
            if not ended.wait(5):
                raise
        else:
            second = time.time() - arrival.min() / 1000
            swaps.append({"second": second, "deployed": trained.candidate_name})
    return swaps


def analyse(folder: Path, quick: bool) -> Findings:
    settings = Settings.model_validate_json((folder / "settings.json").read_bytes())
    swaps = json.loads((folder / "swaps.json").read_text())
    requests = {name: truth.requests_of(folder / "online" / name) for name in POLICIES}
    middle = (settings.slows_at + settings.seconds) / 2
    spans = {
        "before": (0, settings.slows_at),
        "after": (settings.slows_at, middle),
        "late": (middle, 1e9),
    }
    rows: dict[str, dict[str, Any]] = {name: {"policy": name} for name in POLICIES}
    for name, own in requests.items():
        for span, ends in spans.items():
            latency = own.filter(pl.col("second").is_between(*ends))["latency"].to_numpy()
            rows[name] |= checks.cells(span, mean_interval(latency))
    found = [checks.at_least("The loop deployed a policy (count)", len(swaps), 1)]
    if not quick:
        late = {name: rows["loop"]["late"] / row["late"] for name, row in rows.items()}
        found += [
            checks.at_most(
                "In the end it beats the policy learned once by 10%", late["frozen"], 0.9
            ),
            checks.at_most("And it beats least_conn", late["least_conn"], 1),
        ]
    header = ["Policy", "Before", f"{settings.slows_at:g} to {middle:g} s", f"From {middle:g} s"]
    cells = [
        [POLICIES[n], *(with_interval(row, span) for span in spans)] for n, row in rows.items()
    ]
    notes = [
        f"The fastest server becomes {SLOWDOWN} times slower at {settings.slows_at:g} s. The loop "
        f"trains every {settings.every:g} s on the last {settings.window:g} s of its own log, and "
        f"explores with {EXPLORE:.0%} of requests.",
        *[checks.QUICK] * quick,
    ]
    draw = partial(_draw, requests=requests, settings=settings, swaps=swaps)
    return Findings(
        "Recovering from drift",
        list(rows.values()),
        [Table("Mean latency in seconds", header, cells, notes)],
        found,
        [Plot("drift", "Mean latency through the run.", draw)],
    )


def _draw(
    axes: Axes, requests: dict[str, pl.DataFrame], settings: Settings, swaps: list[dict[str, Any]]
) -> None:
    step = settings.seconds / 33
    for name, own in requests.items():
        means = own.group_by(stretch=pl.col("second") // step).agg(pl.mean("second", "latency"))
        axes.plot(*means.sort("stretch")["second", "latency"].to_numpy().T, label=POLICIES[name])
    axes.axvline(settings.slows_at, color="#777777", linestyle="--", label="The slowdown")
    seconds = [swapped["second"] for swapped in swaps]
    axes.plot(seconds, [0] * len(seconds), "k^", clip_on=False, label="A policy is deployed")
    axes.set(xlabel="Seconds", ylabel="Mean latency (s)", ylim=0)
    axes.grid(axis="y")


SUITE = LiveSuite(run=run, analyse=analyse)
