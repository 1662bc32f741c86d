"""The Python interpreter of balancing policies. Its twin is nginx/lua/harvest/policy.lua.

For each request it sums the policy's terms into a score for each server, lets the policy's rule
turn the scores into chances, and draws a server. It is compiled, since replays call it so often.
"""

import numpy as np

from harvest.balancing.policy import rules
from harvest.balancing.policy.memory import (
    CHANCE,
    COLUMNS,
    CONNECTIONS,
    FACTOR,
    SCORE,
    observe,
    update_features,
)
from harvest.balancing.policy.programs import (
    NO_FEATURE,
    RANDOM_WEIGHTS,
    ROTATION,
    TERM_FEATURES,
    TERM_PAST,
    TERM_SERVER,
    TERM_WEIGHT,
    Program,
)
from harvest.core.arrays import Floats
from harvest.core.compiled import hot, inlined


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
    """Choose the server for a balancer's `turn`th request, or -1 if there is none to choose.

    `draws` are uniform on [0, 1). Each server's chance is left in the memory.
    """
    count = len(memory)
    draw = draws[0]
    if program.rule == RANDOM_WEIGHTS and turn % program.every == 0:
        for server in range(count):
            memory[server, FACTOR] = draws[server]
        draw = draws[count]

    score(program, memory, request, now)
    total = rules.weigh(program, memory, available)
    if program.rule == ROTATION:
        next_up = rules.take_turn(program.servers, memory)
        if not draws_needed(program, count):
            return next_up
    else:
        rules.normalise(memory, total)
    if program.has_strangers:
        rules.admit_strangers(program.servers, memory, available)
    if program.explore:
        rules.explore(program.explore, memory, available)

    chosen = -1
    for server in range(count):
        if memory[server, CHANCE] > 0:
            chosen = server
            draw -= memory[server, CHANCE]
            if draw < 0:
                break
    return chosen


@inlined
def draws_needed(program: Program, servers: int) -> int:
    """How many random numbers `choose` may use."""
    if program.rule == RANDOM_WEIGHTS:
        return servers + 1
    if program.rule == ROTATION and not program.explore and not program.has_strangers:
        return 0
    return 1


@inlined
def score(program: Program, memory: Floats, request: int, now: float) -> None:
    """Sum the program's terms into each server's score."""
    update_features(program, memory, request, now)
    for server in range(len(memory)):
        memory[server, SCORE] = 0
    terms = program.terms
    for term in range(len(terms)):
        # numba need not test an unsigned index for a minus sign.
        row = np.uintp(terms[term, TERM_SERVER])
        value = terms[term, TERM_WEIGHT]
        past = terms[term, TERM_PAST]
        if past >= 0:
            value *= max(memory[row, CONNECTIONS] - past, 0)
        for place in range(TERM_FEATURES, terms.shape[1]):
            if terms[term, place] == NO_FEATURE:
                break
            value *= memory[row, np.uintp(terms[term, place])]
        memory[row, SCORE] += value


def along_log(
    program: Program,
    connections: Floats,
    column: int = CHANCE,
    available: np.ndarray | None = None,
    history: tuple[Floats, Floats] | None = None,
) -> Floats:
    """Find each server's CHANCE, or its SCORE, at each logged request (a row of `connections`).

    `history` is when each was sent, and the (end, server, latency, failed) of attempts in order.
    """
    requests, servers = connections.shape
    if available is None:
        available = np.ones(servers, bool)
    sent, endings = history or (np.zeros(requests), np.zeros((0, 4)))
    connections = np.ascontiguousarray(connections, float)
    memory = np.zeros((servers, COLUMNS))
    found = np.empty((requests, servers))
    _along_log(program, memory, column, connections, available, sent, endings, found)
    return found


@hot
def _along_log(
    program: Program,
    memory: Floats,
    column: int,
    connections: Floats,
    available: np.ndarray,
    sent: Floats,
    endings: Floats,
    found: Floats,
) -> None:
    heard = 0
    for request in range(len(connections)):
        while heard < len(endings) and endings[heard, 0] <= sent[request]:
            end, responder, latency, failed = endings[heard]
            observe(memory, int(responder), latency, failed > 0, end)
            heard += 1
        for server in range(len(memory)):
            memory[server, CONNECTIONS] = connections[request, server]
        score(program, memory, request, sent[request])
        rules.normalise(memory, rules.weigh(program, memory, available))
        if program.has_strangers:
            rules.admit_strangers(program.servers, memory, available)
        if program.explore:
            rules.explore(program.explore, memory, available)
        for server in range(len(memory)):
            found[request, server] = memory[server, column]
