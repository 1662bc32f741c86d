"""This module trains a contextual bandit with Vowpal Wabbit, and exports it as plain weights."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from vowpalwabbit import Workspace

from harvest.core.arrays import Floats

# Enough passes are made to see this many examples, since one pass over few leaves SGD short.
EXAMPLES_TO_CONVERGE = 300_000
MOST_PASSES = 200
EXAMPLES_TO_VERIFY = 200
# Vowpal Wabbit's table of weights has 2 ** bits places, and this many bits by default.
DEFAULT_BITS = 18

# A feature is a weight's index and the value that it multiplies. Either may vary from decision to
# decision. Features go by number, so no hashes collide and no user's text reaches an example.
Feature = tuple[int | np.ndarray, float | Floats]


@dataclass(frozen=True)
class Model:
    """A model is the learned weights, with Vowpal Wabbit's own costs to check an export against.

    `predictions` has a row for each of the first decisions, and a column for each action.
    """

    weights: Floats
    predictions: Floats

    def export_error(self, scores: Floats) -> float:
        """Return the most by which an exported policy's scores differ from the predictions."""
        return float(np.abs(scores[: len(self.predictions)] - self.predictions).max())


def fit(
    actions: Sequence[Sequence[Feature]], chosen: np.ndarray, cost: Floats, propensity: Floats
) -> Model:
    """Learn a cost that is linear in each action's features, from logged decisions."""
    count = len(chosen)
    weight_count = 1 + max(int(np.max(index)) for action in actions for index, _ in action)
    lines = [feature_text(features, count) for features in actions]
    examples = _labelled(lines, chosen, cost, propensity)
    # SGD ends near the examples that it saw last, so they must not be one stretch of the log.
    shuffled = examples.sample(fraction=1, shuffle=True, seed=0)

    passes = min(MOST_PASSES, math.ceil(EXAMPLES_TO_CONVERGE / count))
    bits = max(DEFAULT_BITS, weight_count.bit_length())
    # mtr is the one reduction whose scores track the cost itself.
    options = f"--cb_adf --cb_type mtr -b {bits} --holdout_off --passes {passes} -c"
    with trained_on(shuffled, options) as workspace:
        weights = read_weights(workspace, weight_count)
        first_decisions = zip(*(line.head(EXAMPLES_TO_VERIFY) for line in lines), strict=True)
        predictions = np.array([workspace.predict(list(one)) for one in first_decisions])
    return Model(weights, predictions)


def feature_text(features: Sequence[Feature], count: int) -> pl.Series:
    """Write the features of `count` examples, each as a line such as `| 0:1.0 3:0.25`."""
    words = []
    for index, value in features:
        indices = pl.Series(np.broadcast_to(index, count))
        values = pl.Series(np.broadcast_to(value, count), dtype=pl.Float32)
        words.append(pl.format("{}:{}", indices, values))
    return pl.select(pl.concat_str(pl.lit("|"), *words, separator=" ")).to_series()


@contextmanager
def trained_on(examples: pl.DataFrame, options: str) -> Iterator[Workspace]:
    """Yield Vowpal Wabbit, once it has learned from a column of examples in its text format."""
    with tempfile.TemporaryDirectory(prefix="harvest-") as scratch:
        data = Path(scratch, "examples")
        examples.write_csv(data, include_header=False, quote_style="never")
        arguments = [*options.split(), "--noconstant", "--quiet", "-d", str(data)]
        workspace = Workspace(arg_list=arguments)
        try:
            yield workspace
        finally:
            workspace.finish()


def read_weights(workspace: Workspace, count: int) -> Floats:
    """Return the first `count` of the weights that Vowpal Wabbit has learned."""
    return np.array([workspace.get_weight(index) for index in range(count)])


def _labelled(
    lines: Sequence[pl.Series], chosen: np.ndarray, cost: Floats, propensity: Floats
) -> pl.DataFrame:
    """An example has a line for each action and then an empty one. The chosen line has a label."""
    logged = pl.DataFrame({"chosen": chosen, "cost": cost, "propensity": propensity})
    label = pl.format("0:{}:{} ", pl.col("cost").cast(pl.Float32), "propensity")
    labelled = [
        pl.when(pl.col("chosen") == action).then(label).otherwise(pl.lit("")) + line
        for action, line in enumerate(lines)
    ]
    return logged.select(pl.concat_str(labelled, separator="\n") + "\n")
