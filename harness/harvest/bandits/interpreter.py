"""This module applies a table policy to the rows of a table."""

import numpy as np
import polars as pl

from harvest.bandits.policy import ActionTerm, TablePolicy
from harvest.core.arrays import Floats
from harvest.tables.reader import Table


def scores(policy: TablePolicy, table: Table) -> Floats:
    """Score each of the policy's actions (a column) for each of the table's rows."""
    context = _read_features(policy, table)
    total = np.zeros((len(table.cells), len(policy.actions)))
    for term in policy.score:
        total[:, policy.actions.index(term.action)] += term.weight * _value(term, context)
    return total


def _read_features(policy: TablePolicy, table: Table) -> dict[str, pl.Series]:
    """Read each column that the policy names, as the categories or numbers that it expects."""
    is_category = {term.feature: term.equals is not None for term in policy.score if term.feature}
    context = {}
    for feature in is_category:
        name = table.column(feature)
        if is_category[feature]:
            # As with any label in a table, letter case does not matter.
            context[feature] = table.labels(name).str.to_lowercase()
        else:
            numbers = table.numbers(name)
            is_readable = numbers.is_not_null() | table.missing(name)
            table.require(name, is_readable, "is not a number, and the policy needs one")
            context[feature] = numbers
    return context


def _value(term: ActionTerm, context: dict[str, pl.Series]) -> Floats | float:
    if term.feature is None:
        return 1.0
    column = context[term.feature]
    if term.equals is not None:
        return column.eq_missing(term.equals.lower()).to_numpy()
    return (column - term.centre).fill_null(0).to_numpy()
