"""A balancing policy: a score for each server, and a rule that chooses from the scores."""

from typing import Annotated, Literal

from pydantic import Field

from harvest.policies.formats.common import MAX_FACTORS, Lowest, Part, PolicyFile

BalancingFeature = Literal["connections", "average_time", "peak_ewma"]
Weights = dict[str, Annotated[float, Field(gt=0)]]


class ServerTerm(Part):
    """Adds weight × the product of the features to one server's score, or to every server's."""

    weight: float
    features: tuple[BalancingFeature, ...] = Field((), max_length=MAX_FACTORS)
    server: str | None = None


class Rotation(Part):
    """The lowest score. Tied servers take turns by weight (1 unless given), as in Nginx."""

    kind: Literal["rotation"] = "rotation"
    weights: Weights = Field(default_factory=dict)


class Weighted(Part):
    """A draw in proportion to the score. A score of 0 or less is never drawn."""

    kind: Literal["weighted"] = "weighted"


class BestOfTwo(Part):
    """Two distinct servers drawn by weight (1 unless given), then the lower score."""

    kind: Literal["best_of_two"] = "best_of_two"
    weights: Weights = Field(default_factory=dict)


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
