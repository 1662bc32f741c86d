"""Finds how the logged requests were really balanced, where the config leaves that open.

The config may not name a method that Harvest has. And without a `zone` each of Nginx's workers
balances alone, while Nginx may keep some of them idle. So each possibility is replayed, to see
which spreads the requests as evenly as the log shows.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from harvest.balancing.fit.proxies import proxy_for
from harvest.balancing.fit.simulations import Routing
from harvest.balancing.fit.upstream_model import UpstreamModel
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.balancing.policy.programs import program_for
from harvest.balancing.policy.specs import BALANCERS
from harvest.balancing.sim.inversion import loads_seen
from harvest.core.arrays import Floats

# The methods whose choice depends on the servers' load.
FOLLOW_LOAD = ("least_conn", "random_two", "least_time")
# `worker_processes auto` does not say how many cores there were. Past this many, little changes.
MOST_AUTO_WORKERS = 8
# At most this many counts of workers are tried, spread evenly in the logarithm.
WORKER_COUNTS = 7
# The fewest replays that give both a mean and some idea of its noise.
RERUNS = 3
# The servers are not fitted yet, so even the true option may miss by this share.
SLACK = 0.01
# An option stays plausible up to PLAUSIBLE_FACTOR times the best one's distance, plus the 95%
# point of a chi-squared with two degrees of freedom.
PLAUSIBLE_FACTOR = 1.5
PLAUSIBLE_LEAD = 6


class FoundRouting(NamedTuple):
    """The plausible counts of busy `workers`, and the logging policy if it followed load."""

    workers: list[int]
    routing: Routing | None


class _Option(NamedTuple):
    """A `method` of None is one that is blind to load, for which the logged choices stand."""

    method: str | None
    workers: int


def find_routing(log: UpstreamLog, upstream_model: UpstreamModel) -> FoundRouting:
    """Read the logging policy and its workers from how evenly they spread the requests."""
    counts = _worker_counts(log)
    method = log.upstream.method
    if method == "random" or log.upstream.hash_key or len(upstream_model.answered) < 2:
        return FoundRouting(counts, None)

    if method in BALANCERS:
        weights = {server.address: server.weight for server in log.upstream.servers}
        options = [_Option(method, count) for count in counts]
        options = _plausible(options, weights, log, upstream_model)
        counts = sorted(option.workers for option in options)
    else:
        weights = dict.fromkeys(log.servers, 1)
        options = [_Option(name, workers=1) for name in (None, *FOLLOW_LOAD)]
        options = _plausible(options, weights, log, upstream_model)

    best = options[0]
    if best.method is None or best.method not in FOLLOW_LOAD:
        return FoundRouting(counts, None)
    return FoundRouting(counts, Routing(best.method, list(weights.values()), best.workers))


def _worker_counts(log: UpstreamLog) -> list[int]:
    config = log.log.config
    if log.upstream.zone or config.workers == 1:
        return [1]
    # With `reuseport` the kernel gives every worker its share of the connections.
    if config.reuseport and config.workers:
        return [config.workers]
    spread = np.geomspace(1, config.workers or MOST_AUTO_WORKERS, WORKER_COUNTS).round()
    return [int(count) for count in np.unique(spread)]


def _plausible(
    options: Sequence[_Option],
    weights: Mapping[str, float],
    log: UpstreamLog,
    upstream_model: UpstreamModel,
) -> list[_Option]:
    """The options whose replays are about as uneven as the log, best first."""
    if len(options) == 1:
        return list(options)
    unseen = [name for n, name in enumerate(log.servers) if n not in upstream_model.answered]
    proxy = proxy_for(log, drained=unseen)
    replayed = np.empty((len(options), RERUNS, 2))
    for seed in range(RERUNS):
        rerun = upstream_model.rerun(seed, as_logged=True, redeal=True)
        for place, option in enumerate(options):
            program = program_for(BALANCERS[option.method or "random"](weights), log.servers)
            own_proxy = proxy._replace(workers=option.workers)
            is_blind = option.method is None
            outcome = upstream_model.run(rerun, program, own_proxy, logged_choices=is_blind)
            start, end = upstream_model.clocked(rerun, outcome)
            replayed[place, seed] = _unevenness(start, end, outcome.server)

    timeline = upstream_model.timeline
    logged = _unevenness(timeline.arrival, timeline.arrival + timeline.latency, timeline.server)
    variance = replayed.var(axis=1, ddof=1).mean(axis=0) + (SLACK * logged) ** 2 + 1e-9
    distance = ((replayed.mean(axis=1) - logged) ** 2 / variance).sum(axis=1)
    most_distance = PLAUSIBLE_FACTOR * distance.min() + PLAUSIBLE_LEAD
    return [options[place] for place in distance.argsort() if distance[place] <= most_distance]


def _unevenness(start: Floats, end: Floats, server: np.ndarray) -> Floats:
    """How often a server is chosen twice running, and how much of the load it had when chosen."""
    order = start.argsort()
    start = start[order]
    end = end[order]
    server = server[order]
    repeats = (server[1:] == server[:-1]).mean()

    load_on_chosen = 0
    for number in np.unique(server):
        own = server == number
        load_on_chosen += loads_seen(start[own], end[own])[0].sum()
    load_on_all = loads_seen(start, end)[0].sum()
    return np.array([repeats, load_on_chosen / max(load_on_all, 1)])
