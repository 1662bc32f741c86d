"""The Python interpreter of balancing policies. Its twin is nginx/lua/harvest/policy.lua.

It is compiled, because replays call it for every request.
"""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np

from harvest.arrays import Floats
from harvest.compiled import compiled
from harvest.errors import InputError
from harvest.policies.formats.balancing import BalancingFeature, BalancingPolicy
from harvest.policies.formats.common import MAX_FACTORS

# A balancer's memory has a row for each server. The features come first.
CONNECTIONS, AVERAGE_TIME, PEAK_EWMA, AVERAGE, PEAK, HEARD_AT, CREDIT, FACTOR, SCORE, CHANCE = (
    range(10)
)
COLUMNS = CHANCE + 1
LOWEST, ROTATION, WEIGHTED, BEST_OF_TWO, RANDOM_WEIGHTS = range(5)
RULES = ("lowest", "rotation", "weighted", "best_of_two", "random_weights")

# As in Nginx's least_time.
NEW_SAMPLE_WEIGHT = 0.05
BUCKET = 0.02
SLOWEST_AVERAGE = 5.0
SECONDS_TO_HALVE = 11.0
# As in Finagle's Peak-EWMA.
PEAK_DECAY = 10.0
UNHEARD_PENALTY = 1e6


class Program(NamedTuple):
    """A policy for particular servers. `terms` has a server and features a row; -1 is none."""

    rule: int
    term_weights: Floats
    terms: np.ndarray
    weights: Floats
    every: int
    spread: float
    reads_times: bool


def program_for(policy: BalancingPolicy, servers: Sequence[str]) -> Program:
    named = {term.server for term in policy.score if term.server is not None}
    if named - set(servers) or set(policy.servers or servers) != set(servers):
        raise InputError(
            f"The policy is for the servers {', '.join(policy.servers or sorted(named))}, "
            f"but this upstream has {', '.join(servers)}."
        )
    terms = np.full((len(policy.score), 1 + MAX_FACTORS), -1)
    for row, term in zip(terms, policy.score, strict=True):
        row[0] = -1 if term.server is None else servers.index(term.server)
        row[1 : 1 + len(term.features)] = [
            get_args(BalancingFeature).index(f) for f in term.features
        ]
    rule = policy.rule.model_dump()
    return Program(
        rule=RULES.index(rule["kind"]),
        term_weights=np.array([term.weight for term in policy.score], dtype=float),
        terms=terms,
        weights=np.array([rule.get("weights", {}).get(name, 1) for name in servers], dtype=float),
        every=rule.get("every", 1),
        spread=float(rule.get("spread", 1)),
        reads_times=bool((terms[:, 1:] > CONNECTIONS).any()),
    )


@compiled
def observe(memory: Floats, server: int, latency: float, now: float) -> None:
    """Learn of a response."""
    average, peak = memory[server, AVERAGE], memory[server, PEAK]
    kept = np.exp((memory[server, HEARD_AT] - now) / PEAK_DECAY)
    memory[server, AVERAGE] = (
        average + NEW_SAMPLE_WEIGHT * (latency - average) if average else latency
    )
    memory[server, PEAK] = latency if latency > peak * kept else peak * kept + latency * (1 - kept)
    memory[server, HEARD_AT] = now


@compiled
def score(program: Program, memory: Floats, now: float) -> None:
    for server in range(len(memory)):
        memory[server, SCORE] = 0
        if program.reads_times:
            silence = now - memory[server, HEARD_AT]
            average = memory[server, AVERAGE] * 0.5 ** np.floor(silence / SECONDS_TO_HALVE)
            memory[server, AVERAGE_TIME] = min(
                np.floor(average / BUCKET + 1) * BUCKET, SLOWEST_AVERAGE
            )
            unheard = memory[server, PEAK] == 0 and memory[server, CONNECTIONS] > 0
            peak = memory[server, PEAK] * np.exp(-silence / PEAK_DECAY)
            memory[server, PEAK_EWMA] = UNHEARD_PENALTY if unheard else peak
    terms = program.terms
    for term in range(len(terms)):
        only = terms[term, 0]
        for server in range(max(only, 0), len(memory) if only < 0 else only + 1):
            value = program.term_weights[term]
            for place in range(1, terms.shape[1]):
                if terms[term, place] >= 0:
                    value *= memory[server, terms[term, place]]
            memory[server, SCORE] += value


@compiled
def weigh(program: Program, memory: Floats, available: np.ndarray) -> None:
    """Turn scores into chances. A rotation's are its long-run shares."""
    servers, weights = len(memory), program.weights
    least, all_weight, candidates = np.inf, 0.0, 0
    for server in range(servers):
        memory[server, CHANCE] = 0
        if available[server]:
            least = min(least, memory[server, SCORE])
            all_weight += weights[server]
            candidates += 1
    for server in range(servers):
        own = memory[server, SCORE]
        if not available[server]:
            continue
        if program.rule == WEIGHTED:
            memory[server, CHANCE] = max(own, 0)
        elif program.rule == RANDOM_WEIGHTS:
            memory[server, CHANCE] = max(own, 0) * program.spread ** memory[server, FACTOR]
        elif program.rule == BEST_OF_TWO and candidates > 1:
            first = weights[server] / (all_weight - weights[server])
            for second in range(servers):
                if available[second] and second != server:
                    # As in Nginx, a tie goes to the second draw.
                    winner = server if own < memory[second, SCORE] else second
                    memory[winner, CHANCE] += first * weights[second]
        elif own == least:
            memory[server, CHANCE] = weights[server]
    total = 0.0
    for server in range(servers):
        total += memory[server, CHANCE]
    for server in range(servers if total > 0 else 0):
        memory[server, CHANCE] /= total


@compiled
def choose(
    program: Program, memory: Floats, available: np.ndarray, now: float, turn: int, draws: Floats
) -> int:
    """The server for a balancer's `turn`th request, or -1. `draws` are uniform on [0, 1)."""
    servers, draw, chosen = len(memory), draws[0], -1
    if program.rule == RANDOM_WEIGHTS and turn % program.every == 0:
        for server in range(servers):
            memory[server, FACTOR] = draws[server]
        draw = draws[servers]
    score(program, memory, now)
    weigh(program, memory, available)
    passed = 0.0
    for server in range(servers):
        if memory[server, CHANCE] == 0:
            continue
        if program.rule == ROTATION:
            # Nginx's smooth weighted round robin, among the lowest scores.
            memory[server, CREDIT] += program.weights[server]
            passed += program.weights[server]
            if chosen < 0 or memory[server, CREDIT] > memory[chosen, CREDIT]:
                chosen = server
        elif passed <= draw:
            chosen = server
            passed += memory[server, CHANCE]
    if program.rule == ROTATION and chosen >= 0:
        memory[chosen, CREDIT] -= passed
        memory[chosen, CHANCE] = 1
    return chosen


@compiled
def _along_log(
    program: Program,
    column: int,
    connections: Floats,
    available: np.ndarray,
    sent: Floats,
    responses: Floats,
) -> Floats:
    memory, found, heard = np.zeros((len(available), COLUMNS)), np.empty(connections.shape), 0
    for request in range(len(connections)):
        while heard < len(responses) and responses[heard, 0] <= sent[request]:
            observe(memory, int(responses[heard, 1]), responses[heard, 2], responses[heard, 0])
            heard += 1
        for server in range(len(available)):
            memory[server, CONNECTIONS] = connections[request, server]
        score(program, memory, sent[request])
        weigh(program, memory, available)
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

    `history` is when each was sent, and the (time, server, latency) of responses in order.
    """
    everyone = np.ones(connections.shape[1], bool)
    sent, responses = history or (np.zeros(len(connections)), np.zeros((0, 3)))
    context = np.ascontiguousarray(connections, float)
    return _along_log(
        program, column, context, everyone if available is None else available, sent, responses
    )
