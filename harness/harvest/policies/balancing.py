"""The Python interpreter of balancing policies. Its twin is nginx/lua/harvest/policy.lua.

It is compiled, because replays call it for every request.
"""

import numpy as np

from harvest.arrays import Floats
from harvest.compiled import compiled
from harvest.policies.programs import Program

# A balancer's memory has a row for each server. The features come first.
CONNECTIONS, AVERAGE_TIME, PEAK_EWMA, FAILING, REPORTED, WORK, RISK, ONE = range(8)
AVERAGE, PEAK, HEARD_AT, FAILURES, ENDED_AT, HOME = range(8, 14)
CREDIT, FACTOR, SCORE, CHANCE, COLUMNS = range(14, 19)
LOWEST, ROTATION, WEIGHTED, BEST_OF_TWO, RANDOM_WEIGHTS, THRESHOLDS = range(6)
# Columns of Program.servers.
WEIGHT, KNOWN, SITE = range(3)

# As in Nginx's least_time.
NEW_SAMPLE_WEIGHT = 0.05
BUCKET = 0.02
SLOWEST_AVERAGE = 5.0
SECONDS_TO_HALVE = 11.0
# As in Finagle's Peak-EWMA.
DECAY = 10.0
UNHEARD_PENALTY = 1e6


@compiled
def observe(memory: Floats, server: int, latency: float, failed: bool, now: float) -> None:
    """Learn how an attempt ended. A failure's time is ignored: a fast one must not attract."""
    failures = memory[server, FAILURES] * np.exp((memory[server, ENDED_AT] - now) / DECAY)
    memory[server, FAILURES] = failures + NEW_SAMPLE_WEIGHT * (failed - failures)
    memory[server, ENDED_AT] = now
    if failed:
        return
    average, peak = memory[server, AVERAGE], memory[server, PEAK]
    kept = np.exp((memory[server, HEARD_AT] - now) / DECAY)
    memory[server, AVERAGE] = (
        average + NEW_SAMPLE_WEIGHT * (latency - average) if average else latency
    )
    memory[server, PEAK] = latency if latency > peak * kept else peak * kept + latency * (1 - kept)
    memory[server, HEARD_AT] = now


@compiled
def score(program: Program, memory: Floats, request: int, now: float) -> None:
    """A `request` that the program has no type for is of the last."""
    costs, terms = program.costs, program.terms
    kind = program.types[request] if 0 <= request < len(program.types) else len(costs) - 1
    for server in range(len(memory)):
        memory[server, SCORE], memory[server, ONE] = 0, 1
        if kind >= 0:
            memory[server, WORK] = costs[kind, server, 0]
            memory[server, RISK] = costs[kind, server, 1]
        if program.reads_history:
            silence = now - memory[server, HEARD_AT]
            average = memory[server, AVERAGE] * 0.5 ** np.floor(silence / SECONDS_TO_HALVE)
            memory[server, AVERAGE_TIME] = min(
                np.floor(average / BUCKET + 1) * BUCKET, SLOWEST_AVERAGE
            )
            unheard = memory[server, PEAK] == 0 and memory[server, CONNECTIONS] > 0
            peak = memory[server, PEAK] * np.exp(-silence / DECAY)
            memory[server, PEAK_EWMA] = UNHEARD_PENALTY if unheard else peak
            memory[server, FAILING] = memory[server, FAILURES] * np.exp(
                (memory[server, ENDED_AT] - now) / DECAY
            )
    for term in range(len(terms)):
        value, server, past = terms[term, 0], int(terms[term, 1]), terms[term, 2]
        if past >= 0:
            value *= max(memory[server, CONNECTIONS] - past, 0)
        for place in range(3, terms.shape[1]):
            value *= memory[server, int(terms[term, place])]
        memory[server, SCORE] += value


@compiled
def migrate(sites: Floats, loads: Floats, home: int, chances: Floats) -> None:
    """Each site's chance of a job that arrives at `home`, by Figure 1 of "Population-Based
    Learning of Load Balancing Policies for a Distributed Computer System".

    A row of `sites` is 1 if the reference is the least load, margin, send_above, accept_below.
    """
    reference = loads.min() if sites[home, 0] else 0.0
    destinations = 0
    for site in range(len(loads)):
        chances[site] = 0
        destinations += loads[site] - reference < sites[home, 1]
    if not destinations or loads[home] - reference <= sites[home, 2]:
        chances[home] = 1
        return
    for site in range(len(loads)):
        if loads[site] - reference < sites[home, 1]:
            chances[site if loads[site] < sites[site, 3] else home] += 1 / destinations


@compiled
def weigh(program: Program, memory: Floats, available: np.ndarray) -> None:
    """Turn the known servers' scores into chances. A rotation's are its long-run shares."""
    count, servers, rule = len(memory), program.servers, program.rule
    least, all_weight, candidates, home = np.inf, 0.0, 0, -1
    for server in range(count):
        memory[server, CHANCE] = 0
        if available[server] and servers[server, KNOWN]:
            least = min(least, memory[server, SCORE])
            all_weight += servers[server, WEIGHT]
            candidates += 1
            home = server if memory[server, HOME] else home
        else:
            memory[server, SCORE] = np.inf
    if rule == THRESHOLDS and home >= 0:
        migrate(servers[:, SITE:], memory[:, SCORE], home, memory[:, CHANCE])
        return
    for server in range(count):
        own, weight = memory[server, SCORE], servers[server, WEIGHT]
        if own == np.inf:
            continue
        if rule == WEIGHTED:
            memory[server, CHANCE] = max(own, 0)
        elif rule == RANDOM_WEIGHTS:
            memory[server, CHANCE] = max(own, 0) * program.spread ** memory[server, FACTOR]
        elif rule == BEST_OF_TWO and candidates > 1:
            first = weight / (all_weight - weight)
            for second in range(count):
                if memory[second, SCORE] < np.inf and second != server:
                    # As in Nginx, a tie goes to the second draw.
                    winner = server if own < memory[second, SCORE] else second
                    memory[winner, CHANCE] += first * servers[second, WEIGHT]
        elif own == least:
            memory[server, CHANCE] = weight
    total = 0.0
    for server in range(count):
        total += memory[server, CHANCE]
    for server in range(count if total > 0 else 0):
        memory[server, CHANCE] /= total


@compiled
def _take_turn(servers: Floats, memory: Floats) -> None:
    """Nginx's smooth weighted round robin, among those with a chance."""
    chosen, total = -1, 0.0
    for server in range(len(memory)):
        if memory[server, CHANCE] > 0:
            memory[server, CHANCE] = 0
            memory[server, CREDIT] += servers[server, WEIGHT]
            total += servers[server, WEIGHT]
            if chosen < 0 or memory[server, CREDIT] > memory[chosen, CREDIT]:
                chosen = server
    if chosen >= 0:
        memory[chosen, CREDIT] -= total
        memory[chosen, CHANCE] = 1


@compiled
def _widen(servers: Floats, explore: float, memory: Floats, available: np.ndarray) -> None:
    """Unknown servers compete with the policy's choice on open connections. Then explore."""
    count, known, tied, candidates, fewest = len(memory), 0, 0, 0, np.inf
    for server in range(count):
        candidates += available[server]
        if available[server] and servers[server, KNOWN]:
            known += 1
        elif available[server] and memory[server, CONNECTIONS] <= fewest:
            tied = tied + 1 if memory[server, CONNECTIONS] == fewest else 1
            fewest = memory[server, CONNECTIONS]
    if tied:
        kept = 0.0
        for server in range(count):
            if memory[server, CONNECTIONS] >= fewest:
                level = memory[server, CONNECTIONS] == fewest
                memory[server, CHANCE] *= known / (known + tied) if level else 0
            kept += memory[server, CHANCE]
        for server in range(count):
            stranger = available[server] and not servers[server, KNOWN]
            if stranger and memory[server, CONNECTIONS] == fewest:
                memory[server, CHANCE] = (1 - kept) / tied
    for server in range(count if explore else 0):
        if available[server]:
            memory[server, CHANCE] += explore * (1 / candidates - memory[server, CHANCE])


@compiled
def choose(
    program: Program,
    memory: Floats,
    available: np.ndarray,
    request: int,
    now: float,
    turn: int,
    draws: Floats,
) -> int:
    """The server for a balancer's `turn`th request, or -1. `draws` are uniform on [0, 1)."""
    count, draw, chosen = len(memory), draws[0], -1
    if program.rule == RANDOM_WEIGHTS and turn % program.every == 0:
        for server in range(count):
            memory[server, FACTOR] = draws[server]
        draw = draws[count]
    score(program, memory, request, now)
    weigh(program, memory, available)
    if program.rule == ROTATION:
        _take_turn(program.servers, memory)
    _widen(program.servers, program.explore, memory, available)
    for server in range(count):
        if memory[server, CHANCE] > 0 and draw >= 0:
            chosen = server
            draw -= memory[server, CHANCE]
    return chosen


@compiled
def _along_log(
    program: Program,
    column: int,
    connections: Floats,
    available: np.ndarray,
    sent: Floats,
    endings: Floats,
) -> Floats:
    memory, found, heard = np.zeros((len(available), COLUMNS)), np.empty(connections.shape), 0
    for request in range(len(connections)):
        while heard < len(endings) and endings[heard, 0] <= sent[request]:
            now, responder, latency, failed = endings[heard]
            observe(memory, int(responder), latency, failed > 0, now)
            heard += 1
        for server in range(len(available)):
            memory[server, CONNECTIONS] = connections[request, server]
        score(program, memory, request, sent[request])
        weigh(program, memory, available)
        _widen(program.servers, program.explore, memory, available)
        for server in range(len(available)):
            found[request, server] = memory[server, column]
    return found


def along_log(
    program: Program,
    connections: Floats,
    column: int = CHANCE,
    available: np.ndarray | None = None,
    history: tuple[Floats, Floats] | None = None,
) -> Floats:
    """Each server's chance, or score, at each logged request (a row of `connections`).

    `history` is when each was sent, and the (end, server, latency, failed) of attempts in order.
    """
    everyone = np.ones(connections.shape[1], bool)
    sent, endings = history or (np.zeros(len(connections)), np.zeros((0, 4)))
    context = np.ascontiguousarray(connections, float)
    return _along_log(
        program, column, context, everyone if available is None else available, sent, endings
    )
