"""Turns an upstream's Nginx settings into the tables that replay takes."""

from collections.abc import Collection

import numpy as np

from harvest.balancing.log.nginx_config import Retries, Server
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.balancing.sim import engine


def proxy_for(log: UpstreamLog, drained: Collection[str] = ()) -> engine.Proxy:
    """The logged upstream's proxy, with the `drained` addresses marked down."""
    servers = [
        (_role(server, drained), server.max_fails, server.fail_timeout, server.max_conns)
        for server in log.upstream.servers
    ]
    limits = [limits_for(log.upstream.retries)]
    return engine.Proxy(np.array(servers, dtype=float), limits=np.array(limits, dtype=float))


def limits_for(retries: Retries) -> engine.Limits:
    """The time-out and the rules for retries of one location."""
    words = retries.next_upstream
    retries_timeouts = 0
    if "timeout" in words:
        retries_timeouts = 2 if "non_idempotent" in words else 1
    return engine.Limits(
        timeout=retries.read_timeout or np.inf,
        tries=1 if "off" in words else retries.tries,
        retries_timeouts=retries_timeouts,
        deadline=retries.deadline or np.inf,
    )


def _role(server: Server, drained: Collection[str]) -> int:
    if server.address in drained:
        return engine.DOWN
    return engine.BACKUP if server.backup else engine.PRIMARY
