"""The steps in the life of a request.

    arrive ──▶ dispatch ──▶ serve ──▶ finish
                  ▲           │
                  └─ retry ◀─ fail

A request is sent to one server at a time, and each sending is an attempt. The steps are compiled
into the engine's loop. Called from Python, they run as Python.
"""

from typing import NamedTuple

import numpy as np

from harvest.balancing.policy.interpreter import choose, draws_needed
from harvest.balancing.policy.memory import CONNECTIONS, observe
from harvest.balancing.sim.fleet import advance, enqueue, load_of, take_finished
from harvest.balancing.sim.heaps import WINNER
from harvest.balancing.sim.inputs import (
    BACKUP,
    NO_SERVER,
    PRIMARY,
    RETRY_ALL,
    RETRY_IDEMPOTENT,
    STOPPED,
    Limits,
)
from harvest.balancing.sim.peers import connect, exclude_tried, mark_available, mark_tried, release
from harvest.balancing.sim.records import index
from harvest.balancing.sim.state import Replay
from harvest.balancing.sim.timers import cancel_timer, earliest, next_due, set_timer
from harvest.core.compiled import inlined

# What happens next. Events that fall at one moment happen in this order.
FINISH, SPEED_CHANGE, ARRIVAL, FAILURE, NOTHING_LEFT = range(5)

# How an attempt ends.
ANSWERED = 0
FAILED = 1  # By chance, as the replay's Failures have it.
REFUSED = 2  # The server is stopped.
ERRED = 3  # The server is broken, and Nginx passes its error on.
TIMED_OUT = 4
ABANDONED = 5  # The client gave up.


class Failure(NamedTuple):
    """An attempt that has failed. Where Nginx's response is a matter of chance, `luck` decides."""

    request: int
    server: int
    ending: int
    luck: float


@inlined
def next_event(replay: Replay) -> tuple[int, float]:
    """What happens next, and when."""
    counters = replay.counters
    event = FINISH
    time = replay.fleet.finishes[WINNER].due
    if counters.speed_changes < len(replay.changes):
        change = replay.changes[counters.speed_changes].time
        if change < time:
            event, time = SPEED_CHANGE, change
    if counters.arrivals < len(replay.requests.arrival):
        arrival = replay.requests.arrival[counters.arrivals]
        if arrival < time:
            event, time = ARRIVAL, arrival
    failure = next_due(replay.timers)
    if failure < time:
        event, time = FAILURE, failure
    if time == np.inf:
        event = NOTHING_LEFT
    return event, time


@inlined
def arrive(replay: Replay) -> int:
    """One of Nginx's worker processes accepts the next request, which is returned."""
    request = replay.counters.arrivals
    replay.counters.arrivals += 1
    connection = replay.connections[request]
    connection.server = NO_SERVER
    connection.worker = connection.limiter = 0
    workers = len(replay.balancer.turns)
    limiters = len(replay.peers.records)
    if workers > 1 or limiters > 1:
        process = np.random.randint(0, max(workers, limiters))
        connection.worker = process % workers
        connection.limiter = process % limiters
    return request


@inlined
def dispatch(replay: Replay, request: int, now: float) -> int:
    """Choose the server for a request's next attempt. With NO_SERVER to be had, it has failed."""
    is_first = replay.outcome.attempts[request] == 0
    route: int = replay.requests.route[request]
    if is_first and route != NO_SERVER:
        return route

    connection = replay.connections[request]
    program, memories, turns, draws = replay.balancer
    memory = memories[connection.worker].T
    decision = replay.requests.decision[request]
    peers = replay.peers
    for role in range(PRIMARY, BACKUP + 1):
        ejected = mark_available(peers, connection.limiter, role, now)
        if not is_first:
            exclude_tried(peers, request)
        elif role == PRIMARY:
            replay.counters.ejected += ejected
        for place in range(draws_needed(program, len(memory))):
            draws[place] = np.random.random()
        turn = turns[connection.worker]
        turns[connection.worker] += 1
        server = choose(program, memory, peers.available, decision, now, turn, draws)
        if server != NO_SERVER:
            return server
    replay.outcome.failed[request] = True
    return NO_SERVER


@inlined
def serve(replay: Replay, request: int, server: int, now: float) -> None:
    """Send an attempt to a server, which either takes it on or is going to fail it."""
    attempt = replay.outcome.attempts[request]
    state = replay.fleet.states[server]
    load = load_of(state)
    _open_attempt(replay, request, server, load, now)

    chances = replay.failures.chance
    chance = chances[server, min(load, chances.shape[1] - 1)]
    ending = FAILED
    fails_at = np.inf
    if state.speed < 0:
        ending = REFUSED if state.speed == STOPPED else ERRED
        fails_at = now
    elif chance > 0 and np.random.random() < chance:
        durations = replay.failures.durations
        fails_at = now + durations[server, np.random.randint(0, durations.shape[1])]
    else:
        enqueue(replay.fleet, server, request, _work(replay, request, server, attempt))
        advance(replay.fleet, server, now)

    # Nginx or the client may stop waiting before that.
    times_out_at = now + _limits(replay, request).timeout
    if times_out_at < fails_at:
        ending, fails_at = TIMED_OUT, times_out_at
    gives_up_at = replay.requests.arrival[request] + replay.requests.patience[request]
    if gives_up_at <= fails_at:
        ending, fails_at = ABANDONED, gives_up_at
    if fails_at < np.inf:
        set_timer(replay.timers, request, fails_at, ending)


@inlined
def finish(replay: Replay, now: float) -> None:
    """A server finishes a request. That is its answer, unless Nginx has given the attempt up."""
    server = index(replay.fleet.finishes[WINNER].server)
    request = index(take_finished(replay.fleet, server))
    advance(replay.fleet, server, now)
    if replay.connections[request].server == server:
        _close_attempt(replay, request, ANSWERED, False, now)


@inlined
def fail(replay: Replay, now: float) -> Failure:
    """The attempt whose timer is due ends without an answer."""
    request, ending = earliest(replay.timers)
    server = replay.connections[request].server
    luck = 0.0
    blamed = ending in (REFUSED, TIMED_OUT)
    if ending == FAILED:
        luck = np.random.random()
        could_retry = replay.requests.idempotent[request] and replay.peers.usable > 1
        blamed = luck < replay.failures.counted[server, int(could_retry)]
    _close_attempt(replay, request, ending, blamed, now)
    return Failure(request, server, ending, luck)


@inlined
def retry(replay: Replay, failure: Failure) -> bool:
    """Decide whether a request gets another attempt, which must go to another server."""
    request, server, ending, luck = failure
    limits = _limits(replay, request)
    idempotent = replay.requests.idempotent[request]
    if ending == TIMED_OUT:
        rule = limits.retries_timeouts
        allowed = rule == RETRY_ALL or (rule == RETRY_IDEMPOTENT and idempotent)
    elif ending == FAILED:
        allowed = luck < replay.failures.retried[server, int(idempotent)]
    else:
        allowed = ending == REFUSED
    out_of_tries = 0 < limits.tries <= replay.outcome.attempts[request]
    out_of_time = replay.outcome.latency[request] >= limits.deadline
    if not allowed or out_of_tries or out_of_time:
        return False
    mark_tried(replay.peers, request, server)
    replay.outcome.failed[request] = False
    return True


@inlined
def change_speed(replay: Replay, now: float) -> None:
    """A server slows down, pauses, stops or recovers."""
    change = replay.changes[replay.counters.speed_changes]
    replay.counters.speed_changes += 1
    server = int(change.server)
    replay.fleet.states[server].speed = change.speed
    advance(replay.fleet, server, now)


@inlined
def _open_attempt(replay: Replay, request: int, server: int, load: int, now: float) -> None:
    outcome = replay.outcome
    if outcome.attempts[request] == 0:
        outcome.server[request] = server
        outcome.load[request] = load
    outcome.attempts[request] += 1
    connection = replay.connections[request]
    connection.server = server
    connection.sent_at = now
    connect(replay.peers, connection.limiter, server, now)
    replay.balancer.memories[connection.worker, CONNECTIONS, server] += 1


@inlined
def _close_attempt(replay: Replay, request: int, ending: int, blamed: bool, now: float) -> None:
    """`blamed` is whether it counts toward the server's `max_fails`."""
    connection = replay.connections[request]
    server = index(connection.server)
    connection.server = NO_SERVER
    cancel_timer(replay.timers, request)
    release(replay.peers, connection.limiter, server, blamed, now)

    failed = ending != ANSWERED
    memory = replay.balancer.memories[connection.worker].T
    memory[server, CONNECTIONS] -= 1
    if replay.balancer.program.history and ending != ABANDONED:
        observe(memory, server, now - connection.sent_at, failed, now)
    replay.outcome.latency[request] = now - replay.requests.arrival[request]
    replay.outcome.failed[request] = failed


@inlined
def _work(replay: Replay, request: int, server: int, attempt: int) -> float:
    """The seconds that this attempt would take on the server, were it idle."""
    requests = replay.requests
    work: float = requests.size[request] * replay.work[server, requests.kind[request]]
    if attempt < requests.stalls.shape[1]:
        luck = requests.stalls[request, attempt, 0]
        if luck < replay.proneness[server]:
            work += requests.stalls[request, attempt, 1]
    return work


@inlined
def _limits(replay: Replay, request: int) -> Limits:
    locations = replay.requests.location
    return replay.limits[locations[request] if len(locations) else 0]
