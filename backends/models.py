"""Servers that wait on timers instead of working, so that hundreds fit on one core."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

# A collapsed server must still drain soon after a run ends.
LONGEST_WORK = 10.0

lateness: list[float] = []


@dataclass
class Job:
    remaining: float
    respond: Callable[[], None]


@dataclass
class Machine:
    """Jobs queue for `workers`, and the active ones share `cores`.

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
        self._advance()
        work = work * (1 + self.curve * max(0, self.open - self.knee) ** 2) + self.slope * self.open
        self.waiting.append(Job(min(work, LONGEST_WORK), respond))
        self.open += 1
        self._schedule()

    def set_speed(self, speed: float) -> None:
        self._advance()
        self.speed = speed
        self._schedule()

    def _pace(self) -> float:
        return self.speed * (min(1, self.cores / len(self.active)) if self.cores else 1)

    def _advance(self) -> None:
        now = asyncio.get_running_loop().time()
        if self.active:
            done = (now - self.updated) * self._pace()
            for job in self.active:
                job.remaining -= done
        self.updated = now

    def _schedule(self) -> None:
        while self.waiting and (not self.workers or self.open - len(self.waiting) < self.workers):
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

        def finish() -> None:
            self._advance()
            self.open -= 1
            job.respond()
            self._schedule()

        if self.database:
            self._schedule()
            self.database.serve(self.query, finish)
        else:
            finish()
