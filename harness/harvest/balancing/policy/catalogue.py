"""Well-known balancing policies, written as policy files."""

from collections.abc import Collection, Mapping

from harvest.balancing.policy.format import (
    BalancingFeature,
    BalancingPolicy,
    BestOfTwo,
    RandomWeights,
    Rotation,
    ServerTerm,
    Weighted,
)

LAST_RESORT = 1e12


def weighted_random(weights: Mapping[str, float]) -> BalancingPolicy:
    """Nginx's `random`. A server that is left out gets no traffic."""
    terms = tuple(ServerTerm(weight=weight, server=name) for name, weight in weights.items())
    return BalancingPolicy(score=terms, rule=Weighted())


def round_robin(weights: Mapping[str, float]) -> BalancingPolicy:
    return BalancingPolicy(score=(), rule=Rotation(weights=dict(weights)))


def least_conn(weights: Mapping[str, float]) -> BalancingPolicy:
    score = _per_weight(weights, "connections")
    return BalancingPolicy(score=score, rule=Rotation(weights=dict(weights)))


def random_two(weights: Mapping[str, float]) -> BalancingPolicy:
    score = _per_weight(weights, "connections")
    return BalancingPolicy(score=score, rule=BestOfTwo(weights=dict(weights)))


def least_time(weights: Mapping[str, float]) -> BalancingPolicy:
    """Nginx's `least_time last_byte`: average time × (1 + connections) / weight."""
    score = _per_weight(weights, "average_time") + _per_weight(
        weights, "average_time", "connections"
    )
    return BalancingPolicy(score=score, rule=Rotation(weights=dict(weights)))


def peak_ewma(weights: Mapping[str, float]) -> BalancingPolicy:
    """After Finagle's: the better of two by peak latency × (1 + connections)."""
    score = _per_weight(weights, "peak_ewma") + _per_weight(weights, "peak_ewma", "connections")
    return BalancingPolicy(score=score, rule=BestOfTwo(weights=dict(weights)))


def random_weights(every: int, spread: float) -> BalancingPolicy:
    """Exploration that holds uneven traffic shares for `every` requests at a time."""
    rule = RandomWeights(every=every, spread=spread)
    return BalancingPolicy(score=(ServerTerm(weight=1),), rule=rule)


def draining(policy: BalancingPolicy, servers: Collection[str]) -> BalancingPolicy:
    """With no score, a server would be the lowest. These are used only when no other can be."""
    if isinstance(policy.rule, Weighted):
        return policy
    terms = tuple(ServerTerm(weight=LAST_RESORT, server=name) for name in sorted(servers))
    if isinstance(policy.rule, BestOfTwo):
        weights = policy.rule.weights | dict.fromkeys(sorted(servers), 1 / LAST_RESORT)
        policy = policy.model_copy(update={"rule": BestOfTwo(weights=weights)})
    return policy.model_copy(update={"score": policy.score + terms})


def _per_weight(
    weights: Mapping[str, float], *features: BalancingFeature
) -> tuple[ServerTerm, ...]:
    return tuple(
        ServerTerm(weight=1 / weight, features=features, server=name)
        for name, weight in weights.items()
    )
