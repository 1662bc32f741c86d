"""All that a replay knows while it runs, and what it gives back.

Everything is allocated here, before the first event, so the compiled loop manages no memory.
"""

from typing import NamedTuple

import numpy as np

from harvest.balancing.policy.memory import COLUMNS
from harvest.balancing.policy.programs import Program
from harvest.balancing.sim.fleet import Fleet, idle_fleet
from harvest.balancing.sim.inputs import (
    NO_SERVER,
    Failures,
    Limits,
    Proxy,
    Requests,
    Servers,
    SpeedChange,
)
from harvest.balancing.sim.peers import Peers, fresh_peers
from harvest.balancing.sim.records import Index, Table, as_table, blank_table, table
from harvest.balancing.sim.timers import Timers, no_timers
from harvest.core.arrays import Floats


class Outcome(NamedTuple):
    """What became of the requests. Each array has an entry for each."""

    latency: Floats
    failed: np.ndarray
    # The server of its first attempt, or NO_SERVER, and the load that it found there.
    server: np.ndarray
    load: np.ndarray
    attempts: np.ndarray
    # The servers that `max_fails` had taken out, summed over the first attempts.
    ejected: int = 0
    # Whether a server passed `most_open`, which cut the replay short.
    burst: bool = False


class Connection:
    """A request as Nginx holds it."""

    # The server of its open attempt, or NO_SERVER, and when that attempt began.
    server: int
    sent_at: float
    # Whose view of the servers, and whose counts, apply to it.
    worker: Index
    limiter: Index


class Balancer(NamedTuple):
    """The policy, and what each worker remembers for it."""

    program: Program
    # By worker, column and server.
    memories: Floats
    # By worker: how many choices it has made.
    turns: np.ndarray
    draws: Floats


class Counters:
    arrivals: int
    speed_changes: int
    ejected: int


class Replay(NamedTuple):
    # What is given.
    requests: Requests
    work: Floats
    proneness: Floats
    changes: Table[SpeedChange]
    failures: Failures
    limits: Table[Limits]
    # What changes.
    fleet: Fleet
    peers: Peers
    balancer: Balancer
    connections: Table[Connection]
    timers: Timers
    counters: Counters
    outcome: Outcome


def before_first_event(
    requests: Requests, servers: Servers, failures: Failures, proxy: Proxy, program: Program
) -> Replay:
    count = len(requests.arrival)
    width = len(servers.models)
    return Replay(
        requests=requests,
        work=servers.work,
        proneness=servers.proneness,
        changes=as_table(SpeedChange, servers.changes),
        failures=failures,
        limits=as_table(Limits, proxy.limits),
        fleet=idle_fleet(servers),
        peers=fresh_peers(proxy, count),
        balancer=Balancer(
            program=program,
            memories=np.zeros((proxy.workers, COLUMNS, width)),
            turns=np.zeros(proxy.workers, np.int64),
            draws=np.zeros(width + 1),
        ),
        connections=blank_table(Connection, count),
        timers=no_timers(count),
        counters=table(Counters, 1)[0],
        outcome=Outcome(
            latency=np.zeros(count),
            failed=np.zeros(count, bool),
            server=np.full(count, NO_SERVER),
            load=np.zeros(count, np.int64),
            attempts=np.zeros(count, np.int32),
        ),
    )
