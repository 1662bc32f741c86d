"""The servers while a replay runs: their queues, their active requests, and what finishes next.

A server's active requests all advance at one pace, which changes whenever one comes or goes. So
the server keeps a clock of the work that each has received, and a request is done when that clock
reaches a reading that is fixed as it starts. A change of pace then touches no request.

How a server responds to load is in `models`. The servers know nothing of Nginx, and work on after
it has given an attempt up.
"""

from typing import NamedTuple

import numpy as np

from harvest.balancing.sim.heaps import (
    Active,
    Finish,
    pop,
    power_of_two,
    push,
    tournament,
    update_tournament,
)
from harvest.balancing.sim.inputs import Servers
from harvest.balancing.sim.models import ServerModel, crowded_work, has_free_worker, slowdown
from harvest.balancing.sim.records import Table, as_table, blank_table, table
from harvest.core.compiled import inlined


class ServerState:
    speed: float
    # The server's clock, the time at which it was last read, and its seconds of work a second.
    served: float
    updated: float
    pace: float
    active: int
    # The requests that wait for a worker: how many, and the place of the first in the queue.
    waiting: int
    front: int


class Waiting:
    work: float
    request: int


class Bottleneck:
    """Work grows by `delay` seconds for each request past `knee` that is `active` on any server."""

    knee: float
    delay: float
    active: int


class Fleet(NamedTuple):
    models: Table[ServerModel]
    states: Table[ServerState]
    # Each server has a column of these. A queue is a ring.
    queues: Table[Waiting]
    heaps: Table[Active]
    finishes: Table[Finish]
    bottleneck: Bottleneck


def idle_fleet(servers: Servers) -> Fleet:
    count = len(servers.models)
    knee, delay = servers.bottleneck.tolist()
    return Fleet(
        models=as_table(ServerModel, servers.models),
        states=table(ServerState, count, speed=1),
        queues=blank_table(Waiting, power_of_two(servers.most_open), count),
        heaps=blank_table(Active, servers.most_open, count),
        finishes=tournament(count),
        bottleneck=table(Bottleneck, 1, knee=knee, delay=delay)[0],
    )


@inlined
def load_of(state: ServerState) -> int:
    return state.active + state.waiting


@inlined
def enqueue(fleet: Fleet, server: int, request: int, work: float) -> None:
    """Put a request in a server's queue. `advance` must follow."""
    state = fleet.states[server]
    place = (state.front + state.waiting) & (len(fleet.queues) - 1)
    entry = fleet.queues[place, server]
    entry.work = crowded_work(fleet.models[server], work, load_of(state))
    entry.request = request
    state.waiting += 1


@inlined
def take_finished(fleet: Fleet, server: int) -> int:
    """Remove the request that a server has just finished. `advance` must follow."""
    state = fleet.states[server]
    request = pop(fleet.heaps, server, state.active)
    state.active -= 1
    fleet.bottleneck.active -= 1
    return request


@inlined
def advance(fleet: Fleet, server: int, now: float) -> None:
    """Bring a server up to date: read its clock, start what can start, and plan its next finish."""
    state = fleet.states[server]
    model = fleet.models[server]
    if state.active:
        state.served += state.pace * (now - state.updated)
    else:
        state.served = 0.0
    state.updated = now

    while state.waiting and has_free_worker(model, state.active):
        _start_next(fleet, server)

    # A server that is stopped or broken still finishes what it has.
    speed = 1.0 if state.speed < 0 else state.speed
    state.pace = speed / slowdown(model, state.active)
    due = np.inf
    if state.active and state.pace > 0:
        work_left = max(fleet.heaps[0, server].done - state.served, 0.0)
        due = now + work_left / state.pace
    update_tournament(fleet.finishes, server, due)


@inlined
def _start_next(fleet: Fleet, server: int) -> None:
    state = fleet.states[server]
    shared = fleet.bottleneck
    first = fleet.queues[state.front, server]
    delay = shared.delay * max(0.0, shared.active - shared.knee)
    done = state.served + max(first.work, 0.0) + delay
    push(fleet.heaps, server, state.active, done, first.request)
    state.active += 1
    shared.active += 1
    state.waiting -= 1
    # An empty ring starts again from the top, which keeps it in the processor's cache.
    state.front = (state.front + 1) & (len(fleet.queues) - 1) if state.waiting else 0
