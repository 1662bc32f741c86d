"""Contextual-bandit training with Vowpal Wabbit, exported as plain weights."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from vowpalwabbit import Workspace

from harvest.core.arrays import Floats

# Enough passes are made to see this many examples, since one pass over few leaves SGD short.
EXAMPLES_TO_CONVERGE = 300_000
MAX_PASSES = 200
EXAMPLES_TO_VERIFY = 200

# A weight's index and the value that it multiplies; either may vary from decision to decision.
# Features go by number, so no hashes collide and no user's text reaches an example.
Feature = tuple[int | np.ndarray, float | Floats]


@dataclass(frozen=True)
class Model:
    """`predictions` are Vowpal Wabbit's own costs for each action of the first decisions."""

    weights: Floats
    predictions: Floats

    def export_error(self, scores: Floats) -> float:
        """The largest difference from the scores that the exported weights give."""
        return float(np.abs(scores[: len(self.predictions)] - self.predictions).max())


def fit(
    actions: Sequence[Sequence[Feature]], chosen: np.ndarray, cost: Floats, propensity: Floats
) -> Model:
    """Learn a cost that is linear in each action's features, from (action, cost, propensity)."""
    size = 1 + max(int(np.max(index)) for action in actions for index, _ in action)
    labels = pl.DataFrame({"chosen": chosen, "cost": cost, "propensity": propensity})
    lines = [feature_text(features, len(labels)) for features in actions]
    label = pl.format("0:{}:{} ", pl.col("cost").cast(pl.Float32), "propensity")
    labelled = [
        pl.when(pl.col("chosen") == action).then(label).otherwise(pl.lit("")) + line
        for action, line in enumerate(lines)
    ]
    examples = labels.select(pl.concat_str(labelled, separator="\n") + "\n")
    with tempfile.TemporaryDirectory(prefix="harvest-") as scratch:
        data = Path(scratch, "examples")
        # SGD ends near the examples that it saw last, so they must not be one stretch of the log.
        shuffled = examples.sample(fraction=1, shuffle=True, seed=0)
        shuffled.write_csv(data, include_header=False, quote_style="never")
        passes = min(MAX_PASSES, -(-EXAMPLES_TO_CONVERGE // len(labels)))
        # mtr is the one reduction whose scores track the cost itself.
        options = f"--cb_adf --cb_type mtr --noconstant --quiet --holdout_off --passes {passes} -c"
        bits = max(18, size.bit_length())
        workspace = Workspace(arg_list=[*options.split(), "-b", str(bits), "-d", str(data)])
        weights = np.array([workspace.get_weight(index) for index in range(size)])
        rows = zip(*(line.head(EXAMPLES_TO_VERIFY) for line in lines), strict=True)
        predictions = np.array([workspace.predict(list(row)) for row in rows])
        workspace.finish()
    return Model(weights, predictions)


def feature_text(features: Sequence[Feature], count: int) -> pl.Series:
    words = [
        pl.format(
            "{}:{}",
            pl.Series(np.broadcast_to(index, count)),
            pl.Series(np.broadcast_to(value, count), dtype=pl.Float32),
        )
        for index, value in features
    ]
    return pl.select(pl.concat_str(pl.lit("|"), *words, separator=" ")).to_series()
