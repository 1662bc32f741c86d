"""Test vectors: seeded events, their random draws, and the choices that Python makes on them."""

import json
from collections.abc import Sequence

import numpy as np
import polars as pl

from harvest.balancing.policy import interpreter as balancing
from harvest.balancing.policy.format import BalancingPolicy, Thresholds
from harvest.balancing.policy.programs import program_for
from harvest.core.vectors import Vector


def balancing_vector(
    policy: BalancingPolicy, servers: Sequence[str], seed: int, length: int = 500
) -> Vector:
    """Each event is JSON: how an attempt ended, the servers' state, a request and the draws."""
    random = np.random.default_rng(seed)
    requests = _requests(policy, servers, random, length)
    program = program_for(policy, servers, requests)
    memory, vector = np.zeros((len(servers), balancing.COLUMNS)), Vector([], [])
    for turn, now in enumerate(random.exponential(2, length).cumsum().tolist()):
        responder, latency = int(random.integers(len(servers))), random.lognormal(-2, 1)
        failed, available = random.random() < 0.2, random.random(len(servers)) < 0.85
        balancing.observe(memory, responder, latency, failed, now)
        request, draws = requests.row(turn, named=True), random.random(len(servers) + 1)
        memory[:, balancing.CONNECTIONS] = random.poisson(1.5, len(servers))
        memory[:, balancing.REPORTED] = random.exponential(1, len(servers))
        memory[:, balancing.HOME] = [name == request["home"] for name in servers]
        event = {
            "now": now,
            "ended": [responder + 1, latency, failed],
            "connections": memory[:, balancing.CONNECTIONS].tolist(),
            "reported": memory[:, balancing.REPORTED].tolist(),
            "available": available.tolist(),
            "variables": _variables(policy, request),
            "draws": draws.tolist(),
        }
        vector.events.append(json.dumps(event))
        chosen = balancing.choose(program, memory, available, turn, now, turn, draws)
        choice = servers[chosen], float(memory[chosen, balancing.CHANCE])
        vector.choices.append(choice if chosen >= 0 else ("none", 0))
    return vector


def _requests(
    policy: BalancingPolicy, servers: Sequence[str], random: np.random.Generator, length: int
) -> pl.DataFrame:
    """Routes and values that the policy names, and near misses."""
    kinds = policy.requests or ()
    routes = [kind.route for kind in kinds if kind.route]
    near = [f"{route}{tail}" for route in routes for tail in ("/", "/x", "s")]
    near += [route.replace("*", "7") for route in routes]
    choices = {"class": [*routes, *routes, *near, "PUT /"], "home": [*servers, "elsewhere"]}
    for name in policy.variables:
        choices[f"${name}"] = [(kind.when or {}).get(name, "") for kind in kinds]
    return pl.DataFrame({name: random.choice(among, length) for name, among in choices.items()})


def _variables(policy: BalancingPolicy, request: dict[str, str]) -> dict[str, str]:
    method, path = request["class"].split(" ", 1)
    variables = {"request_method": method, "request_uri": f"{path}?next=/a/b"}
    if isinstance(policy.rule, Thresholds):
        variables[policy.rule.home] = request["home"]
    return variables | {name: request[f"${name}"] for name in policy.variables}
