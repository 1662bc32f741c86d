"""The software that a simulated server runs decides how it behaves under load.

The first few kinds are close to models that Harvest fits. The others follow none of them.
"""

import math
from collections import deque
from dataclasses import dataclass
from functools import cache
from random import Random

# A server's capacity is sought among loads up to this many requests.
HIGHEST_LOAD = 64


@dataclass(frozen=True)
class Software:
    """Software with no limit, which each kind changes by overriding a method or two."""

    def slots(self) -> float:
        """How many requests it works on at once. The others wait."""
        return math.inf

    def pace(self, running: int) -> float:
        """The seconds of work that each running request gets done in a second."""
        return 1.0

    def stretch(self, found_open: int) -> float:
        """The factor by which a request's work grows for the requests that it finds open."""
        return 1.0

    def next_place(self, waiting: deque[int], running: list[int]) -> int | None:
        """Choose a place in the queue to start, or None. Requests are given by their numbers."""
        return 0

    def capacity(self) -> float:
        """The most seconds of work that it gets done in a second, at its best load."""
        loads = range(1, int(min(self.slots(), HIGHEST_LOAD)) + 1)
        return max(load * self.pace(load) / self.stretch(load - 1) for load in loads)


@dataclass(frozen=True)
class Pool(Software):
    """Workers take requests from one queue, oldest first."""

    workers: int

    def slots(self) -> float:
        return self.workers


@dataclass(frozen=True)
class Sharing(Software):
    """Every request has a thread, and the threads share the cores."""

    cores: int

    def pace(self, running: int) -> float:
        return min(1.0, self.cores / running)


@dataclass(frozen=True)
class Linear(Software):
    """A request takes twice as long if it finds `doubling` others open, and so on in a line."""

    doubling: float

    def stretch(self, found_open: int) -> float:
        return (self.doubling + found_open) / self.doubling


@dataclass(frozen=True)
class Elbow(Linear):
    """Work grows in a line, but only with the requests past those that are `fitting`."""

    fitting: int

    def stretch(self, found_open: int) -> float:
        return super().stretch(max(found_open - self.fitting, 0))


@dataclass(frozen=True)
class Thrashing(Software):
    """Past the requests that fit in memory, work grows ever faster, up to `worst` times."""

    fitting: int
    doubling: float
    worst: float = 25

    def stretch(self, found_open: int) -> float:
        surplus = max(found_open - self.fitting, 0)
        return min(1 + (surplus / self.doubling) ** 2, self.worst)


@dataclass(frozen=True)
class Retrograde(Software):
    """Threads contend and keep each other coherent, as in Gunther's universal scalability law."""

    contention: float
    coherence: float

    def pace(self, running: int) -> float:
        others = running - 1
        return 1 / (1 + self.contention * others + self.coherence * others * running)


@dataclass(frozen=True)
class Oversubscribed(Pool):
    """A pool has more workers than its machine has cores."""

    cores: int

    def pace(self, running: int) -> float:
        return min(1.0, self.cores / running)


@dataclass(frozen=True)
class Stack(Pool):
    """Workers take the newest request first."""

    def next_place(self, waiting: deque[int], running: list[int]) -> int | None:
        return len(waiting) - 1


@dataclass(frozen=True)
class Lanes(Pool):
    """Each worker has a queue of its own, as with SO_REUSEPORT, so one can idle as another lags."""

    def next_place(self, waiting: deque[int], running: list[int]) -> int | None:
        busy = {self._lane(request) for request in running}
        free = (place for place, request in enumerate(waiting) if self._lane(request) not in busy)
        return next(free, None)

    def _lane(self, request: int) -> int:
        return int(_luck(request) * self.workers)


@dataclass(frozen=True)
class Batching(Pool):
    """Requests run together for less than they would cost apart, as on a GPU."""

    def pace(self, running: int) -> float:
        return 1 / math.sqrt(running)


@cache
def _luck(request: int) -> float:
    """A uniform number that belongs to a request, as the hash of its client's port would."""
    return Random(request).random()
