"""A wait for each machine, by Vowpal Wabbit's cost-sensitive learner."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from vowpalwabbit import Workspace

from harvest.bandits.encoding import Encoding
from harvest.bandits.vowpal import feature_text
from harvest.core.arrays import Floats

# Enough passes are made to see this many examples, and no more than that many are needed.
EXAMPLES_TO_CONVERGE = 50_000
MOST_PASSES = 20


class WaitLearner:
    """Predicts each wait's downtime for one VM, linear in the context, and takes the lowest."""

    def __init__(self, context: pl.DataFrame, weight: Floats) -> None:
        self.encoding = Encoding(context)
        # Cost-sensitive examples carry no weight. Under squared loss, scaling both sides is one.
        self.root = np.sqrt(weight / weight.mean())
        self.features = [
            (np.broadcast_to(index, len(weight)), np.broadcast_to(value, len(weight)))
            for index, value in self.encoding.features
        ]

    def examples(self, rows: np.ndarray) -> pl.Series:
        """The part of each example that no outcome changes."""
        scaled = [(index[rows], value[rows] * self.root[rows]) for index, value in self.features]
        return feature_text(scaled, len(rows))

    def fit(self, rows: np.ndarray, downtime: Floats) -> Floats:
        """From a table of every wait's downtime, use these rows. Returns weights by wait."""
        passes = min(MOST_PASSES, -(-EXAMPLES_TO_CONVERGE // len(rows)))
        # SGD ends near the examples that it saw last, so they must not be one stretch of the log.
        rows = np.random.default_rng(0).permutation(rows)[: 4 * EXAMPLES_TO_CONVERGE]
        return self.learn(rows, self.examples(rows), downtime[rows], passes)

    def learn(self, rows: np.ndarray, examples: pl.Series, downtime: Floats, passes: int) -> Floats:
        """`downtime` has a row for each example, with NaN for a wait whose outcome is hidden."""
        # Only differences between waits matter, and SGD's steps suit costs of about 1.
        hidden = np.isnan(downtime).any()
        cost = downtime - (np.nanmean(downtime) if hidden else downtime.mean(axis=1, keepdims=True))
        unit = float(np.nanstd(cost)) or 1
        cost = (cost / unit * self.root[rows, None]).round(4)
        labels = [
            pl.format(f"{number}:{{}} ", pl.Series(column, nan_to_null=True))
            for number, column in enumerate(cost.T, start=1)
        ]
        lines = pl.select(pl.concat_str(*labels, examples, ignore_nulls=True))
        waits, slots = cost.shape[1], len(self.encoding.slots)
        # The waits' weights for one feature lie side by side, padded to a power of two.
        stride = 1 << (waits - 1).bit_length()
        with tempfile.TemporaryDirectory(prefix="harvest-") as scratch:
            data = Path(scratch, "examples")
            lines.write_csv(data, include_header=False, quote_style="never")
            options = f"--csoaa {waits} --noconstant --quiet -b {(slots * stride).bit_length()}"
            options += f" --holdout_off --passes {passes} -c" * (passes > 1)
            workspace = Workspace(arg_list=[*options.split(), "-d", str(data)])
            weights = [workspace.get_weight(index) for index in range(slots * stride)]
            workspace.finish()
        return np.reshape(weights, (slots, stride)).T[:waits] * unit

    def choose(self, weights: Floats, rows: np.ndarray) -> np.ndarray:
        scores = sum(weights[:, index[rows]] * value[rows] for index, value in self.features)
        return np.asarray(np.argmin(scores, axis=0))
