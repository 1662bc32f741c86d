"""The doubly robust estimator (DR) corrects the direct method by IPS on the model's errors.

It is right if either the propensities or the model is, and the better the model, the less noisy it
is. See "Doubly Robust Policy Evaluation and Learning".
"""

import numpy as np

from harvest.bandits.estimators.base import Estimator, Mass
from harvest.bandits.estimators.cells import Cells, CostModel
from harvest.bandits.estimators.direct import expected_costs
from harvest.bandits.estimators.weighted_log import WeightedLog
from harvest.core.arrays import Floats


class DoublyRobust(Estimator):
    """The estimate is the direct method's, plus the mean of w (c − ĉ)."""

    def terms(self, log: WeightedLog, cost: Floats, model: CostModel) -> Floats:
        """Return what the model expects of the target, plus the model's weighted error."""
        predicted = model()
        error = cost - log.of_logged_action(predicted)
        return np.asarray(expected_costs(log.target, predicted) + error * log.weight)

    def mass(self, log: WeightedLog, cells: Cells) -> Mass:
        """Give each outcome its weight, and a share of what the weights miss in its cell."""
        by_cell = cells.target_mass(log.target) - cells.per_outcome(cells.logged, log.weight)
        return lambda rows: by_cell[cells.logged[rows]] + log.weight[rows]
