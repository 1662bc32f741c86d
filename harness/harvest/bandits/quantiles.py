"""Quantiles under a target policy, from any bandit estimator."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

from harvest.bandits.estimators import ESTIMATORS, Model, Trial
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.core.intervals import Interval, half_width

ROWS_PER_CELL = 200
MOST_CELLS_PER_ACTION = 10


def check_levels(levels: Sequence[float]) -> None:
    if not all(0 < level < 1 for level in levels):
        raise InputError("A quantile lies between 0 and 1, as in --quantile 0.95.")


class Outcomes:
    """What the quantiles of all policies need of a log.

    For the chance of an outcome above t, the model of dm and dr is the share of such outcomes in a
    cell: the decisions with the same action and a like predicted cost.
    """

    def __init__(self, values: Floats, action: np.ndarray, model: Model) -> None:
        self.values, self.action, self.model = values, action, model
        self.order = np.argsort(-values)

    @cached_property
    def cells(self) -> np.ndarray:
        """For each decision and action."""
        predicted = self.model()
        cells = np.empty(predicted.shape, np.intp, "F")
        for action in range(predicted.shape[1]):
            own = np.sort(predicted[self.action == action, action])
            count = int(np.clip(len(own) // ROWS_PER_CELL, 1, MOST_CELLS_PER_ACTION))
            edges = np.unique(own[np.arange(count) * len(own) // count])[1:] if len(own) else own
            cells[:, action] = edges.searchsorted(predicted[:, action], "right")
            cells[:, action] += action * MOST_CELLS_PER_ACTION
        return cells

    @cached_property
    def logged_cells(self) -> np.ndarray:
        return np.asarray(self.cells[np.arange(len(self.action)), self.action])

    @cached_property
    def cell_sizes(self) -> np.ndarray:
        size = self.cells.shape[1] * MOST_CELLS_PER_ACTION
        return np.maximum(np.bincount(self.logged_cells, minlength=size), 1)

    def cell_means(self, cells: np.ndarray, values: Floats | None = None) -> Floats:
        return np.asarray(np.bincount(cells, values, len(self.cell_sizes)) / self.cell_sizes)


class Distribution:
    """Each estimator's chance of an outcome above t is a weighted count of the logged ones."""

    def __init__(self, trial: Trial, outcomes: Outcomes, estimator: str) -> None:
        self.trial, self.outcomes, self.estimator = trial, outcomes, estimator
        self.tail = np.zeros(1)
        if estimator in ("dm", "dr"):
            columns = zip(outcomes.cells.T, trial.target.T, strict=True)
            self.of_cell = np.sum([outcomes.cell_means(*column) for column in columns], axis=0)
        if estimator == "dr":
            self.of_cell -= outcomes.cell_means(outcomes.logged_cells, trial.weight)

    def quantile(self, level: float) -> Interval:
        """The interval of the tail's share, mapped back to outcomes (Woodruff, 1952)."""
        value = self._value_at(1 - level)
        estimate = ESTIMATORS["dr" if self.estimator == "dm" else self.estimator]
        outcomes, beyond = self.outcomes, self.outcomes.values > value
        terms = estimate(
            self.trial,
            cast(Floats, beyond),
            lambda: outcomes.cell_means(outcomes.logged_cells[beyond]).take(outcomes.cells.T).T,
        )
        half = half_width(terms) + (
            abs(terms.mean() - (1 - level)) if self.estimator == "dm" else 0
        )
        # With no outcome beyond it, the log puts no upper bound on the quantile.
        unbounded = (1 - level) * self.trial.effective_sample_size < 3
        high = np.inf if unbounded else self._value_at(1 - level - half)
        return Interval(value, self._value_at(1 - level + half), high)

    def _value_at(self, tail: float) -> float:
        """Most quantiles lie among the few highest outcomes, so the count goes no further."""
        outcomes, tail = self.outcomes, max(tail, 0) + 1e-12
        while self.tail[-1] <= tail and len(self.tail) < len(outcomes.values):
            rows = outcomes.order[: max(4 * len(self.tail), len(outcomes.values) // 50, 2)]
            self.tail = np.maximum.accumulate(self._mass(rows).cumsum()) / len(outcomes.values)
        place = self.tail.searchsorted(tail, "right")
        return float(outcomes.values[outcomes.order[min(int(place), len(outcomes.values) - 1)]])

    def _mass(self, rows: np.ndarray) -> Floats:
        weight: Floats = self.trial.weight[rows]
        if self.estimator in ("dm", "dr"):
            modelled = self.of_cell[self.outcomes.logged_cells[rows]]
            return np.asarray(modelled + weight * (self.estimator == "dr"))
        return weight * (
            len(self.outcomes.values) / self.trial.total if self.estimator == "snips" else 1
        )
