"""A candidate is a policy as Nginx would run it once it has been exported.

The same policy behaves differently as a stock directive and in the Lua balancer, and an export adds
no `zone`. So a candidate says what each worker can see, and what the way of running it costs.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

from harvest.balancing.estimate.handshakes import lost_resumption
from harvest.balancing.fit.proxies import proxy_for
from harvest.balancing.log.nginx_requests import REAL_ADDRESS
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.balancing.policy import specs
from harvest.balancing.policy.catalogue import needs_guard
from harvest.balancing.policy.format import BalancingPolicy
from harvest.balancing.policy.programs import Program, program_for
from harvest.balancing.sim import engine
from harvest.core.errors import InputError


@dataclass(frozen=True)
class Candidate:
    """A policy on a particular upstream, ready to be replayed."""

    spec: str
    program: Program
    proxy: engine.Proxy
    # How many separate views of the servers the policy has. None is one for each busy worker.
    views: int | None = None
    in_lua: bool = False
    # Whether it would send most of the traffic to a server that fails at once.
    unguarded: bool = False
    # Seconds that each attempt takes beyond what the log shows.
    added_latency: float = 0

    def proxy_with(self, workers: int) -> engine.Proxy:
        """Return the proxy when this many workers each apply `max_conns` and `max_fails` alone."""
        return self.proxy._replace(workers=self.views or workers, limiters=workers)


@dataclass(frozen=True)
class Candidates:
    """Makes the candidates for one upstream.

    The servers in `without` are taken away. `proxies` is the number of separate Nginx instances.
    """

    log: UpstreamLog
    without: Collection[str] = ()
    proxies: int = 1

    @property
    def weights(self) -> dict[str, float]:
        """Each server's weight in the config, or 0 if it is down."""
        servers = self.log.upstream.servers
        return {server.address: 0 if server.down else server.weight for server in servers}

    @property
    def weights_when_up(self) -> dict[str, float]:
        """What a policy in Lua is built from. The balancer itself heeds `down`."""
        return {server.address: server.weight for server in self.log.upstream.servers}

    @property
    def has_addresses(self) -> bool:
        """Whether the config gives every server by its address, and none by a host name."""
        servers = [words[1] for words in self.log.upstream.directives if words[0] == "server"]
        return all(
            re.match(REAL_ADDRESS, name) or re.fullmatch("[0-9.]+", name) for name in servers
        )

    def from_spec(self, spec: str) -> Candidate:
        """Return what `harvest nginx export SPEC` would put on this upstream."""
        if specs.is_stock_spec(spec, self.log.upstream.method):
            return self.stock(spec)
        # This refuses a SPEC that drains every server that is up.
        policy, drained = specs.balancing_spec(spec, self.weights)
        if specs.spec_name(spec) is None:
            return self.from_policy(spec, policy)
        self._require_a_server(spec, drained)
        return self.lua(spec, specs.lua_policy(spec, self.weights_when_up))

    def from_policy(self, name: str, policy: BalancingPolicy) -> Candidate:
        """Return what exporting a policy file would put on this upstream."""
        if policy.stock is None or not policy.is_stock:
            return self.lua(name, policy)
        # A server that has been marked `down` since training stays down.
        current = self.weights
        weights = {
            server: weight
            for server, weight in policy.stock.weights.items()
            if current.get(server) != 0
        }
        return self.stock(
            specs.stock_spec(policy.stock.model_copy(update={"weights": weights})), name
        )

    def stock(self, spec: str, name: str | None = None) -> Candidate:
        """Return a stock directive. Without a `zone`, each worker sees only its own requests."""
        name = name or spec
        policy, drained = specs.balancing_spec(spec, self.weights)
        self._require_a_server(name, drained)
        return Candidate(
            name,
            program_for(policy, self.log.servers, self.log.decisions),
            proxy_for(self.log, {*drained, *self.without}),
            unguarded=needs_guard(policy),
        )

    def lua(self, name: str, policy: BalancingPolicy) -> Candidate:
        """Return a policy in the Lua balancer, which shares one view among an Nginx's workers."""
        if policy.reads("reported") or policy.rule.kind == "thresholds":
            raise InputError(f"{name} needs the servers' own reports, which no access log has.")
        down = {server for server, weight in self.weights.items() if not weight}
        self._require_a_server(name, down)
        return Candidate(
            name,
            program_for(policy, self.log.servers, self.log.decisions),
            proxy_for(self.log, {*down, *self.without}),
            views=self.proxies,
            in_lua=True,
            unguarded=needs_guard(policy),
            added_latency=lost_resumption(self.log),
        )

    def _require_a_server(self, name: str, unused: Collection[str]) -> None:
        if {*unused, *self.without} == set(self.log.servers):
            raise InputError(f"With --without, the policy {name!r} has no server left.")
