"""The direct method (DM) asks a model of the costs what the target's actions would cost.

It needs no propensities, and is only as right as the model. Its terms vary little however wrong
that is, so the registry has it checked by the doubly robust estimator.
"""

import numpy as np

from harvest.bandits.estimators.base import Estimator, Mass
from harvest.bandits.estimators.cells import Cells, CostModel
from harvest.bandits.estimators.weighted_log import WeightedLog
from harvest.core.arrays import Floats


class DirectMethod(Estimator):
    """The estimate is the mean of Σ π(a|x) ĉ(x, a), for target π and predicted cost ĉ."""

    needs_propensities = False

    def terms(self, log: WeightedLog, cost: Floats, model: CostModel) -> Floats:
        """Return the cost that the model expects of the target at each decision."""
        return expected_costs(log.target, model())

    def mass(self, log: WeightedLog, cells: Cells) -> Mass:
        """Share the target's choices that fall in a cell among the outcomes logged there."""
        by_cell = cells.target_mass(log.target)
        return lambda rows: by_cell[cells.logged[rows]]


def expected_costs(target: Floats, predicted: Floats) -> Floats:
    """Average each decision's predicted costs over the target's chances of the actions."""
    return np.asarray(np.einsum("ij,ij->i", target, predicted))
