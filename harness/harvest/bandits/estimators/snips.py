"""Self-normalised IPS (SNIPS) divides by the sum of the weights, where IPS divides by their number.

That costs a little bias, and keeps the estimate within the logged costs. See "The Self-Normalized
Estimator for Counterfactual Learning".
"""

import numpy as np

from harvest.bandits.estimators.base import Estimator, Mass
from harvest.bandits.estimators.cells import Cells, CostModel
from harvest.bandits.estimators.weighted_log import WeightedLog
from harvest.core.arrays import Floats


class SelfNormalised(Estimator):
    """The estimate is Σ w c / Σ w, for weight w and cost c."""

    def terms(self, log: WeightedLog, cost: Floats, model: CostModel) -> Floats:
        """Linearise the ratio, so that the terms' mean and spread are the ratio's."""
        ratio = np.einsum("i,i", log.weight, cost) / log.total_weight
        scale = len(log) / log.total_weight
        return np.asarray(ratio + (cost - ratio) * log.weight * scale)

    def mass(self, log: WeightedLog, cells: Cells) -> Mass:
        """Give each outcome its weight, scaled so that the weights average 1."""
        scale = len(log) / log.total_weight
        return lambda rows: log.weight[rows] * scale
