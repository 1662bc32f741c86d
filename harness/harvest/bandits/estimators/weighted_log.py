"""This module sets a log against a target policy, which is where every estimator starts."""

import numpy as np

from harvest.core.arrays import Floats


class WeightedLog:
    """A weighted log is a log's decisions, each with its importance weight under a target policy.

    `target` has the policy's chance of each action (a column) at each decision (a row). A
    decision's `weight` is w = π(a|x) / p: how many times as likely the target is to take the logged
    action as the logging policy was.
    """

    def __init__(self, action: np.ndarray, propensity: Floats, target: Floats) -> None:
        self.action = action
        self.propensity = propensity
        self.target = target
        self.weight: Floats = self.of_logged_action(target) / propensity
        self.total_weight = float(self.weight.sum())
        self.total_squared_weight = float(np.einsum("i,i", self.weight, self.weight))

    def __len__(self) -> int:
        return len(self.action)

    @property
    def effective_sample_size(self) -> float:
        """This many equally weighted decisions would be as informative (Kish)."""
        if self.total_squared_weight == 0:
            return 0.0
        return self.total_weight**2 / self.total_squared_weight

    def of_logged_action(self, table: np.ndarray) -> np.ndarray:
        """Return each row's cell in the column of the action that was taken.

        This is `table[np.arange(rows), action]`, by one flat index, which is several times as fast.
        """
        rows, width = table.shape
        repeats_one_row = rows > 0 and table.strides[0] == 0
        if repeats_one_row:
            return np.asarray(table[0].take(self.action))
        if table.flags.f_contiguous:
            places = np.arange(rows)
            places += self.action * rows
            return np.asarray(table.ravel("F").take(places))
        places = np.arange(0, rows * width, width)
        places += self.action
        return np.asarray(table.ravel("C").take(places))
