"""This module says what an estimator must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from harvest.bandits.estimators.cells import Cells, CostModel
from harvest.bandits.estimators.weighted_log import WeightedLog
from harvest.core.arrays import Floats

# A function from the numbers of some decisions to the mass of each. It is asked for a few rows at
# a time, since a high quantile needs only the highest outcomes.
Mass = Callable[[np.ndarray], Floats]


class Estimator(ABC):
    """An estimator is a way to tell a target policy's mean cost, and its quantiles, from a log.

    The spread of its terms gives its interval. Where that spread would not show its error, it is
    `checked_by` another estimator: it takes that one's interval, widened by the gap between them.
    """

    needs_propensities = True

    def __init__(self, checked_by: "Estimator | None" = None) -> None:
        self.checked_by = checked_by

    @abstractmethod
    def terms(self, log: WeightedLog, cost: Floats, model: CostModel) -> Floats:
        """Return a term for each decision, such that the terms' mean is the estimate."""

    @abstractmethod
    def mass(self, log: WeightedLog, cells: Cells) -> Mass:
        """Say how many decisions each logged outcome stands for under the target policy.

        The masses make up the estimated distribution of outcomes, from which quantiles are read.
        """
