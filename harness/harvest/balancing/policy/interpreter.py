"""The Python interpreter of balancing policies. Its twin is nginx/lua/harvest/policy.lua.

It is compiled, because replays call it for every request.
"""

import numpy as np

from harvest.balancing.policy.programs import Program
from harvest.core.arrays import Floats
from harvest.core.compiled import compiled, inlined

# A balancer's memory has a row for each server. The features come first.
CONNECTIONS, AVERAGE_TIME, PEAK_EWMA, FAILING, REPORTED, WORK, RISK, ONE = range(8)
AVERAGE, PEAK, HEARD_AT, FAILURES, ENDED_AT, HOME = range(8, 14)
# The server in each place of the order by score is RANKED rows below that place's.
CREDIT, FACTOR, SCORE, CHANCE, RANKED, COLUMNS = range(14, 20)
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


@inlined
def observe(memory: Floats, server: int, latency: float, failed: bool, now: float) -> None:
    """Learn how an attempt ended. A failure's time is ignored: a fast one must not attract."""
    failures = _faded(memory[server, FAILURES], now - memory[server, ENDED_AT])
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


@inlined
def score(program: Program, memory: Floats, request: int, now: float) -> None:
    """A `request` that the program has no type for is of the last."""
    costs, terms = program.costs, program.terms
    kind = program.types[request] if 0 <= request < len(program.types) else len(costs) - 1
    for server in range(len(memory)):
        memory[server, SCORE] = 0
        if kind >= 0:
            memory[server, WORK] = costs[kind, server, 0]
            memory[server, RISK] = costs[kind, server, 1]
        silence = now - memory[server, HEARD_AT]
        if program.history & 1 << AVERAGE_TIME:
            average = memory[server, AVERAGE]
            if not 0 <= silence < SECONDS_TO_HALVE:
                average *= 0.5 ** np.floor(silence / SECONDS_TO_HALVE)
            rounded = np.floor(average / BUCKET + 1) * BUCKET
            memory[server, AVERAGE_TIME] = min(rounded, SLOWEST_AVERAGE)
        if program.history & 1 << PEAK_EWMA:
            unheard = memory[server, PEAK] == 0 and memory[server, CONNECTIONS] > 0
            peak = _faded(memory[server, PEAK], silence)
            memory[server, PEAK_EWMA] = UNHEARD_PENALTY if unheard else peak
        if program.history & 1 << FAILING:
            since = now - memory[server, ENDED_AT]
            memory[server, FAILING] = _faded(memory[server, FAILURES], since)
    for term in range(len(terms)):
        # numba need not test an unsigned index for a minus sign.
        value, row, past = terms[term, 0], np.uintp(terms[term, 1]), terms[term, 2]
        if past >= 0:
            value *= max(memory[row, CONNECTIONS] - past, 0)
        for place in range(3, terms.shape[1]):
            if terms[term, place] == ONE:
                break
            value *= memory[row, np.uintp(terms[term, place])]
        memory[row, SCORE] += value


@inlined
def _faded(value: float, seconds: float) -> float:
    return value * float(np.exp(-seconds / DECAY)) if value else 0.0


@inlined
def migrate(sites: Floats, loads: Floats, home: int, chances: Floats) -> None:
    """Each site's chance of a job that arrives at `home`, by Figure 1 of "Population-Based
    Learning of Load Balancing Policies for a Distributed Computer System".

    A row of `sites` is 1 if the reference is the least load, margin, send_above, accept_below.
    """
    least, destinations = np.inf, 0
    for load in loads:
        least = min(least, load)
    reference = least if sites[home, 0] else 0.0
    for site in range(len(loads)):
        chances[site] = 0
        destinations += loads[site] - reference < sites[home, 1]
    if not destinations or loads[home] - reference <= sites[home, 2]:
        chances[home] = 1
        return
    for site in range(len(loads)):
        if loads[site] - reference < sites[home, 1]:
            chances[site if loads[site] < sites[site, 3] else home] += 1 / destinations


@inlined
def weigh(program: Program, memory: Floats, available: np.ndarray) -> float:
    """Turn the known servers' scores into chances, which are out of the total that is returned.

    A rotation's are its long-run shares.
    """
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
        return 1.0
    total, in_pairs = 0.0, rule == BEST_OF_TWO and candidates > 1
    if in_pairs:
        _best_of_two(servers, memory, all_weight)
    for server in range(count):
        own = memory[server, SCORE]
        if own == np.inf:
            continue
        if rule == WEIGHTED:
            memory[server, CHANCE] = max(own, 0)
        elif rule == RANDOM_WEIGHTS:
            memory[server, CHANCE] = max(own, 0) * program.spread ** memory[server, FACTOR]
        elif not in_pairs:
            memory[server, CHANCE] = servers[server, WEIGHT] * (own == least)
        total += memory[server, CHANCE]
    return total


@inlined
def _normalise(memory: Floats, total: float) -> None:
    for server in range(len(memory) if total > 0 else 0):
        memory[server, CHANCE] *= 1 / total


@inlined
def _best_of_two(servers: Floats, memory: Floats, all_weight: float) -> None:
    """A server wins if it is drawn first and the second scores higher, or is drawn second and the
    first scores no lower: as in Nginx, a tie goes to the second draw."""
    # Highest first. Scores change little between requests, so insertion is nearly free.
    for last in range(1, len(memory)):
        server, place = _ranked(memory, last), last
        while place and memory[_ranked(memory, place - 1), SCORE] < memory[server, SCORE]:
            memory[place, RANKED] = memory[place - 1, RANKED] - 1
            place -= 1
        memory[place, RANKED] = server - place
    start, higher_weight, higher_odds = 0, 0.0, 0.0
    while start < len(memory):
        level, end, tied_weight, tied_odds = memory[_ranked(memory, start), SCORE], start, 0.0, 0.0
        while end == start or (end < len(memory) and memory[_ranked(memory, end), SCORE] == level):
            weight = servers[_ranked(memory, end), WEIGHT]
            tied_weight += weight
            tied_odds += weight / (all_weight - weight)
            end += 1
        if level < np.inf:
            for place in range(start, end):
                weight = servers[_ranked(memory, place), WEIGHT]
                odds = weight / (all_weight - weight)
                as_second = weight * (higher_odds + (tied_odds - odds))
                memory[_ranked(memory, place), CHANCE] = odds * higher_weight + as_second
            higher_weight, higher_odds = higher_weight + tied_weight, higher_odds + tied_odds
        start = end


@inlined
def _ranked(memory: Floats, place: int) -> int:
    return place + int(memory[place, RANKED])


@inlined
def _take_turn(servers: Floats, memory: Floats) -> int:
    """Nginx's smooth weighted round robin, among those with a chance."""
    chosen, most, total = -1, -np.inf, 0.0
    # With no branches, which the processor could only guess.
    for server in range(len(memory)):
        takes_part = memory[server, CHANCE] > 0
        weight = servers[server, WEIGHT] * takes_part
        credit = memory[server, CREDIT] + weight
        memory[server, CREDIT], memory[server, CHANCE], total = credit, 0, total + weight
        leads = takes_part & (credit > most)
        chosen, most = server if leads else chosen, credit if leads else most
    if chosen >= 0:
        memory[chosen, CREDIT] -= total
        memory[chosen, CHANCE] = 1
    return chosen


@inlined
def draws_needed(program: Program, servers: int) -> int:
    if program.rule == RANDOM_WEIGHTS:
        return servers + 1
    return int(program.rule != ROTATION or program.explore > 0 or program.has_strangers)


@inlined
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


@inlined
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
    total = weigh(program, memory, available)
    if program.rule != ROTATION:
        _normalise(memory, total)
    else:
        next_up = _take_turn(program.servers, memory)
        if not draws_needed(program, count):
            return next_up
    if program.explore or program.has_strangers:
        _widen(program.servers, program.explore, memory, available)
    for server in range(count):
        if memory[server, CHANCE] > 0:
            chosen, draw = server, draw - memory[server, CHANCE]
            if draw < 0:
                break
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
        _normalise(memory, weigh(program, memory, available))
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
