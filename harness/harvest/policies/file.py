"""The policy file: a score over named features, and a rule that chooses from the scores."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from harvest.errors import InputError

# The C module has the same limits.
MAX_SAMPLES = 64
MAX_EVICTION_TERMS = 64
MAX_FACTORS = 4

BalancingFeature = Literal["connections", "average_time", "peak_ewma"]
Weights = dict[str, Annotated[float, Field(gt=0)]]
EvictionFeature = Literal[
    "idle", "age", "hits", "frequency", "size",
    "log_idle", "log_age", "log_hits", "log_frequency", "log_size",
]  # fmt: skip


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class PolicyFile(Part):
    format: Literal[1] = 1

    def save(self, path: Path) -> None:
        path.write_text(self.model_dump_json(indent=2, exclude_none=True) + "\n", encoding="utf-8")


class ServerTerm(Part):
    """Adds weight × the product of the features to one server's score, or to every server's."""

    weight: float
    features: tuple[BalancingFeature, ...] = Field((), max_length=MAX_FACTORS)
    server: str | None = None


class Lowest(Part):
    """The lowest score. Ties are split evenly."""

    kind: Literal["lowest"] = "lowest"


class Rotation(Part):
    """The lowest score. Tied servers take turns by weight (1 unless given), as in Nginx."""

    kind: Literal["rotation"] = "rotation"
    weights: Weights = {}


class Weighted(Part):
    """A draw in proportion to the score. A score of 0 or less is never drawn."""

    kind: Literal["weighted"] = "weighted"


class BestOfTwo(Part):
    """Two distinct servers drawn by weight (1 unless given), then the lower score."""

    kind: Literal["best_of_two"] = "best_of_two"
    weights: Weights = {}


class RandomWeights(Part):
    """As `weighted`, times a factor from 1 to `spread` that is redrawn `every` so many requests."""

    kind: Literal["random_weights"] = "random_weights"
    every: int = Field(ge=1)
    spread: float = Field(ge=1)


class BalancingPolicy(PolicyFile):
    system: Literal["nginx"] = "nginx"
    # A learned score means nothing for a server that it never saw, so it lists those it did.
    servers: tuple[str, ...] | None = None
    score: tuple[ServerTerm, ...]
    rule: Lowest | Rotation | Weighted | BestOfTwo | RandomWeights = Field(discriminator="kind")


class ItemTerm(Part):
    """Adds weight × the product of the features to an item's score."""

    weight: float
    features: tuple[EvictionFeature, ...] = Field((), max_length=MAX_FACTORS)


class LowestOfSample(Part):
    """The lowest score among `samples` distinct items, drawn uniformly."""

    kind: Literal["lowest"] = "lowest"
    samples: int = Field(ge=1, le=MAX_SAMPLES)


class EvictionPolicy(PolicyFile):
    system: Literal["redis"] = "redis"
    score: tuple[ItemTerm, ...] = Field(max_length=MAX_EVICTION_TERMS)
    rule: LowestOfSample
    history: int = Field(4, ge=0, le=64, description="absent keys remembered per resident key")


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


Policy = BalancingPolicy | EvictionPolicy | TablePolicy
_POLICY: TypeAdapter[Policy] = TypeAdapter(Annotated[Policy, Field(discriminator="system")])


def load_policy(path: str | Path) -> Policy:
    """Read a policy file of any system."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
        return _POLICY.validate_json(text, strict=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:]))
        raise InputError(
            f"{path} is not a policy file that this version reads: "
            f"{place + ': ' if place else ''}{first['msg']}. See docs/policies.md for the format."
        ) from None
