"""A balancing policy: a score for each server, and a rule that chooses from the scores."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from harvest.core.policy_file import MAX_FACTORS, Lowest, Part, PolicyFile

MAX_TERMS = 20_000
MAX_REQUEST_TYPES = 256

BalancingFeature = Literal[
    "connections", "average_time", "peak_ewma", "failing", "reported", "work", "risk"
]
StockMethod = Literal["round_robin", "random", "least_conn", "random_two", "least_time"]
Weights = dict[str, Annotated[float, Field(gt=0)]]
Variable = Annotated[str, Field(pattern=r"^[a-z0-9_]+$")]


class ServerTerm(Part):
    """Adds weight × the product of the features to one server's score, or to every server's.

    With `past`, it is also multiplied by the number of open connections past that many.
    """

    weight: float
    features: tuple[BalancingFeature, ...] = Field((), max_length=MAX_FACTORS)
    past: float | None = Field(None, ge=0)
    server: str | None = None


class RequestType(Part):
    """A type of request, and what the policy expects of it on each server.

    A request is of this type if it is on the `route`, such as `GET /users/*`, and Nginx's variables
    have the values in `when`. `work` is its seconds on an idle server, and `risk` its extra chance
    of failing there.
    """

    route: str | None = Field(None, pattern=r"^\S+ /")
    when: dict[Variable, str] | None = None
    work: dict[str, float]
    risk: dict[str, float] | None = None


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


class Site(Part):
    """When one server passes a request on, and when it takes one from another.

    Scores are measured from a `reference`: zero, or the least score of all. A site that is over
    `send_above` offers its request to one that is under `margin`. That one takes it if its plain
    score is below its own `accept_below`.
    """

    reference: Literal["zero", "least"]
    margin: float
    send_above: float
    accept_below: float


class Thresholds(Part):
    """A request stays at the server named by the variable `home`, unless the sites move it."""

    kind: Literal["thresholds"] = "thresholds"
    home: Variable
    sites: dict[str, Site]


class Stock(Part):
    """What an upstream block can say without Lua. A weight of 0 drains a server."""

    method: StockMethod
    weights: dict[str, Annotated[int, Field(ge=0)]]


class BalancingPolicy(PolicyFile):
    """A policy file for Nginx."""

    system: Literal["nginx"] = "nginx"
    # A learned score means nothing for a server that it never saw, so it lists those it did.
    servers: tuple[str, ...] | None = None
    requests: tuple[RequestType, ...] | None = Field(
        None, min_length=1, max_length=MAX_REQUEST_TYPES
    )
    score: tuple[ServerTerm, ...] = Field(max_length=MAX_TERMS)
    rule: Lowest | Rotation | Weighted | BestOfTwo | RandomWeights | Thresholds = Field(
        discriminator="kind"
    )
    # The share of requests that go to a server drawn evenly.
    explore: float | None = Field(None, ge=0, le=1)
    # The best that could be found for an Nginx without Lua.
    stock: Stock | None = None

    @model_validator(mode="after")
    def _has_a_type_for_every_request(self) -> Self:
        if self.requests and (self.requests[-1].route or self.requests[-1].when):
            raise ValueError("the last of `requests` is for all others, so has no route or when")
        return self

    @property
    def variables(self) -> list[str]:
        """The Nginx variables that decide a request's type."""
        return sorted({name for kind in self.requests or () for name in kind.when or ()})

    @property
    def is_stock(self) -> bool:
        """Whether `stock` is this very policy, and not its nearest."""
        needs_lua = self.requests or self.explore or self.reads("failing")
        return self.stock is not None and not needs_lua

    def reads(self, *features: BalancingFeature) -> bool:
        """Whether the score uses any of these features."""
        return any(name in term.features for term in self.score for name in features)
