"""Quantiles under a target policy, from any bandit estimator."""

from collections.abc import Sequence

import numpy as np

from harvest.arrays import Floats
from harvest.errors import InputError
from harvest.estimators.bandit import ESTIMATORS, Model, Trial
from harvest.intervals import Interval, half_width

ROWS_PER_CELL = 200
MOST_CELLS_PER_ACTION = 10


def check_levels(levels: Sequence[float]) -> None:
    if not all(0 < level < 1 for level in levels):
        raise InputError("A quantile lies between 0 and 1, as in --quantile 0.95.")


class Distribution:
    """Each estimator's chance that the cost exceeds t is a weighted count of the logged costs.

    For that chance, the model of dm and dr is the share of such costs in a cell: the decisions
    with the same action and a like predicted cost.
    """

    def __init__(
        self, trial: Trial, cost: Floats, order: np.ndarray, estimator: str, model: Model
    ) -> None:
        self.trial, self.cost, self.estimator = trial, cost, estimator
        self.descending = cost[order]
        if estimator in ("ips", "snips"):
            mass = trial.weight / (trial.weight.mean() if estimator == "snips" else 1)
        else:
            self.cells = _cells(trial, model())
            self.logged = trial.of_logged_action(self.cells).astype(np.intp)
            wanted = np.bincount(self.cells.ravel(), trial.target.ravel())
            mass = wanted[self.logged] / np.bincount(self.logged)[self.logged]
            if estimator == "dr":
                mass += trial.weight - self._cell_means(trial.weight)[self.logged]
        self.tail = np.maximum.accumulate(mass[order].cumsum()) / len(cost)

    def quantile(self, level: float) -> Interval:
        """The interval of the tail's share, mapped back to costs (Woodruff, 1952)."""
        value = self._cost_at(1 - level)
        beyond = (self.cost > value).astype(float)
        estimate = ESTIMATORS["dr" if self.estimator == "dm" else self.estimator]
        terms = estimate(self.trial, beyond, lambda: self._cell_means(beyond)[self.cells])
        half = half_width(terms) + (
            abs(terms.mean() - (1 - level)) if self.estimator == "dm" else 0
        )
        # With no cost beyond it, the log puts no upper bound on the quantile.
        unbounded = (1 - level) * self.trial.effective_sample_size < 3
        high = np.inf if unbounded else self._cost_at(1 - level - half)
        return Interval(value, self._cost_at(1 - level + half), high)

    def _cost_at(self, tail: float) -> float:
        place = self.tail.searchsorted(max(tail, 0) + 1e-12, "right")
        return float(self.descending[min(int(place), len(self.tail) - 1)])

    def _cell_means(self, values: Floats) -> Floats:
        size = int(self.cells.max()) + 1
        counts = np.bincount(self.logged, minlength=size)
        return np.bincount(self.logged, values, minlength=size) / np.maximum(counts, 1)


def _cells(trial: Trial, predicted: Floats) -> np.ndarray:
    cells = np.empty(predicted.shape, np.intp)
    for action in range(predicted.shape[1]):
        own = np.sort(predicted[trial.action == action, action])
        count = int(np.clip(len(own) // ROWS_PER_CELL, 1, MOST_CELLS_PER_ACTION))
        edges = np.unique(own[np.arange(count) * len(own) // count])[1:] if len(own) else own
        cells[:, action] = action * MOST_CELLS_PER_ACTION + edges.searchsorted(
            predicted[:, action], "right"
        )
    return cells
