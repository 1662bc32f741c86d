"""Test vectors, which hold the Lua interpreter to the Python one.

A vector is a seeded run of events, with their random draws, and the choice that Python makes on
each. The Lua interpreter is given the same events, and must make the same choices.
"""

import json
from collections.abc import Sequence

import numpy as np
import polars as pl

from harvest.balancing.policy.format import BalancingPolicy, Thresholds
from harvest.balancing.policy.interpreter import choose
from harvest.balancing.policy.memory import CHANCE, COLUMNS, CONNECTIONS, HOME, REPORTED, observe
from harvest.balancing.policy.programs import program_for
from harvest.core.vectors import Vector


def balancing_vector(
    policy: BalancingPolicy, servers: Sequence[str], seed: int, length: int = 500
) -> Vector:
    """Each event is JSON: how an attempt ended, the servers' state, a request and the draws."""
    random = np.random.default_rng(seed)
    count = len(servers)
    requests = _requests(policy, servers, random, length)
    program = program_for(policy, servers, requests)
    memory = np.zeros((count, COLUMNS))
    vector = Vector([], [])
    for turn, now in enumerate(random.exponential(2, length).cumsum().tolist()):
        responder = int(random.integers(count))
        latency = random.lognormal(-2, 1)
        failed = random.random() < 0.2
        observe(memory, responder, latency, failed, now)

        request = requests.row(turn, named=True)
        available = random.random(count) < 0.85
        draws = random.random(count + 1)
        memory[:, CONNECTIONS] = random.poisson(1.5, count)
        memory[:, REPORTED] = random.exponential(1, count)
        memory[:, HOME] = [name == request["home"] for name in servers]
        event = {
            "now": now,
            # Lua counts from 1.
            "ended": [responder + 1, latency, failed],
            "connections": memory[:, CONNECTIONS].tolist(),
            "reported": memory[:, REPORTED].tolist(),
            "available": available.tolist(),
            "variables": _variables(policy, request),
            "draws": draws.tolist(),
        }
        vector.events.append(json.dumps(event))

        chosen = choose(program, memory, available, turn, now, turn, draws)
        if chosen >= 0:
            vector.choices.append((servers[chosen], float(memory[chosen, CHANCE])))
        else:
            vector.choices.append(("none", 0))
    return vector


def _requests(
    policy: BalancingPolicy, servers: Sequence[str], random: np.random.Generator, length: int
) -> pl.DataFrame:
    """Draw requests from the routes and values that the policy names, and from near misses."""
    kinds = policy.requests or ()
    routes = [kind.route for kind in kinds if kind.route]
    near = [f"{route}{tail}" for route in routes for tail in ("/", "/x", "s")]
    near += [route.replace("*", "7") for route in routes]
    choices = {"class": [*routes, *routes, *near, "PUT /"], "home": [*servers, "elsewhere"]}
    for name in policy.variables:
        choices[f"${name}"] = [(kind.when or {}).get(name, "") for kind in kinds]
    return pl.DataFrame({name: random.choice(among, length) for name, among in choices.items()})


def _variables(policy: BalancingPolicy, request: dict[str, str]) -> dict[str, str]:
    """The Nginx variables from which Lua learns the same of a request."""
    method, path = request["class"].split(" ", 1)
    variables = {"request_method": method, "request_uri": f"{path}?next=/a/b"}
    if isinstance(policy.rule, Thresholds):
        variables[policy.rule.home] = request["home"]
    return variables | {name: request[f"${name}"] for name in policy.variables}
