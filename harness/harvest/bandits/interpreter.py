"""The interpreter of policies for a table's decisions."""

import numpy as np
import polars as pl

from harvest.bandits.policy import TablePolicy
from harvest.core.arrays import Floats


def scores(policy: TablePolicy, context: pl.DataFrame, rows: int) -> Floats:
    """Score each of the policy's actions (a column) for each decision (a row)."""
    total = np.zeros((rows, len(policy.actions)))
    for term in policy.score:
        value: Floats | float = 1.0
        if term.feature is not None and term.equals is not None:
            matches = context[term.feature].str.to_lowercase().eq_missing(term.equals.lower())
            value = matches.to_numpy()
        elif term.feature is not None:
            value = (context[term.feature] - term.centre).fill_null(0).to_numpy()
        total[:, policy.actions.index(term.action)] += term.weight * value
    return total
