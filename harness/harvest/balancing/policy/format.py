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
    """The `work` and the `risk` on each server, of requests on a `route` such as
    `GET /users/*`, `when` Nginx's variables have these values."""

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
    """A site whose score is over `send_above` more than its `reference` offers its request to
    one that is under `margin` more. That one takes it if its score is below its `accept_below`."""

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
    """`explore` is the share of requests that go to a server drawn evenly. `stock` is the best
    that could be found for an Nginx without Lua."""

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
    explore: float | None = Field(None, ge=0, le=1)
    stock: Stock | None = None

    @model_validator(mode="after")
    def _has_a_type_for_every_request(self) -> Self:
        if self.requests and (self.requests[-1].route or self.requests[-1].when):
            raise ValueError("the last of `requests` is for all others, so has no route or when")
        return self

    @property
    def variables(self) -> list[str]:
        return sorted({name for kind in self.requests or () for name in kind.when or ()})

    @property
    def is_stock(self) -> bool:
        """Whether `stock` is this very policy, and not its nearest."""
        return self.stock is not None and not self.requests and not self.explore

    def reads(self, *features: BalancingFeature) -> bool:
        return any(name in term.features for term in self.score for name in features)
