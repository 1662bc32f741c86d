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
from specs import Pattern

RESOURCES = ("cpu", "disk", "network", "memory")
MEMORY = RESOURCES.index("memory")
# With memory overcommitted by half, everything takes twice as long.
PAGING = 2


@dataclass(slots=True)
class Job:
    """A program as it runs: a list of bursts, each of which is a resource and seconds of work.

    A checkpoint is a count of bursts. `reached` is called at each, and the job ends at the last.
    """

    memory: float
    bursts: Sequence[tuple[int, float]]
    checkpoints: Sequence[int]
    reached: Callable[[], object] = lambda: None
    burst: int = 0
    remaining: float = 0
    pace: float = 0

    @property
    def resource(self) -> int:
        """The resource that the job is using."""
        return self.bursts[self.burst][0]


class Workstation:
    """A site that replays `pattern` as background load from `now`. `watch` hears of changes."""

    def __init__(
        self,
        capacity: Sequence[float],
        pattern: Pattern,
        now: float = 0,
        watch: Callable[[float, list[float]], object] | None = None,
    ) -> None:
        self.capacity = capacity
        self.pattern = pattern
        self.now = now
        self.watch = watch
        self.row = bisect_right(pattern, now, key=lambda row: row[0]) - 1
        self.jobs: list[Job] = []
        # The time of the next event, and the job whose burst ends then, if that is the event.
        self.due = math.inf
        self.first: Job | None = None
        self._plan()

    def start(self, job: Job, now: float) -> None:
        """Start a job at this time."""
        self.advance(now)
        self._work_until(now)
        job.remaining = job.bursts[0][1]
        self.jobs.append(job)
        self._plan()

    def advance(self, now: float) -> None:
        """Go through every event up to this time."""
        while self.due <= now:
            self._work_until(self.due)
            if self.first:
                self._end_burst(self.first)
            else:
                self.row += 1
            self._plan()

    def earliest_checkpoint(self) -> float:
        """Return a time before which no job reaches a checkpoint, even if the site falls idle."""
        least = math.inf
        for job in self.jobs:
            end = job.checkpoints[bisect_right(job.checkpoints, job.burst)]
            seconds = job.remaining / self.capacity[job.resource]
            for resource, work in job.bursts[job.burst + 1 : end]:
                seconds += work / self.capacity[resource]
            least = min(least, seconds)
        return max(self.due, self.now + least)

    def _end_burst(self, job: Job) -> None:
        job.burst += 1
        if job.burst == job.checkpoints[-1]:
            self.jobs = [other for other in self.jobs if other is not job]
        else:
            job.remaining = job.bursts[job.burst][1]
        if job.burst in job.checkpoints:
            job.reached()

    def _work_until(self, now: float) -> None:
        for job in self.jobs:
            job.remaining -= (now - self.now) * job.pace
        self.now = now

    def _plan(self) -> None:
        """Share out the resources, and find the next event."""
        use = list(self.pattern[self.row][1:])
        for job in self.jobs:
            use[job.resource] += 1
            use[MEMORY] += job.memory / self.capacity[MEMORY]
        paging = 1 + PAGING * max(0, use[MEMORY] - 1)
        has_next_row = self.row + 1 < len(self.pattern)
        self.due = self.pattern[self.row + 1][0] if has_next_row else math.inf
        self.first = None
        for job in self.jobs:
            resource = job.resource
            job.pace = self.capacity[resource] / (use[resource] * paging)
            end = self.now + job.remaining / job.pace
            if end < self.due:
                self.due = end
                self.first = job
        if self.watch:
            self.watch(self.now, use)


class Clocked:
    """A workstation that runs `compression` times as fast as real time.

    `origin` is the moment, by the event loop's clock, of the site's time 0.
    """

    def __init__(self, site: Workstation, compression: float, origin: float) -> None:
        self.site = site
        self.compression = compression
        self.origin = origin
        self.loop = asyncio.get_running_loop()
        self.timer: asyncio.TimerHandle | None = None

    def now(self) -> float:
        """Return the site's time."""
        return (self.loop.time() - self.origin) * self.compression

    def at(self, time: float, action: Callable[..., object], *args: Any) -> asyncio.TimerHandle:
        """Call `action` at this time of the site's."""
        return self.loop.call_at(self.origin + time / self.compression, action, *args)

    def start(self, job: Job, now: float) -> None:
        """Start a job at this time of the site's."""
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
