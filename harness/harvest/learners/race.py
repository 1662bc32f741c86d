"""A race finds the best of some candidates with few tests, by dropping the weak ones early."""

from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

import numpy as np
from scipy.special import ndtr

from harvest.core.arrays import Floats

Candidate = TypeVar("Candidate")
# This function takes pairs of a candidate and some cases, and yields each pair's merits by case.
Tester = Callable[[list[tuple[Candidate, np.ndarray]]], Iterator[Floats]]

LEAST_IN_RACE = 2
# This keeps a division finite where two candidates do exactly alike.
LEAST_ERROR = 1e-12


class Race(Generic[Candidate]):
    """A race tests candidates on the same cases, and drops the weakest third after each round.

    The first in the pool is the incumbent: the best of the race before. `tests` counts those that
    have been spent, and starts from what was `spent` on making the pool.
    """

    def __init__(
        self, tester: Tester[Candidate], pool: Sequence[Candidate], cases: np.ndarray, spent: int
    ) -> None:
        self.tests = spent
        self._tester = tester
        self._pool = pool
        self._cases = cases
        # These are places in the pool, best first. Those that are still in the race come first.
        self._ranking = np.arange(len(pool))
        # This has a row for each candidate that is still in the race, and a column for each case.
        self._merits = np.empty((len(pool), 0))
        self._lead_over_incumbent = np.zeros(1)

    @property
    def racing(self) -> int:
        """This many candidates are still in the race."""
        return len(self._merits)

    @property
    def leading_merits(self) -> Floats:
        """These are the leader's merits, on each case so far."""
        return np.asarray(self._merits[0])

    def best(self, count: int) -> list[Candidate]:
        """Return this many candidates, best first."""
        return [self._pool[place] for place in self._ranking[:count]]

    def next_round_size(self, allowance: int) -> int:
        """Return the number of cases for the next round, which doubles them if it can."""
        done = self._merits.shape[1]
        untried = len(self._cases) - done
        affordable = (allowance - self.tests) // self.racing
        return max(0, min(done, untried, affordable))

    def run_round(self, size: int) -> None:
        """Test all that are still in the race on this many fresh cases."""
        racing = self._ranking[: self.racing].copy()
        done = self._merits.shape[1]
        cases = self._cases[done : done + size]
        fresh = np.array(list(self._tester([(self._pool[place], cases) for place in racing])))
        self.tests += fresh.size

        merits = np.hstack([self._merits, fresh])
        best_first = np.argsort(-merits.mean(axis=1), kind="stable")
        if 0 in racing:
            incumbent = racing.argmin()
            self._lead_over_incumbent = merits[best_first[0]] - merits[incumbent]
        self._ranking[: len(racing)] = racing[best_first]
        staying = max(LEAST_IN_RACE, len(racing) * 2 // 3)
        self._merits = merits[best_first[:staying]]

    def gain_per_test(self) -> float:
        """Return the leader's gain on the incumbent, less a standard error, for each test spent."""
        lead = self._lead_over_incumbent
        gain = lead.mean() - lead.std() / np.sqrt(len(lead))
        return max(0.0, float(gain)) / self.tests

    def regret(self) -> float:
        """Return the merit that stopping now is expected to lose, as the leader may only seem best.

        Each rival adds the mean amount by which its true merit, taken as normal, is the higher.
        """
        lead = self._merits[0] - self._merits[1:]
        standard_error = lead.std(axis=1) / np.sqrt(lead.shape[1]) + LEAST_ERROR
        z = lead.mean(axis=1) / standard_error
        density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        return float(standard_error @ (density - z * ndtr(-z)))
