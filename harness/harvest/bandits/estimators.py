"""Contextual-bandit estimators. Each gives one term a decision, and their mean is the estimate.

All assume that a decision does not change the contexts of later ones.
"""

from collections.abc import Callable, Collection

import numpy as np

from harvest.core.arrays import Floats
from harvest.core.errors import InputError


class Trial:
    """A log set against a target policy. `target` has a chance for each decision and action."""

    def __init__(self, action: np.ndarray, propensity: Floats, target: Floats) -> None:
        self.action, self.propensity, self.target = action, propensity, target
        self.weight: Floats = self.of_logged_action(target) / propensity
        self.total = float(self.weight.sum())
        self.squares = float(np.einsum("i,i", self.weight, self.weight))

    @property
    def effective_sample_size(self) -> float:
        """How many equally weighted decisions would be as informative (Kish)."""
        return self.total**2 / self.squares if self.squares else 0.0

    def of_logged_action(self, table: np.ndarray) -> np.ndarray:
        """One flat index is several times as fast as a pair, whichever way the table lies."""
        if table.strides[0] == 0 and len(table):
            return np.asarray(table[0].take(self.action))
        rows, width = table.shape
        by_column = table.flags.f_contiguous
        place = np.arange(rows) if by_column else np.arange(0, rows * width, width)
        place += self.action * rows if by_column else self.action
        return np.asarray(table.ravel("F" if by_column else "C").take(place))


# Called only by the estimators that need a predicted cost for each decision and action.
Model = Callable[[], Floats]
Estimator = Callable[[Trial, Floats, Model], Floats]


def ips(trial: Trial, cost: Floats, model: Model | None = None) -> Floats:
    """w c, with w = π(a|x) / p. Section 4 of "Harvesting Randomness to Optimize Distributed
    Systems"."""
    return trial.weight * cost


def snips(trial: Trial, cost: Floats, model: Model | None = None) -> Floats:
    """Σ w c / Σ w, linearised so that the terms' spread is the ratio's. From "The
    Self-Normalized Estimator for Counterfactual Learning"."""
    value = np.einsum("i,i", trial.weight, cost) / trial.total
    return np.asarray(value + (cost - value) * trial.weight * (len(cost) / trial.total))


def direct(trial: Trial, cost: Floats, model: Model) -> Floats:
    """Σ π(a|x) ĉ(x, a): the model's word alone."""
    return np.asarray(np.einsum("ij,ij->i", trial.target, model()))


def doubly_robust(trial: Trial, cost: Floats, model: Model) -> Floats:
    """The direct method plus w (c − ĉ). From "Doubly Robust Policy Evaluation and Learning"."""
    predicted = model()
    error = cost - trial.of_logged_action(predicted)
    return np.asarray(direct(trial, cost, lambda: predicted) + error * trial.weight)


ESTIMATORS: dict[str, Estimator] = {"ips": ips, "snips": snips, "dm": direct, "dr": doubly_robust}


def check_estimators(names: Collection[str], others: Collection[str] = ()) -> None:
    known = [*others, *ESTIMATORS]
    if strangers := set(names) - set(known):
        raise InputError(
            f"There is no estimator {min(strangers)!r}. Choose from: {', '.join(known)}."
        )
