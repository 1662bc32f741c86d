"""A SPEC is a balancing policy as a user types it: a name, a name with weights, or a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

from harvest.balancing.policy import catalogue
from harvest.balancing.policy.format import BalancingPolicy, Stock, StockMethod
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
# `only:ADDR` sends every request to one server.
ONLY = "only"
# Before the name of a stock method that follows load, this asks for that method in the Lua
# balancer, where it has a guard against failing servers.
GUARDED = "guarded_"
GUARDED_NAMES = tuple(GUARDED + name for name in ("least_conn", "random_two", "least_time"))
DEFAULT_SPECS = (
    "round_robin",
    "random",
    "least_conn",
    "guarded_least_conn",
    "random_two",
    "least_time",
    "peak_ewma",
)
CHOICES = f"{', '.join([*BALANCERS, *GUARDED_NAMES])}, only:ADDR, random:ADDR=3,ADDR=1"


class ResolvedSpec(NamedTuple):
    """The policy that a SPEC stands for, and the servers that it sends nothing to."""

    policy: BalancingPolicy
    drained: set[str]


def spec_name(spec: str) -> str | None:
    """Return the name of the well-known policy in a SPEC, or None if the SPEC is a file."""
    name = spec.partition(":")[0]
    return name if name in (*BALANCERS, *GUARDED_NAMES, ONLY) else None


def is_stock_spec(spec: str, running_method: str) -> bool:
    """Return whether a named policy is exported as a stock directive, and so without Lua."""
    name = spec_name(spec)
    if name == "least_time":
        # Only Nginx 1.31 and later have it, and an Nginx shows that by using it.
        return running_method == name
    return name in (*get_args(StockMethod), ONLY)


def balancing_spec(spec: str, weights: Mapping[str, float]) -> ResolvedSpec:
    """Resolve a SPEC for servers with these configured weights, of which 0 means down."""
    name = spec_name(spec)
    if name is None:
        down = {server for server, weight in weights.items() if not weight}
        return ResolvedSpec(policy_file(spec, BalancingPolicy, CHOICES), down)
    active = {server: weight for server, weight in spec_weights(spec, weights).items() if weight}
    if not active:
        raise InputError(f"The policy {spec!r} drains every server. Leave one a weight above 0.")
    drained = set(weights) - set(active)
    if name == ONLY:
        policy = catalogue.weighted_random(active)
    elif name in GUARDED_NAMES:
        policy = catalogue.guarded(BALANCERS[name.removeprefix(GUARDED)](active))
    else:
        policy = BALANCERS[name](active)
    return ResolvedSpec(catalogue.draining(policy, drained), drained)


def lua_policy(spec: str, weights: Mapping[str, float]) -> BalancingPolicy:
    """Return the very policy that the Lua balancer runs for a SPEC.

    A named policy that follows load is guarded against failing servers. A file is run as it is.
    """
    policy = balancing_spec(spec, weights).policy
    return catalogue.guarded(policy) if spec_name(spec) else policy


def spec_weights(spec: str, weights: Mapping[str, float]) -> dict[str, float]:
    """Return each server's weight under a named policy. Those it leaves out keep their own."""
    name, colon, rest = spec.partition(":")
    servers = list(weights)
    if name == ONLY:
        return dict.fromkeys(servers, 0.0) | {find_name(spec, rest, servers): 1}
    given = parse_weights(spec) if colon else {}
    changed = {find_name(spec, server, servers): weight for server, weight in given.items()}
    return {**weights, **changed}


def stock_spec(stock: Stock) -> str:
    """Return the SPEC of a stock directive and its weights."""
    weights = ",".join(f"{name}={weight}" for name, weight in stock.weights.items())
    return f"{stock.method}:{weights}" if weights else stock.method


def stock_policy(stock: Stock, weights: Mapping[str, float]) -> ResolvedSpec:
    """Resolve a stock directive to a policy that lists its servers, as a stored file must."""
    policy, drained = balancing_spec(stock_spec(stock), weights)
    return ResolvedSpec(policy.model_copy(update={"servers": tuple(weights)}), drained)


def variables_in(specs: Sequence[str]) -> list[str]:
    """Return the Nginx variables that the policy files among these SPECs read."""
    files = [spec for spec in specs if spec_name(spec) is None and Path(spec).is_file()]
    policies = [policy_file(file, BalancingPolicy, CHOICES) for file in files]
    return [variable for policy in policies for variable in policy.variables]
