"""Splits an access log by upstream group, and rebuilds the open connections that Nginx saw."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from harvest.arrays import Floats
from harvest.errors import InputError
from harvest.logs.nginx import IS_FIRST_ATTEMPT, NO_NAME, REAL_ADDRESS, AccessLog
from harvest.logs.nginx_config import Server, Upstream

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
        first = int(self.log.attempts["start"].to_numpy().min()) // 1000 * 1000 - 600_000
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


def split_upstreams(log: AccessLog) -> dict[str, UpstreamLog]:
    """Every group that took a decision, busiest first."""
    places = log.attempts.select("group", "address").unique().sort("address", "group")
    owners = [_owner(log, logged, address) for logged, address in places.iter_rows()]
    places = places.with_columns(owner=pl.Series(owners, dtype=pl.String))
    attempts = log.attempts.join(
        places, on=["group", "address"], nulls_equal=True, maintain_order="left"
    )
    first = attempts.filter(IS_FIRST_ATTEMPT)
    decisions = log.decisions.join(
        first.select("request", "owner", sent="start"), on="request", maintain_order="left"
    )
    attempts_of = attempts.partition_by("owner", as_dict=True)
    groups, in_lua = [], [name for name, u in log.config.upstreams.items() if u.method == "lua"]
    for key, own in decisions.partition_by("owner", as_dict=True).items():
        upstream = _as_logged(log.config.upstreams.get(key[0], Upstream(key[0])), attempts_of[key])
        positions = {server.address: index for index, server in enumerate(upstream.servers)}
        server = pl.col("address").replace_strict(positions)
        own, tried = (f.with_columns(server=server, replica=0) for f in (own, attempts_of[key]))
        names = [upstream.name, NO_NAME] if in_lua == [upstream.name] else [upstream.name]
        refused = log.refused.filter(pl.col("group").is_in(names)).with_columns(replica=0)
        groups.append(UpstreamLog(upstream, own, tried, refused, log))
    groups.sort(key=lambda group: (-len(group.decisions), group.upstream.name))
    return {group.upstream.name: group for group in groups}


def _owner(log: AccessLog, logged: str | None, address: str) -> str:
    """Host names are never looked up, so a server that the config names goes by its port."""
    upstreams = log.config.upstreams.values()
    by_address = [u.name for u in upstreams if address in (s.address for s in u.servers)]
    by_port = [u.name for u in upstreams if _port(address) in _named_ports(u)]
    dynamic = [u.name for u in upstreams if u.method == "lua"]
    if logged and (logged in by_address or not by_address):
        return logged
    return " or ".join(by_address or by_port or dynamic) or UNKNOWN_GROUP


def _port(address: str) -> str:
    return address.rpartition(":")[2]


def _named_ports(upstream: Upstream) -> set[str]:
    return {_port(s.address) for s in upstream.servers if not re.match(REAL_ADDRESS, s.address)}


def _as_logged(upstream: Upstream, attempts: pl.DataFrame) -> Upstream:
    """The group with each server under the address that the log uses for it."""
    known = {s.address: s for s in upstream.servers if re.match(REAL_ADDRESS, s.address)}
    named = [server for server in upstream.servers if server.address not in known]
    method = upstream.method
    for address in attempts["address"].unique().sort():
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
    groups = split_upstreams(log)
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
