"""This module turns a model of mean costs into a model of whole distributions.

Decisions with the same action and a like predicted cost form a cell. The distribution of an
action's outcome, in any context, is taken to be that of the logged outcomes in its cell.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from harvest.core.arrays import Floats

ROWS_PER_CELL = 200
MOST_CELLS_PER_ACTION = 10

# A function that gives a predicted cost for each decision (a row) and action (a column). The model
# is fitted on the first call, so an estimator that needs none does not pay for it.
CostModel = Callable[[], Floats]


class Cells:
    """These are a log's cells. Nothing is computed until an estimator asks."""

    def __init__(self, action: np.ndarray, model: CostModel) -> None:
        self._action = action
        self._model = model

    @cached_property
    def of_each_action(self) -> np.ndarray:
        """This has the cell of each decision (a row) under each action (a column)."""
        predicted = self._model()
        cells = np.empty(predicted.shape, np.intp, order="F")
        for action in range(predicted.shape[1]):
            edges = _edges(predicted[self._action == action, action])
            cells[:, action] = edges.searchsorted(predicted[:, action], "right")
            cells[:, action] += action * MOST_CELLS_PER_ACTION
        return cells

    @cached_property
    def logged(self) -> np.ndarray:
        """This has the cell of each decision under the action that was taken."""
        rows = np.arange(len(self._action))
        return np.asarray(self.of_each_action[rows, self._action])

    def per_outcome(self, cells: np.ndarray, amounts: Floats | None = None) -> Floats:
        """Add up amounts (1 by default) by cell, and divide by the cells' logged outcomes."""
        totals = np.bincount(cells, amounts, minlength=len(self._sizes))
        return np.asarray(totals / self._sizes)

    def target_mass(self, target: Floats) -> Floats:
        """Return, by cell, the mass that a policy's choices give to each outcome in it."""
        masses = [
            self.per_outcome(cells, chances)
            for cells, chances in zip(self.of_each_action.T, target.T, strict=True)
        ]
        return np.asarray(np.sum(masses, axis=0))

    def chances(self, happened: np.ndarray) -> Floats:
        """Predict an event's chance for each decision and action, from where it `happened`."""
        share = self.per_outcome(self.logged[happened])
        return share.take(self.of_each_action.T).T

    @cached_property
    def _sizes(self) -> np.ndarray:
        count = self.of_each_action.shape[1] * MOST_CELLS_PER_ACTION
        return np.maximum(np.bincount(self.logged, minlength=count), 1)


def _edges(predicted: Floats) -> Floats:
    """Return the costs that divide one action's predictions into cells of about equal size."""
    if len(predicted) == 0:
        return predicted
    count = int(np.clip(len(predicted) // ROWS_PER_CELL, 1, MOST_CELLS_PER_ACTION))
    starts = np.arange(count) * len(predicted) // count
    return np.unique(np.sort(predicted)[starts])[1:]
