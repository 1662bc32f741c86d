"""This module gives the quantiles of the outcome under a target policy, by any estimator.

An estimator gives each logged outcome a mass. To add the masses up from the highest outcome down
gives the chance of exceeding each one, and a quantile is where that chance is reached.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from harvest.bandits.estimators import Estimator, WeightedLog
from harvest.bandits.estimators.cells import Cells
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.core.intervals import Interval, half_width

# With fewer effective outcomes beyond a quantile, the log puts no upper bound on it.
LEAST_OUTCOMES_BEYOND = 3
# The masses are first added up for one outcome in this many, and then for GROWTH times as many.
FIRST_ONE_IN = 50
GROWTH = 4
# A sum of masses may pass the chance that it should equal by this much.
ROUNDING = 1e-12


def check_levels(levels: Sequence[float]) -> None:
    """Refuse a level that is no quantile's."""
    if not all(0 < level < 1 for level in levels):
        raise InputError("A quantile lies between 0 and 1, as in --quantile 0.95.")


class Outcomes:
    """These are a log's outcomes, sorted once for the quantiles of all policies."""

    def __init__(self, values: Floats, cells: Cells) -> None:
        self.values = values
        self.cells = cells
        self.highest_first = np.argsort(-values)

    def __len__(self) -> int:
        return len(self.values)


class Distribution:
    """This is the distribution of outcomes under a target policy, as one estimator has it."""

    def __init__(self, log: WeightedLog, outcomes: Outcomes, estimator: Estimator) -> None:
        self._log = log
        self._outcomes = outcomes
        self._estimator = estimator
        self._mass = estimator.mass(log, outcomes.cells)
        # The chance of each of the highest outcomes or a higher one, as far as has been needed.
        self._tail = np.zeros(1)

    def quantile(self, level: float) -> Interval:
        """Return a quantile with its interval.

        The chance of exceeding the quantile is a mean, and so has an interval. Its ends are mapped
        back to outcomes (Woodruff, 1952).
        """
        chance = 1 - level
        value = self._exceeded_with(chance)
        half = self._uncertainty(value, chance)
        if chance * self._log.effective_sample_size < LEAST_OUTCOMES_BEYOND:
            high = np.inf
        else:
            high = self._exceeded_with(chance - half)
        return Interval(value, self._exceeded_with(chance + half), high)

    def _uncertainty(self, value: float, chance: float) -> float:
        """Return half the width of the interval for the `chance` of exceeding `value`."""
        exceeds = self._outcomes.values > value
        checker = self._estimator.checked_by
        terms = (checker or self._estimator).terms(
            self._log, cast(Floats, exceeds), lambda: self._outcomes.cells.chances(exceeds)
        )
        half = half_width(terms)
        if checker:
            half += abs(terms.mean() - chance)
        return half

    def _exceeded_with(self, chance: float) -> float:
        """Return the outcome that is exceeded with this chance."""
        outcomes = self._outcomes
        chance = max(chance, 0) + ROUNDING
        while self._tail[-1] <= chance and len(self._tail) < len(outcomes):
            self._extend_tail()
        place = min(int(self._tail.searchsorted(chance, "right")), len(outcomes) - 1)
        return float(outcomes.values[outcomes.highest_first[place]])

    def _extend_tail(self) -> None:
        """Add up more of the masses. Most quantiles lie among the few highest outcomes."""
        count = max(GROWTH * len(self._tail), len(self._outcomes) // FIRST_ONE_IN)
        running_mass = self._mass(self._outcomes.highest_first[:count]).cumsum()
        # A mass may be negative, but a tail's chance never falls as the tail grows.
        self._tail = np.maximum.accumulate(running_mass) / len(self._outcomes)
