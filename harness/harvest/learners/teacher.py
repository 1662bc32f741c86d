"""TEACHER: a population search for the candidate with the best mean over noisy, costly tests.

After "Population-Based Learning of Load Balancing Policies for a Distributed Computer System"
(Mehra and Wah, 1993). It knows nothing of the problem that it solves.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy.random import Generator
from scipy.special import ndtr

from harvest.core.arrays import Floats
from harvest.core.parallel import Spread

C = TypeVar("C")
Tests = Callable[[list[tuple[C, np.ndarray]]], Iterator[Floats]]

# No generation but the last takes more than this share of the budget, and the last takes no less.
LONGEST_GENERATION = 1 / 16


class Problem(Protocol[C]):
    """A test is one candidate on one case. Cases are numbered from 0."""

    @property
    def cases(self) -> int: ...

    def create(self, random: Generator) -> C: ...

    def breed(self, first: C, second: C, random: Generator) -> Sequence[C]: ...

    def test(self, candidate: C, cases: np.ndarray, /) -> Floats:
        """The merit on each case. Higher is better."""


@dataclass(frozen=True)
class Vectors:
    """A problem over real numbers, which start about `spread` from `centre`."""

    centre: Floats
    spread: Floats | float
    cases: int
    test: Callable[[Floats, np.ndarray], Floats]

    def create(self, random: Generator) -> Floats:
        return self.centre + self.spread * random.normal(size=len(self.centre))

    def breed(self, first: Floats, second: Floats, random: Generator) -> list[Floats]:
        """A blend of the parents, mutated by about as much as they differ."""
        apart = np.sqrt(np.mean(((second - first) / self.spread) ** 2))
        step = self.spread * (apart + 0.01) * random.lognormal(-0.5, 0.5)
        blend = first + random.uniform(-0.25, 1.25) * (second - first)
        return [blend + step * random.normal(size=len(first))]


@dataclass(frozen=True)
class Schedule:
    """Each generation has `pool` candidates, of which `survivors` are kept to breed. Each is
    tested on `least_cases` or more. Refining one costs `lessons` tests."""

    pool: int = 12
    survivors: int = 3
    least_cases: int = 32
    lessons: int = 1000


@dataclass(frozen=True)
class Generation(Generic[C]):
    """Its best candidate, and that one's mean on its `cases`. `tests` counts from the start."""

    best: C
    merit: float
    cases: int
    tests: int


def search(
    problem: Problem[C],
    budget: int,
    seed: int = 0,
    schedule: Schedule | None = None,
    given: Sequence[C] = (),
    refine: Callable[[C, np.ndarray, Generator], C] | None = None,
    spread: bool = False,
) -> list[Generation[C]]:
    """Spends at most `budget` tests. The last generation's best is the answer.

    `given` candidates join the first generation. `refine` is point-based learning, which improves
    a candidate from some cases. One newcomer gets it in each generation. `spread` tests
    candidates side by side, which pays where a test takes a millisecond or more.
    """

    def test(trial: tuple[C, np.ndarray]) -> Floats:
        return problem.test(*trial)

    tests: Tests[C] = Spread(test) if spread else partial(map, test)
    schedule, random = schedule or Schedule(), np.random.default_rng(seed)
    pool = [*given, *(problem.create(random) for _ in range(schedule.pool - len(given)))]
    least, lessons = min(schedule.least_cases, problem.cases), schedule.lessons if refine else 0
    price = len(pool) * least + lessons
    if budget < price:
        raise ValueError(f"One generation needs {price} tests.")
    history, left, progress = list[Generation[C]](), budget, 0.0
    allowance = max(price, int(budget * LONGEST_GENERATION))
    while left >= price:
        if refine:
            pool[-1] = refine(pool[-1], random.integers(problem.cases, size=lessons), random)
        last = left < 2 * allowance
        race = _Race(
            tests, pool, random.choice(problem.cases, min(problem.cases, left), False), lessons
        )
        race.test(least)
        # Testing goes on while it promises more for each test than generating has been bringing.
        while more := race.affordable(left if last else allowance):
            promise = race.regret() / (more * len(race.merits))
            if not last and promise <= max(progress, race.progress()):
                break
            race.test(more)
        left, progress = left - race.tests, (progress + race.progress()) / 2
        pool = [pool[place] for place in race.ranking[: schedule.survivors]]
        merits = race.merits[0]
        history.append(Generation(pool[0], float(merits.mean()), len(merits), budget - left))
        while len(pool) < schedule.pool:
            first, second = random.choice(schedule.survivors, 2, replace=schedule.survivors < 2)
            pool += problem.breed(pool[first], pool[second], random)[: schedule.pool - len(pool)]
    return history


class _Race(Generic[C]):
    """Tests candidates on the same fresh cases, and drops the weakest third after each round.

    `merits` has a row for each of the first in `ranking`, which are still in the race.
    """

    def __init__(self, run: Tests[C], pool: list[C], cases: np.ndarray, tests: int) -> None:
        self.run, self.pool, self.cases, self.tests = run, pool, cases, tests
        self.ranking, self.merits = np.arange(len(pool)), np.empty((len(pool), 0))
        self.lead = np.zeros(1)

    def affordable(self, allowance: int) -> int:
        """Cases for the next round, which doubles them if it can."""
        racing, done = self.merits.shape
        return max(0, min(done, len(self.cases) - done, (allowance - self.tests) // racing))

    def test(self, more: int) -> None:
        racing, done = self.ranking[: len(self.merits)], self.merits.shape[1]
        cases = self.cases[done : done + more]
        fresh = np.array([*self.run([(self.pool[one], cases) for one in racing])])
        merits = np.hstack([self.merits, fresh])
        order = np.argsort(-merits.mean(axis=1), kind="stable")
        if 0 in racing:
            self.lead = merits[order[0]] - merits[racing.argmin()]
        self.tests += fresh.size
        self.ranking[: len(racing)] = racing[order]
        self.merits = merits[order[: max(2, len(order) * 2 // 3)]]

    def progress(self) -> float:
        """The leader's gain on the last generation's, less a standard error, for each test."""
        gain = self.lead.mean() - self.lead.std() / np.sqrt(len(self.lead))
        return max(0.0, float(gain)) / self.tests

    def regret(self) -> float:
        """The merit that stopping now is expected to lose, should the leader only seem best."""
        behind = self.merits[0] - self.merits[1:]
        error = behind.std(axis=1) / np.sqrt(behind.shape[1]) + 1e-12
        gap = behind.mean(axis=1) / error
        return float(error @ (np.exp(-(gap**2) / 2) / np.sqrt(2 * np.pi) - gap * ndtr(-gap)))
