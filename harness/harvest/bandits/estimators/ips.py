"""Inverse propensity scoring (IPS) counts each logged cost as often as the target would meet it.

It is unbiased, and noisy where the two policies differ much. See Section 4 of "Harvesting
Randomness to Optimize Distributed Systems".
"""

from harvest.bandits.estimators.base import Estimator, Mass
from harvest.bandits.estimators.cells import Cells, CostModel
from harvest.bandits.estimators.weighted_log import WeightedLog
from harvest.core.arrays import Floats


class InversePropensity(Estimator):
    """The estimate is the mean of w c, for weight w and cost c."""

    def terms(self, log: WeightedLog, cost: Floats, model: CostModel) -> Floats:
        """Return each cost times its weight."""
        return log.weight * cost

    def mass(self, log: WeightedLog, cells: Cells) -> Mass:
        """Give each outcome its weight."""
        return lambda rows: log.weight[rows]
