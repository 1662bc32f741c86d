"""Nginx's record of each server, which it calls a peer: who may be tried, and who is left out.

This follows ngx_http_upstream_round_robin.c, whose clock counts whole seconds. Without a `zone`,
each worker process keeps records of its own. Here whoever keeps one set of them is a `limiter`.
"""

from typing import NamedTuple

import numpy as np

from harvest.balancing.sim.inputs import DOWN, MAX_CONNS, PRIMARY, ROLE, Proxy, ServerLine
from harvest.balancing.sim.records import Table, as_table, table
from harvest.core.compiled import inlined


class Peer:
    conns: int
    fails: int
    # The second of its last failure, and the second from which `fail_timeout` runs.
    accessed: float
    checked: float


class _Summary:
    """As a rule every primary server is available. This tells so without a look at each."""

    has_max_conns: bool
    at_max_fails: int
    all_primaries_marked: bool


class Peers(NamedTuple):
    lines: Table[ServerLine]
    # By limiter and server.
    records: Table[Peer]
    # By server: whether the attempt in hand may go there.
    available: np.ndarray
    # By request: a bit for each server that has failed it.
    tried: np.ndarray
    # How many servers are not marked `down`.
    usable: int
    summary: _Summary


def fresh_peers(proxy: Proxy, requests: int) -> Peers:
    count = len(proxy.servers)
    has_max_conns = any(proxy.servers[:, MAX_CONNS].tolist())
    return Peers(
        lines=as_table(ServerLine, proxy.servers),
        records=table(Peer, proxy.limiters or proxy.workers, count),
        available=np.zeros(count, bool),
        tried=np.zeros((requests, (count + 7) // 8), np.uint8),
        usable=count - proxy.servers[:, ROLE].tolist().count(DOWN),
        summary=table(_Summary, 1, has_max_conns=has_max_conns)[0],
    )


@inlined
def mark_available(peers: Peers, limiter: int, role: int, now: float) -> int:
    """Mark the servers of this role that can take an attempt.

    Returns how many servers of any role `max_fails` has taken out.
    """
    summary = peers.summary
    all_primaries = role == PRIMARY and not summary.at_max_fails and not summary.has_max_conns
    if all_primaries and summary.all_primaries_marked:
        return 0
    summary.all_primaries_marked = all_primaries

    count = len(peers.lines)
    ejected = 0
    for server in range(count):
        line = peers.lines[server]
        peer = peers.records[limiter, server]
        # A lone server is never taken out.
        is_out = count > 1 and _is_at_max_fails(line, peer) and not _has_rested(line, peer, now)
        is_full = 0 < line.max_conns <= peer.conns
        peers.available[server] = line.role == role and not is_out and not is_full
        if is_out:
            ejected += 1
    return ejected


@inlined
def mark_tried(peers: Peers, request: int, server: int) -> None:
    peers.tried[request, server // 8] |= 1 << server % 8


@inlined
def exclude_tried(peers: Peers, request: int) -> None:
    """Unmark the servers that have failed this request already."""
    peers.summary.all_primaries_marked = False
    for server in range(len(peers.available)):
        if peers.tried[request, server // 8] & 1 << server % 8:
            peers.available[server] = False


@inlined
def connect(peers: Peers, limiter: int, server: int, now: float) -> None:
    """Note an attempt. A server that was out gets this one, and then waits for how it ends."""
    peer = peers.records[limiter, server]
    peer.conns += 1
    if _has_rested(peers.lines[server], peer, now):
        peer.checked = np.floor(now)


@inlined
def release(peers: Peers, limiter: int, server: int, blamed: bool, now: float) -> None:
    """Note the end of an attempt. Failures are forgiven only after a `fail_timeout` with none."""
    line = peers.lines[server]
    peer = peers.records[limiter, server]
    peer.conns -= 1
    if blamed:
        peer.fails += 1
        peer.accessed = peer.checked = np.floor(now)
        if peer.fails == line.max_fails:
            peers.summary.at_max_fails += 1
    elif peer.accessed < peer.checked:
        if _is_at_max_fails(line, peer):
            peers.summary.at_max_fails -= 1
        peer.fails = 0


@inlined
def _is_at_max_fails(line: ServerLine, peer: Peer) -> bool:
    return 0 < line.max_fails <= peer.fails


@inlined
def _has_rested(line: ServerLine, peer: Peer, now: float) -> bool:
    second: float = np.floor(now)
    return second - peer.checked > line.fail_timeout
