"""A site of the `small` suite: jobs take turns at its CPU, disk and network, and fill its memory.

`Workstation` keeps the site's own time. `Clocked` ties that to the machine's timers.
"""

import asyncio
import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from models import lateness

RESOURCES = ("cpu", "disk", "network", "memory")
MEMORY = RESOURCES.index("memory")
# With memory overcommitted by half, everything takes twice as long.
PAGING = 2

# A time, then the jobs at each of the first three resources, and the share of memory in use.
Pattern = Sequence[Sequence[float]]


@dataclass(slots=True)
class Job:
    """A burst is a resource and seconds of work. `reached` is called after each checkpoint,
    which is a count of bursts. The job ends at the last one."""

    memory: float
    bursts: Sequence[tuple[int, float]]
    checkpoints: Sequence[int]
    reached: Callable[[], object] = lambda: None
    burst: int = 0
    remaining: float = 0
    pace: float = 0


class Workstation:
    """Replays `pattern` as background load from time `now`. `watch` hears of every change."""

    def __init__(
        self,
        capacity: Sequence[float],
        pattern: Pattern,
        now: float = 0,
        watch: Callable[[float, list[float]], object] | None = None,
    ) -> None:
        self.capacity, self.pattern, self.now, self.watch = capacity, pattern, now, watch
        self.row = bisect_right(pattern, now, key=lambda row: row[0]) - 1
        self.jobs: list[Job] = []
        self._plan()

    def start(self, job: Job, now: float) -> None:
        self.advance(now)
        self._work_until(now)
        job.remaining = job.bursts[0][1]
        self.jobs.append(job)
        self._plan()

    def advance(self, now: float) -> None:
        while self.due <= now:
            self._work_until(self.due)
            if job := self.first:
                job.burst += 1
                if job.burst == job.checkpoints[-1]:
                    self.jobs = [other for other in self.jobs if other is not job]
                else:
                    job.remaining = job.bursts[job.burst][1]
                if job.burst in job.checkpoints:
                    job.reached()
            else:
                self.row += 1
            self._plan()

    def earliest_checkpoint(self) -> float:
        """No job reaches one before this, even if the site falls idle."""
        least = math.inf
        for job in self.jobs:
            end = job.checkpoints[bisect_right(job.checkpoints, job.burst)]
            seconds = job.remaining / self.capacity[job.bursts[job.burst][0]]
            for resource, work in job.bursts[job.burst + 1 : end]:
                seconds += work / self.capacity[resource]
            least = min(least, seconds)
        return max(self.due, self.now + least)

    def _work_until(self, now: float) -> None:
        for job in self.jobs:
            job.remaining -= (now - self.now) * job.pace
        self.now = now

    def _plan(self) -> None:
        use = list(self.pattern[self.row][1:])
        for job in self.jobs:
            use[job.bursts[job.burst][0]] += 1
            use[MEMORY] += job.memory / self.capacity[MEMORY]
        paging = 1 + PAGING * max(0, use[MEMORY] - 1)
        more = self.row + 1 < len(self.pattern)
        self.due: float = self.pattern[self.row + 1][0] if more else math.inf
        self.first: Job | None = None
        for job in self.jobs:
            resource = job.bursts[job.burst][0]
            job.pace = self.capacity[resource] / (use[resource] * paging)
            if (end := self.now + job.remaining / job.pace) < self.due:
                self.due, self.first = end, job
        if self.watch:
            self.watch(self.now, use)


class Clocked:
    """Runs a workstation `compression` times as fast as real time."""

    def __init__(self, site: Workstation, compression: float, origin: float) -> None:
        """`origin` is the moment, by the event loop's clock, of the site's time 0."""
        self.site, self.compression, self.origin = site, compression, origin
        self.loop = asyncio.get_running_loop()
        self.timer: asyncio.TimerHandle | None = None

    def now(self) -> float:
        return (self.loop.time() - self.origin) * self.compression

    def at(self, time: float, action: Callable[..., object], *args: Any) -> asyncio.TimerHandle:
        return self.loop.call_at(self.origin + time / self.compression, action, *args)

    def start(self, job: Job, now: float) -> None:
        self.site.start(job, now)
        self._wait()

    def _wait(self) -> None:
        if self.timer:
            self.timer.cancel()
        if self.site.jobs:
            due = self.site.earliest_checkpoint()
            self.timer = self.at(due, self._wake, due)

    def _wake(self, due: float) -> None:
        now = max(due, self.now())
        lateness.append((now - due) / self.compression)
        self.site.advance(now)
        self._wait()
