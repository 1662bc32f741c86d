"""TEACHER searches for the candidate with the best mean merit, where tests are noisy and costly.

Each generation races a pool of candidates, and the best few breed the next pool. A test spent on
telling this pool's leaders apart cannot be spent on a new pool, so a race goes on only while it
promises more for each test than breeding has lately brought.

It is from "Population-Based Learning of Load Balancing Policies for a Distributed Computer System"
(Mehra and Wah, 1993), and knows nothing of the problem that it solves.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol

import numpy as np
from numpy.random import Generator

from harvest.core.arrays import Floats
from harvest.core.parallel import Spread
from harvest.learners.race import Candidate, Race, Tester

# No generation but the last takes more than this share of the budget, and the last takes no less.
LONGEST_GENERATION = 1 / 16
# A child vector lies on the line through its parents, up to this far beyond either.
OVERSHOOT = 0.25
# It is then mutated by a step that is at least this share of the spread, however alike they are.
LEAST_STEP = 0.01


class Problem(Protocol[Candidate]):
    """A problem makes candidates and tests them. A test is one candidate on one case."""

    @property
    def cases(self) -> int:
        """This is the number of cases. They are numbered from 0."""

    def create(self, random: Generator) -> Candidate:
        """Draw a candidate at random."""

    def breed(self, first: Candidate, second: Candidate, random: Generator) -> Sequence[Candidate]:
        """Make one or more children, and leave the parents as they are."""

    def test(self, candidate: Candidate, cases: np.ndarray, /) -> Floats:
        """Return the candidate's merit on each case. Higher is better."""


@dataclass(frozen=True)
class Vectors:
    """In this problem a candidate is real numbers, at first about `spread` from `centre`."""

    centre: Floats
    spread: Floats | float
    cases: int
    test: Callable[[Floats, np.ndarray], Floats]

    def create(self, random: Generator) -> Floats:
        """Draw a vector near the centre."""
        return self.centre + self.spread * random.normal(size=len(self.centre))

    def breed(self, first: Floats, second: Floats, random: Generator) -> list[Floats]:
        """Blend the parents, and mutate the blend by about as much as they differ."""
        distance = np.sqrt(np.mean(((second - first) / self.spread) ** 2))
        step = self.spread * (distance + LEAST_STEP) * random.lognormal(-0.5, 0.5)
        blend = first + random.uniform(-OVERSHOOT, 1 + OVERSHOOT) * (second - first)
        return [blend + step * random.normal(size=len(first))]


@dataclass(frozen=True)
class Schedule:
    """A schedule gives the sizes of a generation.

    It has `pool` candidates, each tested on `least_cases` or more, and its best `survivors` breed.
    Refining a candidate takes `lessons` cases, which count as tests.
    """

    pool: int = 12
    survivors: int = 3
    least_cases: int = 32
    lessons: int = 1000


@dataclass(frozen=True)
class Generation(Generic[Candidate]):
    """This is a generation's `best` candidate, with its mean `merit` on so many `cases`.

    `tests` counts those that were spent since the search began.
    """

    best: Candidate
    merit: float
    cases: int
    tests: int


def search(
    problem: Problem[Candidate],
    budget: int,
    seed: int = 0,
    schedule: Schedule | None = None,
    given: Sequence[Candidate] = (),
    refine: Callable[[Candidate, np.ndarray, Generator], Candidate] | None = None,
    spread: bool = False,
) -> list[Generation[Candidate]]:
    """Spend at most `budget` tests, and return every generation. The last one's best is the answer.

    `given` candidates join the first generation. `refine` is point-based learning, which improves
    a candidate from some cases. One newcomer gets it in each generation. `spread` tests
    candidates side by side, which pays where a test takes a millisecond or more.
    """
    schedule = schedule or Schedule()
    random = np.random.default_rng(seed)
    tester = _tester(problem, spread)
    pool = [*given, *(problem.create(random) for _ in range(schedule.pool - len(given)))]
    first_round = min(schedule.least_cases, problem.cases)
    lessons = schedule.lessons if refine else 0
    scheduler = _Scheduler(budget, least_tests=len(pool) * first_round + lessons)

    history = []
    while scheduler.affords_a_generation():
        if refine:
            pool[-1] = refine(pool[-1], random.integers(problem.cases, size=lessons), random)
        cases = random.choice(problem.cases, min(problem.cases, scheduler.left), replace=False)
        race = Race(tester, pool, cases, spent=lessons)
        race.run_round(first_round)
        scheduler.finish(race)

        survivors = race.best(schedule.survivors)
        merits = race.leading_merits
        spent = budget - scheduler.left
        history.append(Generation(survivors[0], float(merits.mean()), len(merits), spent))
        pool = _next_pool(problem, survivors, schedule.pool, random)
    return history


class _Scheduler:
    """The scheduler divides the budget between testing candidates further and breeding new ones."""

    def __init__(self, budget: int, least_tests: int) -> None:
        if budget < least_tests:
            raise ValueError(f"One generation needs {least_tests} tests.")
        self.left = budget
        self._least_tests = least_tests
        self._most_tests = max(least_tests, int(budget * LONGEST_GENERATION))
        self._recent_gain_per_test = 0.0

    def affords_a_generation(self) -> bool:
        return self.left >= self._least_tests

    def finish(self, race: Race[Candidate]) -> None:
        """Run more rounds for as long as they pay, and charge the race to the budget."""
        is_last = self.left < 2 * self._most_tests
        allowance = self.left if is_last else self._most_tests
        while size := race.next_round_size(allowance):
            by_testing = race.regret() / (size * race.racing)
            by_breeding = max(self._recent_gain_per_test, race.gain_per_test())
            if by_testing <= by_breeding and not is_last:
                break
            race.run_round(size)
        self.left -= race.tests
        self._recent_gain_per_test = (self._recent_gain_per_test + race.gain_per_test()) / 2


def _tester(problem: Problem[Candidate], spread: bool) -> Tester[Candidate]:
    def test(pair: tuple[Candidate, np.ndarray]) -> Floats:
        candidate, cases = pair
        return problem.test(candidate, cases)

    return Spread(test) if spread else partial(map, test)


def _next_pool(
    problem: Problem[Candidate], survivors: list[Candidate], size: int, random: Generator
) -> list[Candidate]:
    """Keep the survivors, and fill the pool with their children."""
    pool = list(survivors)
    while len(pool) < size:
        first, second = random.choice(len(survivors), 2, replace=len(survivors) < 2)
        pool.extend(problem.breed(survivors[first], survivors[second], random))
    return pool[:size]
