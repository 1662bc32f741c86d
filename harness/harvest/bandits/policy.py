"""This is the format of a policy file for a table of decisions."""

from typing import Literal, Self

from pydantic import Field, model_validator

from harvest.core.policy_file import Lowest, Part, PolicyFile


class ActionTerm(Part):
    """A term adds its weight, times a value, to one action's score.

    With no `feature`, the value is 1. With `equals`, it is 1 where that column has that text, and
    0 elsewhere. Otherwise it is the column's number less `centre`, or 0 where that is missing.
    """

    weight: float
    action: str
    feature: str | None = None
    equals: str | None = None
    centre: float = 0


class FittedTo(Part):
    """This is a fingerprint of the first rows, which trained a policy and so must not score it."""

    rows: int = Field(ge=1)
    digest: str


class TablePolicy(PolicyFile):
    """A table policy scores each action with its predicted cost, and takes the lowest."""

    system: Literal["table"] = "table"
    actions: tuple[str, ...] = Field(min_length=1)
    score: tuple[ActionTerm, ...]
    rule: Lowest = Lowest()
    fitted_to: FittedTo | None = None

    @model_validator(mode="after")
    def _scores_its_own_actions(self) -> Self:
        unknown = {term.action for term in self.score} - set(self.actions)
        if unknown:
            raise ValueError(f"{min(unknown)!r} is scored, and is not among the actions")
        return self
