"""A balancing policy as the arrays that its interpreter runs, for particular servers."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np
import polars as pl

from harvest.balancing.policy.format import BalancingFeature, BalancingPolicy, Thresholds
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.core.policy_file import MAX_FACTORS

FEATURES = get_args(BalancingFeature)
FROM_HISTORY: tuple[BalancingFeature, ...] = ("average_time", "peak_ewma", "failing")
RULES = ("lowest", "rotation", "weighted", "best_of_two", "random_weights", "thresholds")
# A route is the method and this many segments of the path.
ROUTE_DEPTH = 4
MOST_TERMS_IN_ALL = 200_000


class Program(NamedTuple):
    """`terms` has a weight, a server, a `past` (-1 for none) and features a row. An unused
    feature is the one after the last.

    `servers` has a weight, whether the policy knows it, and its four thresholds a row.
    `costs[type, server]` is the work and the risk, and `types` gives each request's type.
    `history` has a bit for each feature that it reads of how earlier attempts ended.
    """

    rule: int
    terms: Floats
    servers: Floats
    costs: Floats
    types: np.ndarray
    every: int
    spread: float
    explore: float
    has_strangers: bool
    history: int


def known_servers(policy: BalancingPolicy, servers: Sequence[str]) -> list[str]:
    """Those that the policy scores. Raises if it was clearly meant for another upstream."""
    named = {term.server for term in policy.score if term.server is not None}
    known = [name for name in servers if policy.servers is None or name in policy.servers]
    if not known or named - set(policy.servers or servers):
        raise InputError(
            f"The policy is for the servers {', '.join(policy.servers or sorted(named))}, "
            f"but this upstream has {', '.join(servers)}."
        )
    return known


def program_for(
    policy: BalancingPolicy, servers: Sequence[str], requests: pl.DataFrame | None = None
) -> Program:
    """`requests` are those that it will meet, with their `class` and `$variable`s."""
    known = set(known_servers(policy, servers))
    place = {name: index for index, name in enumerate(servers) if name in known}
    if sum(len(place) if term.server is None else 1 for term in policy.score) > MOST_TERMS_IN_ALL:
        raise InputError(
            f"On {len(place)} servers the policy has over the limit of {MOST_TERMS_IN_ALL:,} "
            "terms. Give it fewer."
        )
    terms = [
        [
            term.weight,
            server,
            -1 if term.past is None else term.past,
            *map(FEATURES.index, term.features),
            *[len(FEATURES)] * (MAX_FACTORS - len(term.features)),
        ]
        for term in policy.score
        for server in (place.values() if term.server is None else [place.get(term.server)])
        if server is not None
    ]
    rule, rows = policy.rule.model_dump(), np.zeros((len(servers), 6))
    for row, name in zip(rows, servers, strict=True):
        row[:2] = rule.get("weights", {}).get(name, 1), name in place
        if isinstance(policy.rule, Thresholds):
            # A server with no thresholds keeps its own requests, and takes no others.
            row[2:] = 0, 0, np.inf, -np.inf
            if site := policy.rule.sites.get(name):
                row[2:] = site.reference == "least", site.margin, site.send_above, site.accept_below
    costs = [
        [(kind.work.get(name, 0), (kind.risk or {}).get(name, 0)) for name in servers]
        for kind in policy.requests or ()
    ]
    return Program(
        rule=RULES.index(rule["kind"]),
        terms=np.array(terms, float).reshape(-1, 3 + MAX_FACTORS),
        servers=rows,
        costs=np.array(costs, float).reshape(-1, len(servers), 2),
        types=request_types(policy, requests),
        every=rule.get("every", 1),
        spread=float(rule.get("spread", 1)),
        explore=float(policy.explore or 0),
        has_strangers=len(place) < len(servers),
        history=sum(1 << FEATURES.index(name) for name in FROM_HISTORY if policy.reads(name)),
    )


def request_types(policy: BalancingPolicy, requests: pl.DataFrame | None) -> np.ndarray:
    """For each request, the first of the policy's types that has its route and its values."""
    if not policy.requests or requests is None:
        return np.zeros(0, np.int64)
    routes = {kind.route for kind in policy.requests if kind.route}
    best = {name: best_route(routes, name) for name in requests["class"].unique()}
    requests = requests.with_columns(
        route=pl.col("class").replace_strict(best, return_dtype=pl.String)
    )
    found = np.full(len(requests), len(policy.requests) - 1)
    for number, kind in reversed(list(enumerate(policy.requests[:-1]))):
        tests = [pl.col(f"${name}") == value for name, value in (kind.when or {}).items()]
        tests.append(pl.col("route") == kind.route if kind.route else pl.col("class").is_not_null())
        matches = requests.select(pl.all_horizontal(tests).fill_null(False)).to_series()
        found[matches.to_numpy()] = number
    return found


def best_route(routes: set[str], request: str) -> str | None:
    """`*` stands for any method or segment. From the left, a name wins over it."""

    def parts(route: str) -> list[str]:
        return route.replace(" /", "/", 1).split("/")[: 1 + ROUTE_DEPTH]

    asked = parts(request)
    matching = [
        route
        for route in routes
        if len(own := parts(route)) == len(asked)
        and all(part in ("*", other) for part, other in zip(own, asked, strict=True))
    ]
    return min(matching, key=lambda route: [part == "*" for part in parts(route)], default=None)
