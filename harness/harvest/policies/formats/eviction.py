"""An eviction policy: a score for each item, of which the lowest in a sample goes."""

from typing import Literal

from pydantic import Field

from harvest.policies.formats.common import MAX_FACTORS, Part, PolicyFile

# The C module has the same limits.
MAX_SAMPLES = 64
MAX_EVICTION_TERMS = 64

EvictionFeature = Literal[
    "idle", "age", "hits", "frequency", "size",
    "log_idle", "log_age", "log_hits", "log_frequency", "log_size",
]  # fmt: skip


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
