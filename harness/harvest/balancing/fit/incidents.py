"""Incidents are what happened to a server whatever the policy: slow spells, pauses and outages."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from harvest.balancing.fit.clock import MS_PER_SECOND
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.balancing.sim.engine import STOPPED
from harvest.core.arrays import Floats

# An answer is as usual if it takes at most USUAL_FACTOR times as long as a quick one.
QUICK_QUANTILE = 0.1
USUAL_FACTOR = 3
# A few requests are answered as usual under any load, so the highest loads are passed over.
CALM_QUANTILE = 0.99


def no_windows() -> Floats:
    """Windows of time are a table with a (start, end) in each row."""
    return np.zeros((0, 2))


def within(times: Floats, windows: Floats) -> np.ndarray:
    """Whether each time is in any of the windows."""
    if not len(windows):
        return np.zeros(len(times), bool)
    opened = np.sort(windows[:, 0]).searchsorted(times, "right")
    closed = np.sort(windows[:, 1]).searchsorted(times, "right")
    return np.asarray(opened > closed)


def calm_load(load: np.ndarray, latency: Floats) -> float:
    """About the most load under which a server still answers as usual.

    Trouble that begins under more is the load's doing, and no incident: another policy would not
    meet it.
    """
    is_usual = latency <= USUAL_FACTOR * np.quantile(latency, QUICK_QUANTILE)
    return float(np.quantile(load[is_usual], CALM_QUANTILE)) + 1


class _Steps(NamedTuple):
    """Every time at which something changes, and the speed from then on, which is 0 in a pause."""

    times: Floats
    speeds: Floats


@dataclass(frozen=True)
class Incidents:
    """One server's incidents. By default it has none."""

    # `speeds[i]` holds from `since[i]`. The usual speed is 1.
    since: Floats = field(default_factory=lambda: np.zeros(1))
    speeds: Floats = field(default_factory=lambda: np.ones(1))
    # Windows in which it did no work.
    pauses: Floats = field(default_factory=no_windows)
    # Windows in which it failed every attempt, and the replay's code for how it failed them.
    outages: Floats = field(default_factory=no_windows)
    outage_speed: float = STOPPED
    # Whether they come from a schedule, so that no others are to be looked for.
    complete: bool = False

    @cached_property
    def is_steady(self) -> bool:
        """Whether the server always worked at its usual speed."""
        return bool((self._steps.speeds == 1).all())

    def speed_at(self, times: Floats) -> Floats:
        """The speed at each time, pauses aside."""
        return np.asarray(self.speeds[_step_at(self.since, times)])

    def own_clock(self, times: Floats) -> Floats:
        """The seconds of work at usual speed that the server could have done by each time."""
        steps = self._steps
        if len(steps.times) == 1:
            return np.asarray(times * steps.speeds[0])
        done_before = np.append(0, np.cumsum(np.diff(steps.times) * steps.speeds[:-1]))
        step = _step_at(steps.times, times)
        return np.asarray(done_before[step] + (times - steps.times[step]) * steps.speeds[step])

    def with_speeds(self, other: "Incidents") -> "Incidents":
        """Add the other's changes of speed to these."""
        since = np.union1d(other.since, self.since)
        return replace(self, since=since, speeds=other.speed_at(since) * self.speed_at(since))

    def at_traffic(self, traffic: float) -> "Incidents":
        """More traffic is the same log played faster, but a pause lasts as long as ever."""
        brought_forward = self.pauses[:, :1] * (1 - 1 / traffic)
        return replace(
            self,
            since=self.since / traffic,
            pauses=self.pauses - brought_forward,
            outages=self.outages / traffic,
        )

    def changes(self, server: int) -> Floats:
        """The table that replay takes, with a (time, server, speed) in each row."""
        steps = self._steps
        speeds = np.where(within(steps.times, self.outages), self.outage_speed, steps.speeds)
        return np.column_stack([steps.times, np.full(len(speeds), server), speeds])

    @cached_property
    def changes_without_outages(self) -> Floats:
        """The changes of server 0, had it never been out."""
        return replace(self, outages=no_windows()).changes(0)

    @cached_property
    def _steps(self) -> _Steps:
        times = np.unique(np.concatenate([self.since, self.pauses.ravel(), self.outages.ravel()]))
        return _Steps(times, np.where(within(times, self.pauses), 0.0, self.speed_at(times)))


def _step_at(starts: Floats, times: Floats) -> np.ndarray:
    """The first step also holds before its start."""
    return np.asarray(np.maximum(starts.searchsorted(times, "right") - 1, 0))


def scheduled(faults: pl.DataFrame, log: UpstreamLog) -> list[Incidents]:
    """Each server's incidents, from a schedule of faults that every replica followed."""
    replicas = log.decisions["replica"].unique().to_frame()
    faults = faults.join(replicas, how="cross").with_columns(pl.col("start", "end") * MS_PER_SECOND)
    return [_scheduled_for(faults.filter(server=name), log) for name in log.servers]


def _scheduled_for(faults: pl.DataFrame, log: UpstreamLog) -> Incidents:
    def windows(kind: str) -> Floats:
        edges = [log.clock(faults.filter(kind=kind), edge) for edge in ("start", "end")]
        return np.asarray(np.column_stack(edges) / MS_PER_SECOND)

    slow = windows("slow")
    since = np.unique(np.append(0, slow))
    speeds = np.ones(len(since))
    for (start, end), factor in zip(slow, faults.filter(kind="slow")["factor"], strict=True):
        speeds[(start <= since) & (since < end)] /= factor
    return Incidents(since, speeds, windows("pause"), windows("stop"), complete=True)
