"""A balancing policy as the arrays that its interpreter runs, for particular servers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, get_args

import numpy as np
import polars as pl

from harvest.balancing.policy.format import (
    BalancingFeature,
    BalancingPolicy,
    BestOfTwo,
    RandomWeights,
    RequestType,
    Rotation,
    Site,
    Thresholds,
)
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.core.policy_file import MAX_FACTORS

FEATURES = get_args(BalancingFeature)
FROM_HISTORY: tuple[BalancingFeature, ...] = ("average_time", "peak_ewma", "failing")
RULES = ("lowest", "rotation", "weighted", "best_of_two", "random_weights", "thresholds")
LOWEST, ROTATION, WEIGHTED, BEST_OF_TWO, RANDOM_WEIGHTS, THRESHOLDS = range(len(RULES))

# Columns of Program.terms. The features fill the rest of the row.
TERM_WEIGHT, TERM_SERVER, TERM_PAST, TERM_FEATURES = range(4)
NO_PAST = -1
NO_FEATURE = len(FEATURES)
# Columns of Program.servers. The thresholds fill the rest of the row, in the order below.
WEIGHT, KNOWN, SITE = range(3)
FROM_LEAST, MARGIN, SEND_ABOVE, ACCEPT_BELOW = range(4)

# A route is the method and this many segments of the path.
ROUTE_DEPTH = 4
MOST_TERMS_IN_ALL = 200_000


class Program(NamedTuple):
    """A policy in which numbers stand for names."""

    rule: int
    # A row for each term and each server that it applies to.
    terms: Floats
    # A row for each server.
    servers: Floats
    # By type of request and server: the work and the risk.
    costs: Floats
    # By request: its type.
    types: np.ndarray
    # The parameters of `random_weights`.
    every: int
    spread: float
    explore: float
    # Whether the upstream has servers that the policy does not know.
    has_strangers: bool
    # A bit for each feature that it reads of how earlier attempts ended.
    history: int


def program_for(
    policy: BalancingPolicy, servers: Sequence[str], requests: pl.DataFrame | None = None
) -> Program:
    """Lay a policy out. `requests` are those that it will meet, with `class` and `$variable`s."""
    known = set(known_servers(policy, servers))
    places = {name: place for place, name in enumerate(servers) if name in known}
    rule = policy.rule
    return Program(
        rule=RULES.index(rule.kind),
        terms=_terms(policy, places),
        servers=np.array([_server_row(policy, name, name in known) for name in servers], float),
        costs=_costs(policy, servers),
        types=request_types(policy, requests),
        every=rule.every if isinstance(rule, RandomWeights) else 1,
        spread=float(rule.spread if isinstance(rule, RandomWeights) else 1),
        explore=float(policy.explore or 0),
        has_strangers=len(places) < len(servers),
        history=sum(1 << FEATURES.index(name) for name in FROM_HISTORY if policy.reads(name)),
    )


def known_servers(policy: BalancingPolicy, servers: Sequence[str]) -> list[str]:
    """Find the servers that the policy scores. Raises if it was meant for another upstream."""
    named = {term.server for term in policy.score if term.server is not None}
    known = [name for name in servers if policy.servers is None or name in policy.servers]
    if not known or named - set(policy.servers or servers):
        raise InputError(
            f"The policy is for the servers {', '.join(policy.servers or sorted(named))}, "
            f"but this upstream has {', '.join(servers)}."
        )
    return known


def _terms(policy: BalancingPolicy, places: Mapping[str, int]) -> Floats:
    """`places` has the number of each server that the policy knows."""
    if sum(len(places) if term.server is None else 1 for term in policy.score) > MOST_TERMS_IN_ALL:
        raise InputError(
            f"On {len(places)} servers the policy has over the limit of {MOST_TERMS_IN_ALL:,} "
            "terms. Give it fewer."
        )
    rows = []
    for term in policy.score:
        past = NO_PAST if term.past is None else term.past
        features = [FEATURES.index(name) for name in term.features]
        features += [NO_FEATURE] * (MAX_FACTORS - len(features))
        for name in places if term.server is None else [term.server]:
            if name in places:
                rows.append([term.weight, places[name], past, *features])
    return np.array(rows, float).reshape(-1, TERM_FEATURES + MAX_FACTORS)


def _server_row(policy: BalancingPolicy, name: str, is_known: bool) -> list[float]:
    rule = policy.rule
    weight = rule.weights.get(name, 1) if isinstance(rule, Rotation | BestOfTwo) else 1
    site = rule.sites.get(name) if isinstance(rule, Thresholds) else None
    return [weight, is_known, *_thresholds(site)]


def _thresholds(site: Site | None) -> list[float]:
    if site is None:
        # It keeps its own requests, and takes no others.
        return [False, 0, np.inf, -np.inf]
    return [site.reference == "least", site.margin, site.send_above, site.accept_below]


def _costs(policy: BalancingPolicy, servers: Sequence[str]) -> Floats:
    costs = [
        [(kind.work.get(name, 0), (kind.risk or {}).get(name, 0)) for name in servers]
        for kind in policy.requests or ()
    ]
    return np.array(costs, float).reshape(-1, len(servers), 2)


def request_types(policy: BalancingPolicy, requests: pl.DataFrame | None) -> np.ndarray:
    """For each request, find the first of the policy's types that has its route and its values."""
    if not policy.requests or requests is None:
        return np.zeros(0, np.int64)
    routes = {kind.route for kind in policy.requests if kind.route}
    route_of = {name: best_route(routes, name) for name in requests["class"].unique()}
    requests = requests.with_columns(
        route=pl.col("class").replace_strict(route_of, return_dtype=pl.String)
    )
    last = len(policy.requests) - 1
    found = np.full(len(requests), last)
    # Backwards, so that an earlier type overwrites a later one.
    for number in reversed(range(last)):
        matches = requests.select(_is_of_type(policy.requests[number])).to_series()
        found[matches.to_numpy()] = number
    return found


def _is_of_type(kind: RequestType) -> pl.Expr:
    on_route = pl.col("route") == kind.route if kind.route else pl.col("class").is_not_null()
    has_values = [pl.col(f"${name}") == value for name, value in (kind.when or {}).items()]
    return pl.all_horizontal(on_route, *has_values).fill_null(False)


def best_route(routes: set[str], request: str) -> str | None:
    """Find a request's route. `*` is any method or segment, and from the left a name beats it."""
    asked = _parts(request)

    def matches(route: str) -> bool:
        own = _parts(route)
        if len(own) != len(asked):
            return False
        return all(part in ("*", other) for part, other in zip(own, asked, strict=True))

    def wildcards(route: str) -> list[bool]:
        return [part == "*" for part in _parts(route)]

    return min(filter(matches, routes), key=wildcards, default=None)


def _parts(route: str) -> list[str]:
    """The method, and the segments of the path that count."""
    return route.replace(" /", "/", 1).split("/")[: 1 + ROUTE_DEPTH]
