"""A contextual policy for any table of decisions, by Vowpal Wabbit."""

import hashlib

import numpy as np
import polars as pl

from harvest.arrays import Floats
from harvest.estimators.models import common_values
from harvest.learners import vowpal
from harvest.logs.decisions import Decisions
from harvest.policies.formats.table import ActionTerm, FittedTo, TablePolicy

# A rarer value could name a person, and is too rare to learn from.
LEAST_ROWS_FOR_VALUE = 10


def fingerprint(decisions: Decisions) -> FittedTo:
    digest = hashlib.sha256(np.round(decisions.cost, 9).tobytes()).hexdigest()[:16]
    return FittedTo(rows=len(decisions), digest=digest)


def train_table_policy(decisions: Decisions, propensity: Floats) -> TablePolicy:
    """Predict each action's cost, linear in the numbers and the categories, and take the lowest."""
    taken, action = np.unique(decisions.action, return_inverse=True)
    actions = [decisions.actions[index] for index in taken]
    # For each weight of an action: its term, and the scale of the value that it was fitted on.
    slots: list[tuple[ActionTerm, float]] = [(ActionTerm(weight=0, action=""), 1)]
    features: list[vowpal.Feature] = [(0, 1.0)]
    for column in decisions.context:
        term = ActionTerm(weight=0, action="", feature=column.name)
        if column.dtype == pl.String:
            values = [
                v for v in common_values(column) if (column == v).sum() >= LEAST_ROWS_FOR_VALUE
            ]
            if values:
                place = column.replace_strict(values, range(len(values)), default=0).to_numpy()
                known = column.is_in(values).fill_null(False).to_numpy()
                features.append((len(slots) + place, known.astype(float)))
                slots += [(term.model_copy(update={"equals": value}), 1) for value in values]
        elif column.drop_nulls().n_unique() > 1:
            numbers = column.fill_null(strategy="mean").to_numpy()
            features.append((len(slots), (numbers - numbers.mean()) / numbers.std()))
            slots.append((term.model_copy(update={"centre": numbers.mean()}), numbers.std()))

    # SGD's steps suit costs of about 1, whatever their unit.
    level, unit = decisions.cost.mean(), decisions.cost.std() or 1
    own = [
        [(n * len(slots) + index, value) for index, value in features] for n in range(len(taken))
    ]
    model = vowpal.fit(own, action, (decisions.cost - level) / unit, propensity)
    weights = model.weights.reshape(len(taken), len(slots)) * unit
    weights[:, 0] += level
    score = [
        term.model_copy(update={"action": name, "weight": weight / scale})
        for name, row in zip(actions, weights.tolist(), strict=True)
        for (term, scale), weight in zip(slots, row, strict=True)
    ]
    return TablePolicy(actions=tuple(actions), score=tuple(score), fitted_to=fingerprint(decisions))
