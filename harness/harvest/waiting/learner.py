"""This module learns a wait for each machine, by Vowpal Wabbit's cost-sensitive learner.

An incident implies the cost of many waits at once. So each example labels every wait with a cost,
where a bandit's would label only one.
"""

import math

import numpy as np
import polars as pl

from harvest.bandits import vowpal
from harvest.bandits.encoding import Encoding
from harvest.core.arrays import Floats

# Enough passes are made to see this many examples.
EXAMPLES_TO_CONVERGE = 50_000
MOST_PASSES = 20
MOST_EXAMPLES = 200_000
DECIMALS_OF_COST = 4


class WaitLearner:
    """This learner predicts each wait's downtime for one VM, linear in the context.

    Its weights have a row for each wait, and a column for each slot of its `encoding`.
    """

    def __init__(self, context: pl.DataFrame, weight: Floats) -> None:
        self.encoding = Encoding(context)
        # Cost-sensitive examples carry no weight. Under squared loss, to multiply an example's
        # features and costs by the root of its weight comes to the same.
        self._root_weight = np.sqrt(weight / weight.mean())
        self._features = [
            (np.broadcast_to(index, len(weight)), np.broadcast_to(value, len(weight)))
            for index, value in self.encoding.features
        ]

    def examples(self, rows: np.ndarray) -> pl.Series:
        """Write the features of these incidents, as examples that still lack their costs."""
        root_weight = self._root_weight[rows]
        scaled = [(index[rows], value[rows] * root_weight) for index, value in self._features]
        return vowpal.feature_text(scaled, len(rows))

    def fit(self, rows: np.ndarray, downtime: Floats) -> Floats:
        """Learn weights from these rows of a table of every incident's downtime by wait."""
        passes = min(MOST_PASSES, math.ceil(EXAMPLES_TO_CONVERGE / len(rows)))
        # SGD ends near the examples that it saw last, so they must not be one stretch of the log.
        rows = np.random.default_rng(0).permutation(rows)[:MOST_EXAMPLES]
        return self.learn(rows, self.examples(rows), downtime[rows], passes)

    def learn(self, rows: np.ndarray, examples: pl.Series, downtime: Floats, passes: int) -> Floats:
        """Learn weights from examples in the order given.

        `downtime` has a row for each example, with NaN for a wait whose outcome is hidden.
        """
        # Only differences between waits matter, and SGD's steps suit costs of about 1.
        cost = _centred(downtime)
        scale = float(np.nanstd(cost)) or 1
        labelled = _labelled(examples, cost / scale * self._root_weight[rows, None])

        waits = cost.shape[1]
        slots = len(self.encoding.slots)
        # The waits' weights for one feature lie side by side, padded to a power of two.
        stride = 1 << (waits - 1).bit_length()
        options = f"--csoaa {waits} -b {(slots * stride).bit_length()}"
        if passes > 1:
            options += f" --holdout_off --passes {passes} -c"
        with vowpal.trained_on(labelled, options) as workspace:
            weights = vowpal.read_weights(workspace, slots * stride)
        return weights.reshape(slots, stride).T[:waits] * scale

    def choose(self, weights: Floats, rows: np.ndarray) -> np.ndarray:
        """Return, for each of these incidents, the wait with the lowest predicted downtime."""
        scores = sum(weights[:, index[rows]] * value[rows] for index, value in self._features)
        return np.asarray(np.argmin(scores, axis=0))


def _centred(downtime: Floats) -> Floats:
    """Take away each incident's own mean, or the mean of all where some outcomes are hidden."""
    if np.isnan(downtime).any():
        return np.asarray(downtime - np.nanmean(downtime))
    return np.asarray(downtime - downtime.mean(axis=1, keepdims=True))


def _labelled(examples: pl.Series, cost: Floats) -> pl.DataFrame:
    """Put the known costs before each example, as in `1:0.5 3:-0.2 | 0:1.0`."""
    labels = [
        pl.format(f"{number}:{{}} ", pl.Series(column, nan_to_null=True))
        for number, column in enumerate(cost.round(DECIMALS_OF_COST).T, start=1)
    ]
    return pl.select(pl.concat_str(*labels, examples, ignore_nulls=True))
