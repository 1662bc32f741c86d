"""A clock of events, and the machines that do work by it."""

import heapq
import itertools
from collections import deque
from collections.abc import Callable
from functools import partial

from harvest.lab.balancing.calibration.software import Software

Action = Callable[[], None]


class Clock:
    """A clock runs actions in the order of their times."""

    def __init__(self) -> None:
        self.now = 0.0
        self._agenda: list[tuple[float, int, Action]] = []
        self._tickets = itertools.count()

    def after(self, seconds: float, action: Action) -> None:
        heapq.heappush(self._agenda, (self.now + seconds, next(self._tickets), action))

    def run(self) -> None:
        while self._agenda:
            self.now, _, action = heapq.heappop(self._agenda)
            action()


class Machine:
    """A machine counts down the work left of each running request, at its software's pace.

    A request whose work is done keeps its slot until it is released.
    """

    def __init__(self, clock: Clock, software: Software) -> None:
        self.clock = clock
        self.software = software
        self._speed = 1.0
        self._jobs: dict[int, tuple[float, Action]] = {}
        self._waiting: deque[int] = deque()
        self._holding: list[int] = []
        self._work_left: dict[int, float] = {}
        self._pace = 0.0
        self._counted_until = 0.0
        self._plans = 0

    @property
    def open(self) -> int:
        return len(self._jobs)

    def submit(self, request: int, work: float, when_done: Action) -> None:
        self._jobs[request] = (work * self.software.stretch(self.open), when_done)
        self._waiting.append(request)
        self._plan()

    def release(self, request: int) -> None:
        del self._jobs[request]
        self._holding.remove(request)
        self._plan()

    def set_speed(self, speed: float) -> None:
        self._speed = speed
        self._plan()

    def _plan(self) -> None:
        """Bring the work up to date, start what can start, and set an alarm for the next end."""
        done = (self.clock.now - self._counted_until) * self._pace
        self._counted_until = self.clock.now
        for request in self._work_left:
            self._work_left[request] -= done
        self._start_waiting()

        self._plans += 1
        self._pace = 0.0
        if self._work_left and self._speed:
            self._pace = self._speed * self.software.pace(len(self._work_left))
            first = min(self._work_left, key=self._work_left.__getitem__)
            seconds = max(self._work_left[first], 0) / self._pace
            self.clock.after(seconds, partial(self._finish, first, self._plans))

    def _start_waiting(self) -> None:
        while self._waiting and len(self._holding) < self.software.slots():
            place = self.software.next_place(self._waiting, self._holding)
            if place is None:
                return
            request = self._waiting[place]
            del self._waiting[place]
            self._holding.append(request)
            self._work_left[request] = self._jobs[request][0]

    def _finish(self, request: int, plan: int) -> None:
        if plan != self._plans:
            return
        del self._work_left[request]
        _, when_done = self._jobs[request]
        when_done()
        if plan == self._plans:
            self._plan()
