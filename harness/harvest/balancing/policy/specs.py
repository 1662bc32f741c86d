"""Policies as a user types them: a name, a name with weights, or a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from harvest.balancing.policy import catalogue
from harvest.balancing.policy.format import BalancingPolicy, Stock
from harvest.core.errors import InputError
from harvest.core.specs import find_name, parse_weights, policy_file

BALANCERS = {
    "round_robin": catalogue.round_robin,
    "random": catalogue.weighted_random,
    "least_conn": catalogue.least_conn,
    "random_two": catalogue.random_two,
    "least_time": catalogue.least_time,
    "peak_ewma": catalogue.peak_ewma,
}


def stock_spec(stock: Stock) -> str:
    weights = ",".join(f"{name}={weight}" for name, weight in stock.weights.items())
    return f"{stock.method}:{weights}" if weights else stock.method


def stock_policy(stock: Stock, weights: Mapping[str, float]) -> tuple[BalancingPolicy, set[str]]:
    policy, drained = balancing_spec(stock_spec(stock), weights)
    return policy.model_copy(update={"servers": tuple(weights)}), drained


def variables_in(specs: Sequence[str]) -> list[str]:
    """The Nginx variables that any policy files among them read."""
    files = [spec for spec in specs if spec not in BALANCERS and Path(spec).is_file()]
    return [name for spec in files for name in policy_file(spec, BalancingPolicy, "").variables]


def spec_weights(spec: str, weights: Mapping[str, float]) -> dict[str, float]:
    """Servers that a named policy does not mention keep their `weights`."""
    name, colon, rest = spec.partition(":")
    if name == "only":
        return dict.fromkeys(weights, 0.0) | {find_name(spec, rest, list(weights)): 1}
    given = parse_weights(spec) if colon else {}
    return {**weights, **{find_name(spec, n, list(weights)): w for n, w in given.items()}}


def balancing_spec(spec: str, weights: Mapping[str, float]) -> tuple[BalancingPolicy, set[str]]:
    """Return the policy, and the servers that it drains."""
    name = spec.partition(":")[0]
    if name not in (*BALANCERS, "only"):
        choices = f"{', '.join(BALANCERS)}, only:ADDR, random:ADDR=3,ADDR=1"
        return policy_file(spec, BalancingPolicy, choices), {s for s in weights if not weights[s]}
    active = {server: weight for server, weight in spec_weights(spec, weights).items() if weight}
    if not active:
        raise InputError(f"The policy {spec!r} drains every server. Leave one a weight above 0.")
    drained = set(weights) - set(active)
    policy = BALANCERS.get(name, catalogue.weighted_random)(active)
    return catalogue.draining(policy, drained), drained
