"""Servers that wait on timers instead of working, so that hundreds fit on one core."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

# A collapsed server must still drain soon after a run ends.
LONGEST_WORK = 10.0

# How many seconds late each timer of this process fired.
lateness: list[float] = []


@dataclass
class Job:
    """A request's seconds of work that remain, and what to call when it is answered."""

    remaining: float
    respond: Callable[[], None]


@dataclass
class Machine:
    """A server whose jobs queue for `workers`, and whose active jobs share `cores`.

    With n jobs open as it arrives, a job's work grows by `slope` × n seconds, and by the fraction
    `curve` × (n − `knee`)². It then keeps its worker for a `query` of the `database`.
    """

    workers: int | None = None
    cores: int | None = None
    slope: float = 0
    knee: int = 0
    curve: float = 0
    database: "Machine | None" = None
    query: float = 0
    open: int = 0
    speed: float = 1
    waiting: deque[Job] = field(default_factory=deque)
    active: list[Job] = field(default_factory=list)
    updated: float = 0
    timer: asyncio.TimerHandle | None = None

    def serve(self, work: float, respond: Callable[[], None]) -> None:
        """Take a job that would need `work` seconds alone."""
        self._advance()
        past_knee = max(0, self.open - self.knee)
        work = work * (1 + self.curve * past_knee**2) + self.slope * self.open
        self.waiting.append(Job(min(work, LONGEST_WORK), respond))
        self.open += 1
        self._schedule()

    def set_speed(self, speed: float) -> None:
        """Work at this multiple of the usual speed from now on. 0 pauses the machine."""
        self._advance()
        self.speed = speed
        self._schedule()

    def _pace(self) -> float:
        """Return the seconds of work that each active job gets done in a second."""
        if not self.cores:
            return self.speed
        return self.speed * min(1, self.cores / len(self.active))

    def _has_free_worker(self) -> bool:
        # A job that waits for the database is neither waiting nor active here, but has a worker.
        return not self.workers or self.open - len(self.waiting) < self.workers

    def _advance(self) -> None:
        """Credit the active jobs with the work done since the last change."""
        now = asyncio.get_running_loop().time()
        if self.active:
            done = (now - self.updated) * self._pace()
            for job in self.active:
                job.remaining -= done
        self.updated = now

    def _schedule(self) -> None:
        """Give free workers to waiting jobs, and set the timer for the next job to end."""
        while self.waiting and self._has_free_worker():
            self.active.append(self.waiting.popleft())
        if self.timer:
            self.timer.cancel()
        if self.active and self.speed:
            first = min(range(len(self.active)), key=lambda place: self.active[place].remaining)
            due = self.updated + max(self.active[first].remaining, 0) / self._pace()
            self.timer = asyncio.get_running_loop().call_at(due, self._worked, first, due)

    def _worked(self, place: int, due: float) -> None:
        self._advance()
        lateness.append(self.updated - due)
        job = self.active.pop(place)
        if self.database:
            self._schedule()
            self.database.serve(self.query, partial(self._finish, job))
        else:
            self._finish(job)

    def _finish(self, job: Job) -> None:
        self._advance()
        self.open -= 1
        job.respond()
        self._schedule()
