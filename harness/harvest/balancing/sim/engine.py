"""The replay: Nginx's bookkeeping around a policy, in front of modelled servers."""

import heapq
from typing import NamedTuple

import numpy as np

from harvest.balancing.policy.interpreter import COLUMNS, CONNECTIONS, choose, draws_needed, observe
from harvest.balancing.policy.programs import Program
from harvest.balancing.sim.heaps import (
    drop_first,
    insert,
    power_of_two,
    tournament,
    update_tournament,
)
from harvest.balancing.sim.models import ServerModel, crowded_work, has_free_worker, slowdown
from harvest.core.arrays import Floats
from harvest.core.compiled import compiled, inlined

# How an attempt ends.
ANSWERED, FAILED, REFUSED, ERRED, TIMED_OUT, ABANDONED = range(6)
# At these speeds a server refuses new requests, or answers them with errors that Nginx passes on.
STOPPED, BROKEN = -1.0, -2.0
# Columns of Proxy.servers.
ROLE, MAX_FAILS, FAIL_TIMEOUT, MAX_CONNS = range(4)
PRIMARY, BACKUP, DOWN = range(3)


class Limits(NamedTuple):
    """Nginx's read time-out; and its tries (0 is any number), whether it retries after a
    time-out (2 is whatever the method), and the time after which it does not retry."""

    timeout: float = np.inf
    tries: float = 0
    retries_timeouts: float = 1
    deadline: float = np.inf


TIMEOUT, TRIES, RETRIES_TIMEOUTS, DEADLINE = range(4)


class Requests(NamedTuple):
    """In order of arrival. A request's work on a server is size × work[server, kind].

    `route` fixes its first server, unless -1. Its client waits for `patience` seconds.
    `decision` is its row in the log, by which a policy knows its type.

    Where they are given, `location` is its row of the proxy's limits, and `stalls` has a (luck,
    seconds) for each of its first attempts: with less luck than its server's proneness, an attempt
    has that much more work.
    """

    arrival: Floats
    size: Floats
    kind: np.ndarray
    route: np.ndarray
    idempotent: np.ndarray
    patience: Floats
    decision: np.ndarray
    location: np.ndarray = np.zeros(0, np.int64)
    stalls: Floats = np.zeros((0, 0, 2))


class Servers(NamedTuple):
    """`changes` has a (time, server, speed) a row, in order. With n requests active on all
    servers, work grows by bottleneck[1] × (n − bottleneck[0]) seconds."""

    models: Floats
    work: Floats
    changes: Floats
    bottleneck: Floats
    most_open: int
    proneness: Floats = np.zeros(0)


class Failures(NamedTuple):
    """By server: the `chance` at each load, sample `durations`, the chance that Nginx holds a
    failure against the server by whether it could retry (no, yes), and the chance of a retry
    by idempotence (no, yes)."""

    chance: Floats
    durations: Floats
    counted: Floats
    retried: Floats


class Proxy(NamedTuple):
    """`workers` each have their own view for the policy, and `limiters` each keep their own counts
    for `max_conns` and `max_fails` (0 is as many as `workers`). `limits` has a row of Limits for
    each location."""

    servers: Floats
    workers: int = 1
    limits: Floats = np.array([Limits()])
    limiters: int = 0


class Outcome(NamedTuple):
    """By request. `server` and its `load` are the first attempt's. `burst` means that a server
    passed `most_open`, and the replay was cut short. `ejected` counts, for each first attempt,
    the servers that `max_fails` had taken out."""

    latency: Floats
    failed: np.ndarray
    server: np.ndarray
    load: np.ndarray
    attempts: np.ndarray
    ejected: int
    burst: bool


def plain_requests(arrival: Floats, size: Floats, kind: np.ndarray) -> Requests:
    """Idempotent ones of no type, whose clients never give up."""
    count = len(arrival)
    anywhere, patient = np.full(count, -1), np.full(count, np.inf)
    return Requests(arrival, size, kind, anywhere, np.ones(count, bool), patient, anywhere)


def no_failures(servers: int) -> Failures:
    return Failures(*(np.zeros((servers, width)) for width in (1, 1, 2, 2)))


@inlined
def _model(models: Floats, server: int) -> ServerModel:
    row = models[server]
    return ServerModel(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7])


@compiled
def replay(
    requests: Requests,
    servers: Servers,
    failures: Failures,
    proxy: Proxy,
    program: Program,
    seed: int,
) -> Outcome:
    # One function, because numba pays dearly to pass this many arrays between several.
    np.random.seed(seed)
    arrival, size, kind, route, idempotent, patience, decision, locations, stalls = requests
    models, works, changes, bottleneck, room, proneness = servers
    chances, durations, counted, retried = failures
    rules, workers, limits, limiters = proxy
    limiters = limiters or workers
    processes = max(workers, limiters)
    count, width = len(arrival), len(models)
    latency, failed = np.zeros(count), np.zeros(count, np.bool_)
    first_server, first_load = np.full(count, -1), np.zeros(count, np.int64)
    made, all_ejected = np.zeros(count, np.int32), 0

    # A server's clock, `served`, is the work that each of its active requests has received.
    served, pace, updated = np.zeros(width), np.ones(width), np.zeros(width)
    speed, due = np.ones(width), np.full(width, np.inf)
    active, entered, begun = np.zeros((3, width), np.int64)
    finish, holder = np.empty((width, room)), np.empty((width, room), np.int64)
    ring = power_of_two(room)
    queue, queue_work = np.empty((width, ring), np.int64), np.empty((width, ring))
    all_active, soonest = 0, tournament(width)

    # What Nginx's workers know.
    memories, turns = np.zeros((workers, COLUMNS, width)), np.zeros(workers, np.int64)
    fails, checked, accessed, held = np.zeros((4, limiters, width))
    sent_to, sent_at, worker_of = np.full(count, -1), np.zeros(count), np.zeros(count, np.int64)
    last_try, tries = np.full(count, -1), [(0, 0)]
    available, draws = np.zeros(width, np.bool_), np.zeros(width + 1)
    timers = [(np.inf, 0, 0, 0)]

    usable = (rules[:, ROLE] != DOWN).sum()
    has_max_conns, is_usual = (rules[:, MAX_CONNS] > 0).any(), False
    came = changed = suspects = 0
    while True:
        server = max(soonest[1], 0)
        next_arrival = arrival[came] if came < count else np.inf
        next_change = changes[changed, 0] if changed < len(changes) else np.inf
        now = min(next_arrival, next_change, due[server], timers[0][0])
        if now == np.inf:
            return Outcome(latency, failed, first_server, first_load, made, all_ejected, False)

        request, ending, sending, freed, loaded = -1, -1, False, -1, -1
        if now == due[server]:
            request, freed = holder[server, 0], server
            active[server] -= 1
            all_active -= 1
            drop_first(finish, holder, server, active[server])
            ending = ANSWERED if sent_to[request] == server else -1
        elif now == next_change:
            freed = int(changes[changed, 1])
            speed[freed] = changes[changed, 2]
            changed += 1
        elif now == next_arrival:
            request, sending = came, True
            came += 1
            if processes > 1:
                worker_of[request] = np.random.randint(processes)
            if patience[request] < np.inf:
                heapq.heappush(timers, (now + patience[request], request, -1, ABANDONED))
        else:
            _, request, server, ending = heapq.heappop(timers)
            if sent_to[request] < 0 or (server >= 0 and server != sent_to[request]):
                continue
            server = sent_to[request]

        # numba tests each index for a minus sign, unless it can see that there is none.
        request, server = max(request, 0), max(server, 0)
        worker = max(worker_of[request] % workers, 0) if workers > 1 else 0
        limiter = max(worker_of[request] % limiters, 0) if limiters > 1 else 0
        memory = memories[worker].T
        location = max(locations[request], 0) if len(locations) else 0
        if ending >= 0:
            sent_to[request] = -1
            memory[server, CONNECTIONS] -= 1
            held[limiter, server] -= 1
            latency[request], failed[request] = now - arrival[request], ending != ANSWERED
            luck = np.random.random() if ending == FAILED else 0.0
            safe = idempotent[request]
            could_retry = safe and usable > 1
            if program.history and ending != ABANDONED:
                observe(memory, server, now - sent_at[request], ending != ANSWERED, now)
            if ending in (REFUSED, TIMED_OUT) or (
                ending == FAILED and luck < counted[server, int(could_retry)]
            ):
                fails[limiter, server] += 1
                suspects += fails[limiter, server] == rules[server, MAX_FAILS]
                checked[limiter, server] = accessed[limiter, server] = np.floor(now)
            elif accessed[limiter, server] < checked[limiter, server]:
                suspects -= 0 < rules[server, MAX_FAILS] <= fails[limiter, server]
                fails[limiter, server] = 0
            sending = (
                ending == REFUSED
                or (ending == TIMED_OUT and limits[location, RETRIES_TIMEOUTS] + safe > 1)
                or (ending == FAILED and luck < retried[server, int(safe)])
            ) and not (
                0 < limits[location, TRIES] <= made[request]
                or latency[request] >= limits[location, DEADLINE]
            )
            if sending:
                tries.append((server, last_try[request]))
                last_try[request] = len(tries) - 1

        if sending:
            is_first = last_try[request] < 0
            server = route[request] if is_first else -1
            for role in range(PRIMARY, DOWN):
                if server >= 0:
                    break
                # As a rule all the primary servers are available, as they were the last time.
                was_usual = is_usual
                is_usual = is_first and role == PRIMARY and not suspects and not has_max_conns
                for other in range(0 if is_usual and was_usual else width):
                    ejected = (
                        0 < rules[other, MAX_FAILS] <= fails[limiter, other]
                        and np.floor(now) - checked[limiter, other] <= rules[other, FAIL_TIMEOUT]
                        and width > 1
                    )
                    full = 0 < rules[other, MAX_CONNS] <= held[limiter, other]
                    available[other] = rules[other, ROLE] == role and not ejected and not full
                    all_ejected += ejected and is_first and role == PRIMARY
                earlier = last_try[request]
                while earlier >= 0:
                    tried, earlier = tries[earlier]
                    available[tried] = False
                for place in range(draws_needed(program, width)):
                    draws[place] = np.random.random()
                row = decision[request]
                server = choose(program, memory, available, row, now, turns[worker], draws)
                turns[worker] += 1
            failed[request] = server < 0

        if sending and server >= 0:
            load = active[server] + entered[server] - begun[server]
            if load >= room:
                return Outcome(latency, failed, first_server, first_load, made, all_ejected, True)
            if is_first:
                first_server[request], first_load[request] = server, load
            sent_to[request], sent_at[request] = server, now
            memory[server, CONNECTIONS] += 1
            held[limiter, server] += 1
            if np.floor(now) - checked[limiter, server] > rules[server, FAIL_TIMEOUT]:
                checked[limiter, server] = np.floor(now)
            attempt, timeout = made[request], limits[location, TIMEOUT]
            made[request] += 1
            if timeout < np.inf:
                heapq.heappush(timers, (now + timeout, request, server, TIMED_OUT))
            chance = chances[server, min(load, chances.shape[1] - 1)]
            if speed[server] < 0:
                how = REFUSED if speed[server] == STOPPED else ERRED
                heapq.heappush(timers, (now, request, server, how))
            elif chance > 0 and np.random.random() < chance:
                taken = durations[server, np.random.randint(durations.shape[1])]
                heapq.heappush(timers, (now + taken, request, server, FAILED))
            else:
                work = size[request] * works[server, kind[request]]
                if attempt < stalls.shape[1]:
                    stalled = stalls[request, attempt, 0] < proneness[server]
                    work += stalls[request, attempt, 1] if stalled else 0.0
                work = crowded_work(_model(models, server), work, load)
                slot, loaded = entered[server] & (ring - 1), server
                queue[server, slot], queue_work[server, slot] = request, work
                entered[server] += 1

        for server in (freed, loaded):
            if server < 0:
                continue
            served[server] += pace[server] * (now - updated[server])
            served[server], updated[server] = served[server] if active[server] else 0.0, now
            if begun[server] == entered[server]:
                # Starting the ring again keeps it in the processor's cache.
                begun[server] = entered[server] = 0
            model = _model(models, server)
            while begun[server] < entered[server] and has_free_worker(model, active[server]):
                slot = begun[server] & (ring - 1)
                wait = bottleneck[1] * max(0.0, all_active - bottleneck[0])
                done = served[server] + max(queue_work[server, slot], 0.0) + wait
                insert(finish, holder, server, active[server], done, queue[server, slot])
                begun[server] += 1
                active[server] += 1
                all_active += 1
            crowding = slowdown(model, active[server])
            pace[server] = (1.0 if speed[server] < 0 else speed[server]) / crowding
            moving = active[server] > 0 and pace[server] > 0
            due[server] = (
                now + max(finish[server, 0] - served[server], 0.0) / pace[server]
                if moving
                else np.inf
            )
            update_tournament(soonest, due, server)
