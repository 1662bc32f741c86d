"""Splits an access log by upstream group, and rebuilds the open connections that Nginx saw."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from harvest.balancing.log.access_log import AccessLog
from harvest.balancing.log.nginx_config import Server, Upstream
from harvest.balancing.log.nginx_requests import REAL_ADDRESS
from harvest.balancing.log.schema import UNNAMED_GROUP
from harvest.core.arrays import Floats
from harvest.core.errors import InputError

UNKNOWN_GROUP = "(not in the config)"


@dataclass(frozen=True)
class UpstreamLog:
    """One group's share of an `AccessLog`, by `replica` and then in order of time.

    `server` is a position in `upstream.servers`.
    """

    upstream: Upstream
    decisions: pl.DataFrame
    attempts: pl.DataFrame
    refused: pl.DataFrame
    log: AccessLog

    @property
    def servers(self) -> list[str]:
        return [server.address for server in self.upstream.servers]

    @cached_property
    def connections(self) -> Floats:
        """Each server's open connections (a column) as each request (a row) was sent."""
        held = self.attempts.filter(pl.col("end") > pl.col("start"))
        sent = self.clock(self.decisions, "sent")
        counts = np.zeros((len(self.servers), len(sent)))
        for (server,), spans in held.partition_by("server", as_dict=True).items():
            starts, ends = (np.sort(self.clock(spans, edge)) for edge in ("start", "end"))
            counts[server] = starts.searchsorted(sent) - ends.searchsorted(sent, "right")
        return counts.T

    def clock(self, frame: pl.DataFrame, time: str) -> np.ndarray:
        """Milliseconds, with replicas laid end to end so that none overlaps the next."""
        first, lap = self._lap
        return (frame[time] - first + frame["replica"].cast(pl.Int64) * lap).to_numpy()

    @cached_property
    def _lap(self) -> tuple[int, int]:
        # Whole seconds stay whole, and nothing comes before 0.
        first = self.log.attempts.select(pl.col("start").min()).item() // 1000 * 1000 - 600_000
        return first, (int(self.attempts["end"].to_numpy().max() - first) // 1000 + 3600) * 1000

    def split(self, share: float) -> tuple["UpstreamLog", "UpstreamLog"]:
        """The first `share` of the requests in time, and the rest."""
        early = pl.col("request") <= self.decisions["request"].quantile(share)
        first, rest = (
            replace(
                self,
                decisions=self.decisions.filter(part),
                attempts=self.attempts.filter(part),
                refused=self.refused.filter(part),
            )
            for part in (early, ~early)
        )
        return first, rest

    def after(self, seconds: float) -> np.ndarray:
        """Which decisions came this long after the first."""
        arrival = self.decisions["arrival"].to_numpy()
        return np.asarray(arrival >= arrival.min() + 1000 * seconds)


def split_upstreams(log: AccessLog, only: str | None = None) -> dict[str, UpstreamLog]:
    """Every group that took a decision, busiest first, or `only` the one."""
    places = log.attempts.lazy().select("group", "address").unique().collect(engine="streaming")
    places = places.with_columns(owner=pl.Series(_owners(log, places), dtype=pl.Categorical))
    decisions_of, attempts_of = (_by_owner(f, places, only) for f in (log.decisions, log.attempts))
    groups, in_lua = [], [name for name, u in log.config.upstreams.items() if u.method == "lua"]
    for name, own in decisions_of.items():
        addresses = attempts_of[name]["address"].unique()
        upstream = _as_logged(log.config.upstreams.get(name, Upstream(name)), sorted(addresses))
        positions = {server.address: index for index, server in enumerate(upstream.servers)}
        server = np.zeros(addresses.to_physical().to_numpy().max() + 1, np.int32)
        server[addresses.to_physical()] = [positions[address] for address in addresses]
        own, tried = (
            f.with_columns(server=pl.Series(server).gather(f["address"].to_physical()), replica=0)
            for f in (own, attempts_of[name])
        )
        names = [name, UNNAMED_GROUP] if in_lua == [name] else [name]
        refused = log.refused.filter(pl.col("group").is_in(names)).with_columns(replica=0)
        groups.append(UpstreamLog(upstream, own, tried, refused, log))
    groups.sort(key=lambda group: (-len(group.decisions), group.upstream.name))
    return {group.upstream.name: group for group in groups}


def _by_owner(
    rows: pl.DataFrame, places: pl.DataFrame, only: str | None
) -> dict[str, pl.DataFrame]:
    if places["owner"].n_unique() <= 1:
        return {name: rows for name in places["owner"][:1] if len(rows) and only in (None, name)}
    owned = rows.lazy().select("group", "address")
    owned = owned.join(places.lazy(), ["group", "address"], nulls_equal=True, maintain_order="left")
    owner = owned.select("owner").collect(engine="streaming")["owner"]
    if only is not None:
        return {only: rows.filter(owner == only)} if only in owner.unique() else {}
    parts = rows.with_columns(owner).partition_by("owner", as_dict=True, include_key=False)
    return {name: part for (name,), part in parts.items()}


def _owners(log: AccessLog, places: pl.DataFrame) -> list[str]:
    """Host names are never looked up, so a server that the config names goes by its port."""
    by_address, by_port = defaultdict(list), defaultdict(list)
    for upstream in log.config.upstreams.values():
        for address in {server.address for server in upstream.servers}:
            by_address[address].append(upstream.name)
        for port in _named_ports(upstream):
            by_port[port].append(upstream.name)
    dynamic = [u.name for u in log.config.upstreams.values() if u.method == "lua"]
    return [
        logged
        if logged and (logged in by_address[address] or not by_address[address])
        else " or ".join(by_address[address] or by_port[_port(address)] or dynamic) or UNKNOWN_GROUP
        for logged, address in places.iter_rows()
    ]


def _port(address: str) -> str:
    return address.rpartition(":")[2]


def _named_ports(upstream: Upstream) -> set[str]:
    return {_port(s.address) for s in upstream.servers if not re.match(REAL_ADDRESS, s.address)}


def _as_logged(upstream: Upstream, addresses: list[str]) -> Upstream:
    """The group with each server under the address that the log uses for it."""
    known = {s.address: s for s in upstream.servers if re.match(REAL_ADDRESS, s.address)}
    named = [server for server in upstream.servers if server.address not in known]
    method = upstream.method
    for address in addresses:
        if address not in known:
            alike = {
                replace(s, address=address) for s in named if _port(s.address) == _port(address)
            }
            known[address] = alike.pop() if len(alike) == 1 else Server(address)
            # With weights that cannot be matched to addresses, the draw is no longer known.
            if alike and method == "random":
                method = "unknown"
    return replace(upstream, servers=tuple(known.values()), method=method)


def one_upstream(log: AccessLog, name: str | None = None, replicas: bool = False) -> UpstreamLog:
    """The named group, the only one, or all as replicas whose servers are named 1, 2, ..."""
    groups = split_upstreams(log, None if replicas else name) or split_upstreams(log)
    if not groups:
        raise InputError("No request in the log reached an upstream server.")
    if replicas:
        return _pooled(list(groups.values()))
    if name is None and len(groups) == 1:
        return next(iter(groups.values()))
    if name not in groups:
        problem = f"no requests for the upstream {name!r}" if name else "several upstream groups"
        raise InputError(f"The log has {problem}. Give --upstream one of: {', '.join(groups)}.")
    return groups[name]


def _pooled(groups: list[UpstreamLog]) -> UpstreamLog:
    groups.sort(key=lambda group: group.upstream.name)
    shapes = {
        replace(
            group.upstream,
            name="replicas",
            servers=tuple(
                replace(server, address=str(position))
                for position, server in enumerate(group.upstream.servers, start=1)
            ),
        )
        for group in groups
    }
    if len(shapes) > 1:
        raise InputError(
            "The upstream groups differ in their method or servers, so they are not replicas. "
            "Leave out --replicas and give --upstream."
        )
    return UpstreamLog(
        shapes.pop(),
        pl.concat(g.decisions.with_columns(replica=n) for n, g in enumerate(groups)),
        pl.concat(g.attempts.with_columns(replica=n) for n, g in enumerate(groups)),
        pl.concat(g.refused.with_columns(replica=n) for n, g in enumerate(groups)),
        groups[0].log,
    )
