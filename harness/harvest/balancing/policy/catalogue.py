"""The well-known balancing policies, each written as a policy file would hold it."""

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

# A drained server's score, which is above that of any other server, a failing one included.
LAST_RESORT = 1e12
# A server is shunned once this share of its latest attempts failed, which takes five in a row.
# Any lower, and the stray errors of a busy, healthy server would reach it.
SHUNNED_FROM = 0.2
# What that adds to its score: more than any count of connections, or any time in seconds.
SHUNNED = 2.0**30
# A double has 52 bits after its first, so doubles of this size are SHUNNED apart.
ROUNDER = SHUNNED * 2.0**52


def weighted_random(weights: Mapping[str, float]) -> BalancingPolicy:
    """Return Nginx's `random`. A server that is left out gets no traffic."""
    terms = tuple(ServerTerm(weight=weight, server=name) for name, weight in weights.items())
    return BalancingPolicy(score=terms, rule=Weighted())


def round_robin(weights: Mapping[str, float]) -> BalancingPolicy:
    """Return Nginx's default, in which the servers take turns by weight."""
    return BalancingPolicy(score=(), rule=Rotation(weights=dict(weights)))


def least_conn(weights: Mapping[str, float]) -> BalancingPolicy:
    """Return Nginx's `least_conn`: the lowest connections / weight."""
    score = _per_weight(weights, "connections")
    return BalancingPolicy(score=score, rule=Rotation(weights=dict(weights)))


def random_two(weights: Mapping[str, float]) -> BalancingPolicy:
    """Return Nginx's `random two`: the lower connections / weight of two servers drawn."""
    score = _per_weight(weights, "connections")
    return BalancingPolicy(score=score, rule=BestOfTwo(weights=dict(weights)))


def least_time(weights: Mapping[str, float]) -> BalancingPolicy:
    """Return Nginx's `least_time last_byte`: average time × (1 + connections) / weight."""
    score = _time_by_load(weights, "average_time")
    return BalancingPolicy(score=score, rule=Rotation(weights=dict(weights)))


def peak_ewma(weights: Mapping[str, float]) -> BalancingPolicy:
    """Return a policy like Finagle's: the better of two by peak latency × (1 + connections)."""
    score = _time_by_load(weights, "peak_ewma")
    return BalancingPolicy(score=score, rule=BestOfTwo(weights=dict(weights)))


def random_weights(every: int, spread: float) -> BalancingPolicy:
    """Return an exploring policy, which holds uneven shares for `every` requests at a time."""
    rule = RandomWeights(every=every, spread=spread)
    return BalancingPolicy(score=(ServerTerm(weight=1),), rule=rule)


def needs_guard(policy: BalancingPolicy) -> bool:
    """Return whether a policy follows load, and pays no heed to failures."""
    return policy.reads("connections") and not policy.reads("failing")


def guarded(policy: BalancingPolicy) -> BalancingPolicy:
    """Return a well-known policy with a guard against a server that fails at once.

    Such a server has no open connections, so a policy that follows load sends it most of the
    traffic. With the guard it is used only if the others fail too. Its failures fade, so it is
    tried about every two seconds, and is back as soon as it answers. A policy that ignores load,
    or already minds failures, is returned as it is.
    """
    if not needs_guard(policy):
        return policy
    # A penalty that grew smoothly would never be quite 0 after one error, and would break ties
    # between healthy servers for ever. Terms are summed in order, so adding ROUNDER and taking it
    # away rounds the penalty to a multiple of SHUNNED, which is exactly 0 below SHUNNED_FROM.
    guard = (
        ServerTerm(weight=SHUNNED / (2 * SHUNNED_FROM), features=("failing",)),
        ServerTerm(weight=ROUNDER),
        ServerTerm(weight=-ROUNDER),
    )
    return policy.model_copy(update={"score": guard + policy.score})


def draining(policy: BalancingPolicy, servers: Collection[str]) -> BalancingPolicy:
    """Return a policy that uses these servers only when it can use no other."""
    if isinstance(policy.rule, Weighted):
        # It never draws a server that has no score. To any other rule, that is the lowest score.
        return policy
    terms = tuple(ServerTerm(weight=LAST_RESORT, server=name) for name in sorted(servers))
    if isinstance(policy.rule, BestOfTwo):
        weights = policy.rule.weights | dict.fromkeys(sorted(servers), 1 / LAST_RESORT)
        policy = policy.model_copy(update={"rule": BestOfTwo(weights=weights)})
    return policy.model_copy(update={"score": policy.score + terms})


def _time_by_load(weights: Mapping[str, float], time: BalancingFeature) -> tuple[ServerTerm, ...]:
    """Return the terms of time × (1 + connections) / weight."""
    return _per_weight(weights, time) + _per_weight(weights, time, "connections")


def _per_weight(
    weights: Mapping[str, float], *features: BalancingFeature
) -> tuple[ServerTerm, ...]:
    """Return a term for each server: the product of the features, over its weight."""
    return tuple(
        ServerTerm(weight=1 / weight, features=features, server=name)
        for name, weight in weights.items()
    )
