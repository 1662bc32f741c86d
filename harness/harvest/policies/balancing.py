"""The Python interpreter of balancing policies. Its twin is nginx/lua/harvest/policy.lua."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from harvest.errors import InputError
from harvest.policies.file import BalancingPolicy, BestOfTwo, Lowest, RandomWeights

Floats = NDArray[np.float64]


def scores(policy: BalancingPolicy, servers: Sequence[str], connections: Floats) -> Floats:
    """Score each server (a column) for each request (a row)."""
    named = {term.server for term in policy.score if term.server is not None}
    if named - set(servers) or set(policy.servers or servers) != set(servers):
        raise InputError(
            f"The policy is for the servers {', '.join(policy.servers or sorted(named))}, "
            f"but this upstream has {', '.join(servers)}."
        )
    features = {"connections": connections}
    total = np.zeros(connections.shape)
    for term in policy.score:
        column = slice(None) if term.server is None else servers.index(term.server)
        value: Floats | float = term.weight
        for name in term.features:
            value = value * features[name][:, column]
        total[:, column] += value
    return total


def probabilities(
    policy: BalancingPolicy,
    servers: Sequence[str],
    connections: Floats,
    factors: Floats | float = 1.0,
) -> Floats:
    """The chance that each request goes to each server. A row of zeros means no server."""
    score = scores(policy, servers, connections)
    if isinstance(policy.rule, Lowest):
        return lowest(score)
    if isinstance(policy.rule, BestOfTwo):
        weights = np.array([policy.rule.weights.get(server, 1.0) for server in servers])
        return _best_of_two(score, weights)
    return _normalised(np.maximum(score, 0) * factors)


def lowest(score: Floats) -> Floats:
    """All the chance to each row's lowest score, with ties split evenly."""
    return _normalised((score == score.min(axis=1, keepdims=True)).astype(float))


def _normalised(mass: Floats) -> Floats:
    total = mass.sum(axis=1, keepdims=True)
    return np.asarray(mass / np.where(total > 0, total, 1))


def _best_of_two(score: Floats, weights: Floats) -> Floats:
    if len(weights) == 1:
        return np.ones(score.shape)
    chance = np.zeros(score.shape)
    for first, weight in enumerate(weights):
        pair = weight / weights.sum() * weights / (weights.sum() - weight)
        pair[first] = 0
        # As in Nginx, a tie goes to the second draw.
        first_wins = score[:, [first]] < score
        chance[:, first] += first_wins @ pair
        chance += ~first_wins * pair
    return chance


class Balancer:
    """Chooses for one request after another, keeping the state that a rule needs."""

    def __init__(self, policy: BalancingPolicy, servers: Sequence[str]) -> None:
        self.policy = policy
        self.servers = servers
        self.requests = 0
        self.factors = np.ones(len(servers))

    def choose(self, connections: Sequence[int], draws: Iterator[float]) -> tuple[str, float]:
        """Return a server and its propensity, given uniform draws from [0, 1)."""
        rule = self.policy.rule
        if isinstance(rule, RandomWeights) and self.requests % rule.every == 0:
            self.factors = np.array([rule.spread ** next(draws) for _ in self.servers])
        self.requests += 1
        context = np.array([connections], dtype=float)
        chance = probabilities(self.policy, self.servers, context, self.factors)[0]
        passed = np.searchsorted(chance.cumsum(), next(draws), side="right")
        index = min(passed, np.flatnonzero(chance)[-1])
        return self.servers[int(index)], float(chance[index])
