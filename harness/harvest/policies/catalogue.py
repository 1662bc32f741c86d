"""Well-known policies, written as policy files."""

from collections.abc import Mapping

from harvest.policies.file import (
    MAX_SAMPLES,
    BalancingPolicy,
    BestOfTwo,
    EvictionPolicy,
    ItemTerm,
    Lowest,
    LowestOfSample,
    RandomWeights,
    ServerTerm,
    Weighted,
)

REDIS_DEFAULT_SAMPLES = 5


def weighted_random(weights: Mapping[str, float]) -> BalancingPolicy:
    """Nginx's `random`. A server that is left out gets no traffic."""
    terms = tuple(ServerTerm(weight=weight, server=name) for name, weight in weights.items())
    return BalancingPolicy(score=terms, rule=Weighted())


def least_conn(weights: Mapping[str, float]) -> BalancingPolicy:
    return BalancingPolicy(score=_connections_per_weight(weights), rule=Lowest())


def random_two(weights: Mapping[str, float]) -> BalancingPolicy:
    rule = BestOfTwo(weights=dict(weights))
    return BalancingPolicy(score=_connections_per_weight(weights), rule=rule)


def random_weights(every: int, spread: float) -> BalancingPolicy:
    """Exploration that holds uneven traffic shares for `every` requests at a time."""
    rule = RandomWeights(every=every, spread=spread)
    return BalancingPolicy(score=(ServerTerm(weight=1),), rule=rule)


def _connections_per_weight(weights: Mapping[str, float]) -> tuple[ServerTerm, ...]:
    return tuple(
        ServerTerm(weight=1 / weight, features=("connections",), server=name)
        for name, weight in weights.items()
    )


RANDOM_EVICTION = EvictionPolicy(score=(), rule=LowestOfSample(samples=REDIS_DEFAULT_SAMPLES))
FREQ_SIZE = EvictionPolicy(
    score=(
        ItemTerm(weight=1, features=("log_frequency",)),
        ItemTerm(weight=-1, features=("log_size",)),
    ),
    rule=LowestOfSample(samples=MAX_SAMPLES),
)
