"""A contextual policy for any table of decisions, by Vowpal Wabbit."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from harvest.bandits import vowpal
from harvest.bandits.decisions import Decisions
from harvest.bandits.policy import ActionTerm, FittedTo, TablePolicy
from harvest.bandits.regression import common_values
from harvest.core.arrays import Floats
from harvest.core.errors import InputError

# A rarer value could name a person, and is too rare to learn from.
LEAST_ROWS_FOR_VALUE = 10


def fingerprint(cost: Floats) -> FittedTo:
    digest = hashlib.sha256(np.round(cost, 9).tobytes()).hexdigest()[:16]
    return FittedTo(rows=len(cost), digest=digest)


def rows_seen(fitted: Iterable[FittedTo | None], cost: Floats) -> int:
    """How many leading rows trained any of these policies."""
    seen = max((f.rows for f in fitted if f and f == fingerprint(cost[: f.rows])), default=0)
    if seen == len(cost):
        raise InputError("The policy was trained on all these rows. Score it on later ones.")
    return seen


class Encoding:
    """A context as Vowpal Wabbit's features, and their weights as a policy's terms."""

    def __init__(self, context: pl.DataFrame) -> None:
        # For each weight of an action: its term, and the scale of the value that it was fitted on.
        self.slots: list[tuple[ActionTerm, float]] = [(ActionTerm(weight=0, action=""), 1)]
        self.features: list[vowpal.Feature] = [(0, 1.0)]
        for column in context:
            term = ActionTerm(weight=0, action="", feature=column.name)
            if column.dtype == pl.String:
                self._add_category(column, term)
            elif column.drop_nulls().n_unique() > 1:
                numbers = column.fill_null(strategy="mean").to_numpy()
                centre, scale = numbers.mean(), numbers.std()
                self.features.append((len(self.slots), (numbers - centre) / scale))
                self.slots.append((term.model_copy(update={"centre": centre}), scale))

    def _add_category(self, column: pl.Series, term: ActionTerm) -> None:
        values = [v for v in common_values(column) if (column == v).sum() >= LEAST_ROWS_FOR_VALUE]
        if values:
            place = column.replace_strict(values, range(len(values)), default=0).to_numpy()
            known = column.is_in(values).fill_null(False).to_numpy()
            self.features.append((len(self.slots) + place, known.astype(float)))
            self.slots += [(term.model_copy(update={"equals": value}), 1) for value in values]

    def policy(
        self, actions: Sequence[str], weights: Floats, fitted_to: FittedTo | None = None
    ) -> TablePolicy:
        """`weights` has a row for each action, and a column for each slot."""
        score = [
            term.model_copy(update={"action": name, "weight": weight / scale})
            for name, row in zip(actions, weights.tolist(), strict=True)
            for (term, scale), weight in zip(self.slots, row, strict=True)
        ]
        return TablePolicy(actions=tuple(actions), score=tuple(score), fitted_to=fitted_to)


def train_table_policy(decisions: Decisions, propensity: Floats) -> TablePolicy:
    """Predict each action's cost, linear in the numbers and the categories, and take the lowest."""
    taken, action = np.unique(decisions.action, return_inverse=True)
    encoding = Encoding(decisions.context)
    width = len(encoding.slots)
    # SGD's steps suit costs of about 1, whatever their unit.
    level, unit = decisions.cost.mean(), decisions.cost.std() or 1
    own = [
        [(n * width + index, value) for index, value in encoding.features]
        for n in range(len(taken))
    ]
    model = vowpal.fit(own, action, (decisions.cost - level) / unit, propensity)
    weights = model.weights.reshape(len(taken), width) * unit
    weights[:, 0] += level
    actions = [decisions.actions[index] for index in taken]
    return encoding.policy(actions, weights, fingerprint(decisions.cost))
