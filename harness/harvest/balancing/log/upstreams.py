"""Splits an access log by upstream group, and rebuilds the open connections that the proxy saw."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from harvest.balancing.log.access_log import AccessLog
from harvest.balancing.log.membership import Membership, as_logged
from harvest.balancing.log.nginx_config import Upstream
from harvest.balancing.log.schema import UNNAMED_GROUP
from harvest.core.arrays import Floats
from harvest.core.errors import InputError

# The clock starts this long before the first attempt, so that no arrival comes before 0.
CLOCK_LEAD_MS = 600_000
# On the clock, this much idle time keeps one replica's requests apart from the next one's.
REPLICA_GAP_MS = 3_600_000


@dataclass(frozen=True)
class UpstreamLog:
    """One group's share of an `AccessLog`, whose frames it has with two more columns.

    `server` is a position in `upstream.servers`. `replica` is 0, unless several like groups are
    pooled as one. Rows are in order of replica, and then of time.
    """

    upstream: Upstream
    decisions: pl.DataFrame
    attempts: pl.DataFrame
    refused: pl.DataFrame
    log: AccessLog

    @property
    def servers(self) -> list[str]:
        """The servers' addresses."""
        return [server.address for server in self.upstream.servers]

    @cached_property
    def connections(self) -> Floats:
        """Each server's open connections (a column) as each request (a row) was sent."""
        held = self.attempts.filter(pl.col("end") > pl.col("start"))
        sent = self.clock(self.decisions, "sent")
        counts = np.zeros((len(self.servers), len(sent)))
        for (server,), attempts in held.partition_by("server", as_dict=True).items():
            starts = np.sort(self.clock(attempts, "start"))
            ends = np.sort(self.clock(attempts, "end"))
            counts[server] = starts.searchsorted(sent) - ends.searchsorted(sent, "right")
        return counts.T

    def clock(self, frame: pl.DataFrame, time: str) -> np.ndarray:
        """Return a column of times as milliseconds from 0, with the replicas laid end to end."""
        offset = frame["replica"].cast(pl.Int64) * self._replica_length
        return (frame[time] - self._clock_start + offset).to_numpy()

    def split(self, share: float) -> tuple["UpstreamLog", "UpstreamLog"]:
        """Return the first `share` of the requests in time, and the rest."""
        is_early = pl.col("request") <= self.decisions["request"].quantile(share)
        return self._where(is_early), self._where(~is_early)

    def after(self, seconds: float) -> np.ndarray:
        """Say which decisions came at least this long after the first."""
        arrival = self.decisions["arrival"].to_numpy()
        return np.asarray(arrival >= arrival.min() + 1000 * seconds)

    def _where(self, condition: pl.Expr) -> "UpstreamLog":
        return replace(
            self,
            decisions=self.decisions.filter(condition),
            attempts=self.attempts.filter(condition),
            refused=self.refused.filter(condition),
        )

    @cached_property
    def _clock_start(self) -> int:
        first = self.log.attempts.select(pl.col("start").min()).item()
        return _whole_second(first) - CLOCK_LEAD_MS

    @cached_property
    def _replica_length(self) -> int:
        last = self.attempts.select(pl.col("end").max()).item()
        return _whole_second(last - self._clock_start) + REPLICA_GAP_MS


def split_upstreams(log: AccessLog, only: str | None = None) -> dict[str, UpstreamLog]:
    """Return every group that took a decision, busiest first, or `only` the one of that name."""
    membership = Membership(log.config)
    owners = _owners(log, membership)
    attempts_of = _by_owner(log.attempts, owners, only)
    groups = []
    for name, decisions in _by_owner(log.decisions, owners, only).items():
        # A Lua balancer's refusals name no group, so they can be placed only if it is the only one.
        names = [name, UNNAMED_GROUP] if membership.lua_groups == [name] else [name]
        refused = log.refused.filter(pl.col("group").is_in(names))
        groups.append(_group(log, name, decisions, attempts_of[name], refused))
    groups.sort(key=lambda group: (-len(group.decisions), group.upstream.name))
    return {group.upstream.name: group for group in groups}


def one_upstream(log: AccessLog, name: str | None = None, replicas: bool = False) -> UpstreamLog:
    """Return the named group, the only one, or all as replicas whose servers are 1, 2, ..."""
    if name is not None and not replicas and (named := split_upstreams(log, only=name)):
        return named[name]
    groups = split_upstreams(log)
    if not groups:
        raise InputError("No request in the log reached an upstream server.")
    if replicas:
        return _pooled([groups[name] for name in sorted(groups)])
    if name is None and len(groups) == 1:
        return next(iter(groups.values()))
    problem = f"no requests for the upstream {name!r}" if name else "several upstream groups"
    raise InputError(f"The log has {problem}. Give --upstream one of: {', '.join(groups)}.")


def _whole_second(milliseconds: int) -> int:
    """Round down, so that times that were logged in whole seconds stay so on the clock."""
    return milliseconds // 1000 * 1000


def _owners(log: AccessLog, membership: Membership) -> pl.DataFrame:
    """Return the `owner` of each pair of a logged `group` and an `address`."""
    pairs = log.attempts.lazy().select("group", "address").unique().collect(engine="streaming")
    owners = [membership.group(address, group) for group, address in pairs.iter_rows()]
    return pairs.with_columns(owner=pl.Series(owners, dtype=pl.Categorical))


def _by_owner(
    rows: pl.DataFrame, owners: pl.DataFrame, only: str | None
) -> dict[str, pl.DataFrame]:
    if rows.is_empty():
        return {}
    # Most logs have one group, whose rows need no copy.
    if owners["owner"].n_unique() == 1:
        name = owners["owner"][0]
        return {name: rows} if only in (None, name) else {}
    keys = ["group", "address"]
    pairs = rows.lazy().select(keys)
    owned = pairs.join(owners.lazy(), keys, nulls_equal=True, maintain_order="left")
    owner = owned.select("owner").collect(engine="streaming")["owner"]
    if only is not None:
        return {only: rows.filter(owner == only)} if only in owner.unique() else {}
    parts = rows.with_columns(owner).partition_by("owner", as_dict=True, include_key=False)
    return {name: part for (name,), part in parts.items()}


def _group(
    log: AccessLog,
    name: str,
    decisions: pl.DataFrame,
    attempts: pl.DataFrame,
    refused: pl.DataFrame,
) -> UpstreamLog:
    addresses = attempts["address"].unique()
    upstream = as_logged(log.config.upstreams.get(name, Upstream(name)), sorted(addresses))

    # Looking positions up by the addresses' codes takes far less memory than a join.
    positions = {server.address: position for position, server in enumerate(upstream.servers)}
    codes = addresses.to_physical().to_numpy()
    position_of_code = np.zeros(codes.max() + 1, np.int32)
    position_of_code[codes] = [positions[address] for address in addresses]

    def numbered(rows: pl.DataFrame) -> pl.DataFrame:
        server = pl.Series(position_of_code).gather(rows["address"].to_physical())
        return rows.with_columns(server=server, replica=0)

    refused = refused.with_columns(replica=0)
    return UpstreamLog(upstream, numbered(decisions), numbered(attempts), refused, log)


def _pooled(groups: list[UpstreamLog]) -> UpstreamLog:
    upstreams = {_as_replica(group.upstream) for group in groups}
    if len(upstreams) > 1:
        raise InputError(
            "The upstream groups differ in their method or servers, so they are not replicas. "
            "Leave out --replicas and give --upstream."
        )
    return UpstreamLog(
        upstream=upstreams.pop(),
        decisions=_stacked([group.decisions for group in groups]),
        attempts=_stacked([group.attempts for group in groups]),
        refused=_stacked([group.refused for group in groups]),
        log=groups[0].log,
    )


def _as_replica(upstream: Upstream) -> Upstream:
    """Return a group without the names by which replicas differ."""
    servers = [
        replace(server, address=str(number)) for number, server in enumerate(upstream.servers, 1)
    ]
    return replace(upstream, name="replicas", servers=tuple(servers))


def _stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frame.with_columns(replica=number) for number, frame in enumerate(frames))
