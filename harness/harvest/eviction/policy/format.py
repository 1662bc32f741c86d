"""The file format of an eviction policy.

A policy picks a few resident keys as candidates, gives each a score, and evicts the lowest. The
score is either a sum of terms, or the forecast of a reuse model.
"""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from harvest.core.policy_file import MAX_FACTORS, Part, PolicyFile

# The C module has the same limits.
MAX_SAMPLES = 64
MAX_EVICTION_TERMS = 64
MAX_HISTORY = 64
MAX_UNITS = 32
KNOTS = 8
MOST_OCTAVES = 31
SMALLEST_COHORT_SHIFT = 4
LARGEST_COHORT_SHIFT = 30

EvictionFeature = Literal[
    "idle", "age", "hits", "frequency", "size",
    "log_idle", "log_age", "log_hits", "log_frequency", "log_size",
]  # fmt: skip
FEATURES = get_args(EvictionFeature)
COUNTERS = FEATURES[: len(FEATURES) // 2]

REUSE_INPUTS = (
    "size", "gap", "mean_gap", "recent", "lasting", "written",
    "latest_gaps", "usual_gaps", "latest_sizes",
)  # fmt: skip

# Small enough that no sum of products overflows a 32-bit float.
LARGEST_WEIGHT = 1e6
Weight = Annotated[float, Field(ge=-LARGEST_WEIGHT, le=LARGEST_WEIGHT)]
PerInput = Annotated[
    tuple[Weight, ...], Field(min_length=len(REUSE_INPUTS), max_length=len(REUSE_INPUTS))
]
PerKnot = Annotated[tuple[Weight, ...], Field(min_length=KNOTS, max_length=KNOTS)]
Requests = Annotated[float, Field(ge=1, le=2**31)]
Octaves = Annotated[float, Field(ge=0, le=MOST_OCTAVES)]


class ItemTerm(Part):
    """A term of a score: its weight times the product of its features."""

    weight: float
    features: tuple[EvictionFeature, ...] = Field((), max_length=MAX_FACTORS)


class Unit(Part):
    """A hidden unit. It adds max(0, bias + inputs · the key's inputs) × `knots` to the curve."""

    bias: Weight
    inputs: PerInput
    knots: PerKnot


class Cohorts(Part):
    """A cohort is the keys last used in the same 2 ** `shift` requests. They return together.

    A key that returns after more than `least_gap` requests warms its cohort, which `keep`s a share
    of its heat as each new one starts. A key gains from its `own` cohort and the `earlier` one.
    """

    shift: int = Field(ge=SMALLEST_COHORT_SHIFT, le=LARGEST_COHORT_SHIFT)
    least_gap: int = Field(ge=0, lt=2**31)
    keep: float = Field(ge=0, le=1)
    own: Weight
    earlier: Weight


class Reuse(Part):
    """A reuse model forecasts what a key is worth, as a curve over log2 of its idle time.

    Worth is log2 of the hits that the key earns for each request that it stays.
    The score is that curve less log2(size + `overhead`), plus the gain from its cohort.
    """

    recent_span: Requests
    lasting_span: Requests
    first_gap: Octaves
    low: PerInput
    high: PerInput
    units: tuple[Unit, ...] = Field(max_length=MAX_UNITS)
    knots: PerKnot
    first_knot: Octaves
    knot_spacing: float = Field(ge=0.125, le=8)
    overhead: int = Field(ge=0, le=2**20)
    cohorts: Cohorts | None = None


class LowestOfSample(Part):
    """The rule that picks `samples` candidates: uniformly, or with a hand that sweeps."""

    kind: Literal["lowest", "sweep"] = "lowest"
    samples: int = Field(ge=1, le=MAX_SAMPLES)


class EvictionPolicy(PolicyFile):
    """A policy file for Redis."""

    system: Literal["redis"] = "redis"
    score: tuple[ItemTerm, ...] = Field(max_length=MAX_EVICTION_TERMS)
    rule: LowestOfSample
    history: float = Field(4, ge=0, le=MAX_HISTORY, description="absent keys per resident key")
    reuse: Reuse | None = None

    @model_validator(mode="after")
    def _has_one_score(self) -> Self:
        if self.reuse and (self.score or self.rule.kind != "sweep"):
            raise ValueError("a policy with `reuse` has an empty `score` and the rule `sweep`")
        return self
