"""Contextual-bandit estimators. Each gives one term a decision, and their mean is the estimate.

All assume that a decision does not change the contexts of later ones.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harvest.arrays import Floats
from harvest.errors import InputError


@dataclass(frozen=True)
class Trial:
    """A log set against a target policy. `target` has a chance for each decision and action."""

    action: np.ndarray
    propensity: Floats
    target: Floats

    @cached_property
    def weight(self) -> Floats:
        return self.of_logged_action(self.target) / self.propensity

    @property
    def effective_sample_size(self) -> float:
        """How many equally weighted decisions would be as informative (Kish)."""
        squares = self.weight @ self.weight
        return float(self.weight.sum() ** 2 / squares) if squares else 0.0

    def of_logged_action(self, table: Floats) -> Floats:
        return np.asarray(table[np.arange(len(self.action)), self.action])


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
    share = trial.weight / trial.weight.mean()
    value = (share * cost).mean()
    return np.asarray(value + share * (cost - value))


def direct(trial: Trial, cost: Floats, model: Model) -> Floats:
    """Σ π(a|x) ĉ(x, a): the model's word alone."""
    return np.asarray(np.einsum("ij,ij->i", trial.target, model()))


def doubly_robust(trial: Trial, cost: Floats, model: Model) -> Floats:
    """The direct method plus w (c − ĉ). From "Doubly Robust Policy Evaluation and Learning"."""
    return direct(trial, cost, model) + trial.weight * (cost - trial.of_logged_action(model()))


ESTIMATORS: dict[str, Estimator] = {"ips": ips, "snips": snips, "dm": direct, "dr": doubly_robust}


def check_estimators(names: Collection[str], others: Collection[str] = ()) -> None:
    known = [*others, *ESTIMATORS]
    if strangers := set(names) - set(known):
        raise InputError(
            f"There is no estimator {min(strangers)!r}. Choose from: {', '.join(known)}."
        )
