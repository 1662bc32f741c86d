"""This module turns a context into a linear learner's features, and its weights into a policy."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from harvest.bandits.policy import ActionTerm, FittedTo, TablePolicy
from harvest.bandits.regression import common_values
from harvest.bandits.vowpal import Feature
from harvest.core.arrays import Floats

# A rarer value could name a person, and is too rare to learn from.
LEAST_ROWS_FOR_VALUE = 10


@dataclass(frozen=True)
class Slot:
    """A slot is what one of an action's weights multiplies: 1, a number, or a category's value.

    The learner sees a number less its `centre` and over its `scale`.
    """

    feature: str | None = None
    equals: str | None = None
    centre: float = 0
    scale: float = 1

    def term(self, action: str, weight: float) -> ActionTerm:
        """Return the policy's term for the weight that was learned in this slot."""
        return ActionTerm(
            weight=weight / self.scale,
            action=action,
            feature=self.feature,
            equals=self.equals,
            centre=self.centre,
        )


class Encoding:
    """An encoding is a context as `features`, whose indices are places in `slots`.

    The first slot is the constant.
    """

    def __init__(self, context: pl.DataFrame) -> None:
        self.slots = [Slot()]
        self.features: list[Feature] = [(0, 1.0)]
        for column in context:
            if column.dtype == pl.String:
                self._add_category(column)
            elif column.drop_nulls().n_unique() > 1:
                self._add_number(column)

    def policy(
        self, actions: Sequence[str], weights: Floats, fitted_to: FittedTo | None = None
    ) -> TablePolicy:
        """Make a policy from weights with a row for each action and a column for each slot."""
        terms = []
        for action, row in zip(actions, weights.tolist(), strict=True):
            for slot, weight in zip(self.slots, row, strict=True):
                terms.append(slot.term(action, weight))
        return TablePolicy(actions=tuple(actions), score=tuple(terms), fitted_to=fitted_to)

    def _add_number(self, column: pl.Series) -> None:
        numbers = column.fill_null(strategy="mean").to_numpy()
        slot = Slot(column.name, centre=numbers.mean(), scale=numbers.std())
        self.features.append((len(self.slots), (numbers - slot.centre) / slot.scale))
        self.slots.append(slot)

    def _add_category(self, column: pl.Series) -> None:
        """A category is one feature, whose index says which value each row has."""
        values = [
            value
            for value in common_values(column)
            if (column == value).sum() >= LEAST_ROWS_FOR_VALUE
        ]
        if not values:
            return
        place = column.replace_strict(values, range(len(values)), default=0).to_numpy()
        has_slot = column.is_in(values).fill_null(False).to_numpy()
        self.features.append((len(self.slots) + place, has_slot.astype(float)))
        self.slots += [Slot(column.name, equals=value) for value in values]
