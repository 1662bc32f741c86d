"""Finds the best that stock Nginx can do on an upstream: a directive, and weights."""

import itertools
from collections.abc import Iterator

import numpy as np

from harvest.balancing.estimate.study import Study
from harvest.balancing.learn.objective import RERUNS, Objective
from harvest.balancing.learn.scores import Scores
from harvest.balancing.log.nginx_config import Upstream
from harvest.balancing.policy.format import Stock, StockMethod
from harvest.balancing.policy.specs import stock_spec
from harvest.core.estimates import NEAR_TIE
from harvest.core.parallel import in_parallel

HEAVIEST_WEIGHT = 10
# A server's weight is its capacity to one of these powers, times its speed to one of these.
CAPACITY_POWERS = (0, 1)
SPEED_POWERS = (0, 0.5, 1, 2, 3)


def tune_stock(study: Study, objective: Objective, scores: Scores) -> Stock:
    """Return the best setting, or one with no weights that comes within a near tie of it."""
    methods = _methods(study.log.upstream)
    settings = [Stock(method=method, weights={}) for method in methods]
    # Weights could not be written back to servers that the config gives by name.
    if study.candidates.has_addresses:
        settings += _weighted_settings(study, scores, methods)
    by_spec = {stock_spec(setting): setting for setting in settings}

    candidates = [study.candidates.stock(spec) for spec in by_spec]
    costs = in_parallel(
        lambda candidate: objective(candidate, np.arange(RERUNS)).mean(), candidates
    )
    for setting, cost in zip(by_spec.values(), costs, strict=True):
        if not setting.weights and cost <= min(costs) + NEAR_TIE:
            return setting
    return list(by_spec.values())[int(np.argmin(costs))]


def _methods(upstream: Upstream) -> list[StockMethod]:
    """The one that runs comes first, so that it wins a tie."""
    if upstream.method == "least_time":
        # An Nginx that has least_time shows it by using it.
        return ["least_time", "least_conn", "round_robin"]
    if upstream.method == "round_robin":
        return ["round_robin", "least_conn"]
    return ["least_conn", "round_robin"]


def _weighted_settings(study: Study, scores: Scores, methods: list[StockMethod]) -> Iterator[Stock]:
    """Yield weights from the servers' sizes and speeds, with and without the servers that fail."""
    configured = study.candidates.weights
    servers = [server for server in scores.curves if configured[server]]
    capacity = np.array([scores.curves[server].capacity for server in servers])
    work = np.array([scores.curves[server].mean_work for server in servers])
    risky = {server for kind in scores.requests for server in kind.risk or ()}
    failing = [server for server in servers if server in risky]
    drains: list[list[str]] = [[]]
    if 0 < len(failing) < len(servers):
        drains.append(failing)

    choices = itertools.product(methods, CAPACITY_POWERS, SPEED_POWERS, drains)
    for method, capacity_power, speed_power, drained in choices:
        merit = capacity**capacity_power / work**speed_power
        whole = np.maximum(np.round(HEAVIEST_WEIGHT * merit / merit.max()), 1).astype(int)
        smallest = whole // np.gcd.reduce(whole)
        weights = dict(zip(servers, smallest.tolist(), strict=True))
        yield Stock(method=method, weights=weights | dict.fromkeys(drained, 0))
