"""A server slows down midway. One Nginx keeps its policy, and another retrains on its own log."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl
from matplotlib.axes import Axes

from harvest.balancing.deploy.control import swap
from harvest.balancing.deploy.folder import LuaFolder
from harvest.balancing.learn.training import train_balancer
from harvest.core.errors import HarvestError
from harvest.core.intervals import Interval, mean_interval
from harvest.core.policy_file import Part
from harvest.lab import checks
from harvest.lab.balancing.deployments import Deployment, measure
from harvest.lab.balancing.scenario import Proxy, RequestClass, Scenario, Server, Slowdown
from harvest.lab.balancing.servers import FIRST_GROUP
from harvest.lab.balancing.truth import read_deployment, requests_of
from harvest.lab.records import (
    as_row,
    load_record,
    load_settings,
    plus_minus,
    save_record,
    save_settings,
)
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.report.findings import Check, Findings, Plot, Table

WORK = (0.08, 0.16, 0.22)
WORKERS = 8
RATE = 60
SLOWDOWN = 4
# Later than any run ends.
NEVER = 3600
EXPLORE = 0.05
POLICIES = {"least_conn": "least_conn", "frozen": "Learned once", "loop": "Retrained"}
LIVE_LOG = "access.log"
SWAPS_FILE = "swaps.json"
# How long after Nginx has gone the run may take to say that it has ended.
SECONDS_TO_END = 5
POINTS_IN_PLOT = 33


class Settings(Part):
    """The run's times, in seconds. The loop trains `every` so often, on the last `window`."""

    speed: float = 1
    window: float = 30
    every: float = 15
    slows_at: float = 45
    seconds: float = 165

    @property
    def late_from(self) -> float:
        """Half-way from the slowdown to the end."""
        return (self.slows_at + self.seconds) / 2

    def scenario(self) -> Scenario:
        """Build the scenario. At a higher `speed`, the same thing happens in less time."""
        fastest, *others = [Server(work=work / self.speed, workers=WORKERS) for work in WORK]
        slowing = fastest.model_copy(update={"slows": Slowdown(at=self.slows_at, factor=SLOWDOWN)})
        return Scenario(
            servers=(slowing, *others),
            requests=(RequestClass(name="items", spread=0.5),),
            rate=RATE * self.speed,
            seconds=self.seconds,
        )


QUICK = Settings(speed=4, window=5, every=5, slows_at=1, seconds=12)


@dataclass(frozen=True)
class Swap:
    """A policy that the loop deployed, at this second of the run."""

    second: float
    deployed: str | None


@dataclass(frozen=True)
class Result:
    """A policy's mean latency before the slowdown, and in each half of the time that follows."""

    policy: str
    before: Interval
    after: Interval
    late: Interval


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    """Train on a calm log, and run that policy through the slowdown, with and without a loop."""
    settings = QUICK if options.quick else Settings()
    save_settings(folder, settings)
    seed = 2 * options.seed
    calm = settings.model_copy(update={"slows_at": NEVER, "seconds": settings.window}).scenario()
    measure(testbed, folder / "first", {"log": Deployment(calm, "random", seed)}, "Drift: logging")
    first = train_balancer(read_deployment(folder / "first/log"), EXPLORE).candidate

    scenario = settings.scenario()
    swapping = scenario.model_copy(update={"nginx": Proxy(swaps=True)})
    deployments = {
        "least_conn": Deployment(scenario, "least_conn", seed + 1),
        "frozen": Deployment(scenario, first, seed + 1),
        "loop": Deployment(swapping, first, seed + 1),
    }
    ended = threading.Event()
    with ThreadPoolExecutor(1) as background:
        loop = background.submit(_keep_retraining, folder / "online/loop", settings, ended)
        try:
            measure(testbed, folder / "online", deployments, "Drift")
        finally:
            ended.set()
    save_record(folder / SWAPS_FILE, loop.result(), indent=2)


def _keep_retraining(folder: Path, settings: Settings, ended: threading.Event) -> list[Swap]:
    log = folder / LIVE_LOG
    while not ended.is_set() and not (log.exists() and log.stat().st_size):
        ended.wait(0.1)
    swaps = []
    due = time.monotonic() + settings.window
    while not ended.wait(due - time.monotonic()):
        due += settings.every
        try:
            swaps.append(_retrain(folder, settings.window))
        except HarvestError:
            # The run may end in the middle of a round.
            if not ended.wait(SECONDS_TO_END):
                raise
    return swaps


def _retrain(folder: Path, window: float) -> Swap:
    """Train on the last `window` seconds and deploy, knowing nothing but the log."""
    log = read_deployment(folder, LIVE_LOG)
    arrival = log.decisions["arrival"].to_numpy()
    older_share = (arrival < arrival.max() - 1000 * window).mean()
    _, recent = log.split(float(older_share))
    training = train_balancer(recent, EXPLORE)
    swap(LuaFolder(folder), FIRST_GROUP, training.candidate)
    return Swap(time.time() - arrival.min() / 1000, training.candidate_name)


def analyse(folder: Path, quick: bool) -> Findings:
    """Compare the three policies before and after the slowdown."""
    settings = load_settings(folder, Settings)
    swaps = load_record(folder / SWAPS_FILE, list[Swap])
    requests = {name: requests_of(folder / "online" / name) for name in POLICIES}
    results = {
        name: Result(
            name,
            before=_latency_between(own, 0, settings.slows_at),
            after=_latency_between(own, settings.slows_at, settings.late_from),
            late=_latency_between(own, settings.late_from, math.inf),
        )
        for name, own in requests.items()
    }
    found = [checks.at_least("The loop deployed a policy (count)", len(swaps), 1)]
    if not quick:
        found += _recovery_checks(results)
    draw = partial(_draw, requests=requests, settings=settings, swaps=swaps)
    return Findings(
        "Recovering from drift",
        [as_row(result) for result in results.values()],
        [_table(results, settings, quick)],
        found,
        [Plot("drift", "Mean latency through the run.", draw)],
    )


def _latency_between(requests: pl.DataFrame, start: float, end: float) -> Interval:
    within = requests.filter(pl.col("second").is_between(start, end))
    return mean_interval(within["latency"].to_numpy())


def _recovery_checks(results: Mapping[str, Result]) -> list[Check]:
    late = {name: result.late.value for name, result in results.items()}
    return [
        checks.at_most(
            "In the end it beats the policy learned once by 10%", late["loop"] / late["frozen"], 0.9
        ),
        checks.at_most("And it beats least_conn", late["loop"] / late["least_conn"], 1),
    ]


def _table(results: Mapping[str, Result], settings: Settings, quick: bool) -> Table:
    header = [
        "Policy",
        "Before",
        f"{settings.slows_at:g} to {settings.late_from:g} s",
        f"From {settings.late_from:g} s",
    ]
    cells = [
        [POLICIES[name], *map(plus_minus, (result.before, result.after, result.late))]
        for name, result in results.items()
    ]
    note = (
        f"The fastest server becomes {SLOWDOWN} times slower at {settings.slows_at:g} s. The loop "
        f"trains every {settings.every:g} s on the last {settings.window:g} s of its own log, and "
        f"explores with {EXPLORE:.0%} of requests."
    )
    return Table("Mean latency in seconds", header, cells, [note, *checks.quick_notes(quick)])


def _draw(
    axes: Axes, requests: Mapping[str, pl.DataFrame], settings: Settings, swaps: Sequence[Swap]
) -> None:
    step = settings.seconds / POINTS_IN_PLOT
    for name, own in requests.items():
        stretches = own.group_by(stretch=pl.col("second") // step)
        means = stretches.agg(pl.mean("second", "latency")).sort("stretch")
        axes.plot(means["second"], means["latency"], label=POLICIES[name])
    axes.axvline(settings.slows_at, color="#777777", linestyle="--", label="The slowdown")
    seconds = [swapped.second for swapped in swaps]
    axes.plot(seconds, [0] * len(seconds), "k^", clip_on=False, label="A policy is deployed")
    axes.set(xlabel="Seconds", ylabel="Mean latency (s)", ylim=0)
    axes.grid(axis="y")


SUITE = LiveSuite(run=run, analyse=analyse)
