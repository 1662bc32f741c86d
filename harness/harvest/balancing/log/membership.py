"""Matches the addresses in a log to the groups and servers in a config.

Host names are never looked up, since they may mean something else here and now. A server that the
config gives by name is known in the log only by its port.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from harvest.balancing.log.nginx_config import NginxConfig, Server, Upstream
from harvest.balancing.log.nginx_requests import REAL_ADDRESS

UNKNOWN_GROUP = "(not in the config)"


class Membership:
    """Which of a config's upstream groups each address belongs to."""

    def __init__(self, config: NginxConfig) -> None:
        self._by_address: dict[str, list[str]] = defaultdict(list)
        self._by_port: dict[str, list[str]] = defaultdict(list)
        for upstream in config.upstreams.values():
            addresses = {server.address for server in upstream.servers}
            for address in addresses:
                self._by_address[address].append(upstream.name)
            for port in {_port(address) for address in addresses if _is_host_name(address)}:
                self._by_port[port].append(upstream.name)
        # A Lua balancer may send a request anywhere.
        self.lua_groups = [
            upstream.name for upstream in config.upstreams.values() if upstream.method == "lua"
        ]

    def group(self, address: str, logged_group: str | None) -> str:
        """Return the name of an address's group. If that is open, it is `a or b`."""
        listing_it = self._by_address[address]
        # After an internal redirect, the log names only the last of a request's groups.
        if logged_group and (logged_group in listing_it or not listing_it):
            return logged_group
        candidates = listing_it or self._by_port[_port(address)] or self.lua_groups
        return " or ".join(candidates) or UNKNOWN_GROUP


def as_logged(upstream: Upstream, addresses: Sequence[str]) -> Upstream:
    """Return a group with each server once, under the address that the log uses for it."""
    lines_of: dict[str, list[Server]] = defaultdict(list)
    named = []
    for server in upstream.servers:
        if _is_host_name(server.address):
            named.append(server)
        else:
            lines_of[server.address].append(server)
    servers = {address: _merged(lines) for address, lines in lines_of.items()}

    method = upstream.method
    for address in addresses:
        if address in servers:
            continue
        on_port = [server for server in named if _port(server.address) == _port(address)]
        candidates = {replace(server, address=address) for server in on_port}
        # With weights that cannot be matched to addresses, the draw is no longer known.
        if len(candidates) > 1 and method == "random":
            method = "unknown"
        servers[address] = candidates.pop() if len(candidates) == 1 else Server(address)
    return replace(upstream, servers=tuple(servers.values()), method=method)


def _merged(lines: Sequence[Server]) -> Server:
    """Return one server for all the lines with one address. Nginx gives each line its share."""

    def standing(server: Server) -> tuple[bool, bool]:
        return server.down, server.backup

    best = min(map(standing, lines))
    serving = [server for server in lines if standing(server) == best]
    limits = [server.max_conns for server in serving]
    return replace(
        serving[0],
        weight=sum(server.weight for server in serving),
        max_conns=sum(limits) if all(limits) else 0,
    )


def _is_host_name(address: str) -> bool:
    return not re.match(REAL_ADDRESS, address)


def _port(address: str) -> str:
    return address.rpartition(":")[2]
