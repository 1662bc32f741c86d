"""The Nginx side of a replay: its settings, and how it really spread the logged load."""

from collections.abc import Collection

import numpy as np

from harvest.balancing.fit.upstream_model import Routing, UpstreamModel
from harvest.balancing.log.nginx_config import Retries
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.balancing.policy.programs import program_for
from harvest.balancing.policy.specs import BALANCERS
from harvest.balancing.sim import engine
from harvest.balancing.sim.inversion import loads_seen
from harvest.core.arrays import Floats

# `worker_processes auto` does not say how many cores there were.
MOST_AUTO_WORKERS = 8
FOLLOW_LOAD = ("least_conn", "random_two", "least_time")
RERUNS = 3


def proxy_for(log: UpstreamLog, drained: Collection[str] = ()) -> engine.Proxy:
    upstream = log.upstream
    rules = [
        (
            engine.DOWN
            if server.address in drained
            else engine.BACKUP
            if server.backup
            else engine.PRIMARY,
            server.max_fails,
            server.fail_timeout,
            server.max_conns,
        )
        for server in upstream.servers
    ]
    limits = limits_for(upstream.retries)
    return engine.Proxy(np.array(rules, dtype=float), limits=np.array([limits], dtype=float))


def limits_for(retries: Retries) -> engine.Limits:
    words = retries.next_upstream
    return engine.Limits(
        timeout=retries.read_timeout or np.inf,
        tries=1 if "off" in words else retries.tries,
        retries_timeouts=("timeout" in words) * (1 + ("non_idempotent" in words)),
        deadline=retries.deadline or np.inf,
    )


def _worker_counts(log: UpstreamLog) -> list[int]:
    """Without a `zone`, each worker balances alone, and Nginx may keep some of them idle."""
    config = log.log.config
    if log.upstream.zone or config.workers == 1:
        return [1]
    if config.reuseport and config.workers:
        return [config.workers]
    spread = np.geomspace(1, config.workers or MOST_AUTO_WORKERS, 7).round()
    return [int(count) for count in np.unique(spread)]


def find_routing(
    log: UpstreamLog, upstream_model: UpstreamModel
) -> tuple[list[int], Routing | None]:
    """The plausible counts of busy workers, and a stand-in for the logging policy if it
    followed load. Both are read from how evenly it spread the requests."""
    counts, method, timeline = _worker_counts(log), log.upstream.method, upstream_model.timeline
    if method == "random" or log.upstream.hash_key or len(upstream_model.answered) < 2:
        return counts, None
    if method in BALANCERS:
        weights = {server.address: server.weight for server in log.upstream.servers}
        options = [(method, count) for count in counts]
    else:
        weights = dict.fromkeys(log.servers, 1)
        options = [("", 1), *((name, 1) for name in FOLLOW_LOAD)]

    if len(options) > 1:
        proxy = proxy_for(
            log, [name for n, name in enumerate(log.servers) if n not in upstream_model.answered]
        )
        shown = np.empty((len(options), RERUNS, 2))
        for seed in range(RERUNS):
            rerun = upstream_model.rerun(seed, as_logged=True, redeal=True)
            for place, (name, count) in enumerate(options):
                program = program_for(BALANCERS[name or "random"](weights), log.servers)
                outcome = upstream_model.run(
                    rerun, program, proxy._replace(workers=count), logged_choices=not name
                )
                shown[place, seed] = _unevenness(
                    *upstream_model.clocked(rerun, outcome), outcome.server
                )
        logged = _unevenness(timeline.arrival, timeline.arrival + timeline.latency, timeline.server)
        noise = shown.var(axis=1, ddof=1).mean(axis=0) + (0.01 * logged) ** 2 + 1e-9
        distance = ((shown.mean(axis=1) - logged) ** 2 / noise).sum(axis=1)
        options = [
            options[n] for n in distance.argsort() if distance[n] <= 1.5 * distance.min() + 6
        ]

    name, count = options[0]
    routing = Routing(name, list(weights.values()), count) if name in FOLLOW_LOAD else None
    return sorted(count for _, count in options) if method in BALANCERS else counts, routing


def _unevenness(start: Floats, end: Floats, server: np.ndarray) -> Floats:
    """How often a server is chosen twice running, and how much of the load it had when chosen."""
    order = start.argsort()
    start, end, server = start[order], end[order], server[order]
    own = sum(loads_seen(start[server == s], end[server == s])[0].sum() for s in np.unique(server))
    return np.array(
        [(server[1:] == server[:-1]).mean(), own / max(loads_seen(start, end)[0].sum(), 1)]
    )
