"""A policy for a table of decisions: a predicted cost for each action."""

from typing import Literal, Self

from pydantic import Field, model_validator

from harvest.core.policy_file import Lowest, Part, PolicyFile


class ActionTerm(Part):
    """Adds to an action's score the weight, times a number less `centre` (0 if it is missing),
    or times 1 where a category `equals` the text."""

    weight: float
    action: str
    feature: str | None = None
    equals: str | None = None
    centre: float = 0


class FittedTo(Part):
    """Recognises the leading rows that a policy was trained on, so that they never score it."""

    rows: int = Field(ge=1)
    digest: str


class TablePolicy(PolicyFile):
    system: Literal["table"] = "table"
    actions: tuple[str, ...] = Field(min_length=1)
    score: tuple[ActionTerm, ...]
    rule: Lowest = Lowest()
    fitted_to: FittedTo | None = None

    @model_validator(mode="after")
    def _scores_its_own_actions(self) -> Self:
        if strangers := {term.action for term in self.score} - set(self.actions):
            raise ValueError(f"{min(strangers)!r} is scored, and is not among the actions")
        return self
