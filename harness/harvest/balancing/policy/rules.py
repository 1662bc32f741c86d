"""The rules, which turn the servers' scores into each one's chance of taking the request."""

import numpy as np

from harvest.balancing.policy.memory import (
    CHANCE,
    CONNECTIONS,
    CREDIT,
    FACTOR,
    HOME,
    RANKED,
    SCORE,
)
from harvest.balancing.policy.programs import (
    ACCEPT_BELOW,
    BEST_OF_TWO,
    FROM_LEAST,
    KNOWN,
    MARGIN,
    RANDOM_WEIGHTS,
    SEND_ABOVE,
    SITE,
    THRESHOLDS,
    WEIGHT,
    WEIGHTED,
    Program,
)
from harvest.core.arrays import Floats
from harvest.core.compiled import inlined


@inlined
def weigh(program: Program, memory: Floats, available: np.ndarray) -> float:
    """Give each server a chance, out of the total that is returned.

    Only the available servers that the policy knows are candidates. The others are given an
    infinite score, and no chance. A rotation's chances are its shares in the long run.
    """
    servers = program.servers
    rule = program.rule
    least = np.inf
    all_weight = 0.0
    candidates = 0
    home = -1
    for server in range(len(memory)):
        memory[server, CHANCE] = 0
        if available[server] and servers[server, KNOWN]:
            least = min(least, memory[server, SCORE])
            all_weight += servers[server, WEIGHT]
            candidates += 1
            if memory[server, HOME]:
                home = server
        else:
            memory[server, SCORE] = np.inf

    if rule == THRESHOLDS and home >= 0:
        migrate(servers[:, SITE:], memory[:, SCORE], home, memory[:, CHANCE])
        return 1.0
    in_pairs = rule == BEST_OF_TWO and candidates > 1
    if in_pairs:
        _best_of_two(servers, memory, all_weight)

    total = 0.0
    for server in range(len(memory)):
        own = memory[server, SCORE]
        if own == np.inf:
            continue
        if rule == WEIGHTED:
            memory[server, CHANCE] = max(own, 0)
        elif rule == RANDOM_WEIGHTS:
            memory[server, CHANCE] = max(own, 0) * program.spread ** memory[server, FACTOR]
        elif not in_pairs:
            memory[server, CHANCE] = either(own == least, servers[server, WEIGHT], 0.0)
        total += memory[server, CHANCE]
    return total


@inlined
def normalise(memory: Floats, total: float) -> None:
    """Make the chances add up to 1."""
    if total > 0:
        for server in range(len(memory)):
            memory[server, CHANCE] *= 1 / total


@inlined
def take_turn(servers: Floats, memory: Floats) -> int:
    """Choose among the servers that have a chance, by Nginx's smooth weighted round robin.

    Each earns its weight in credit. The one with the most is chosen, and pays what all earned.
    """
    chosen = -1
    most = -np.inf
    earned = 0.0
    for server in range(len(memory)):
        takes_part = memory[server, CHANCE] > 0
        weight = either(takes_part, servers[server, WEIGHT], 0.0)
        credit = memory[server, CREDIT] + weight
        memory[server, CREDIT] = credit
        memory[server, CHANCE] = 0
        earned += weight
        leads = takes_part & (credit > most)
        chosen = server if leads else chosen
        most = credit if leads else most
    if chosen >= 0:
        memory[chosen, CREDIT] -= earned
        memory[chosen, CHANCE] = 1
    return chosen


@inlined
def _best_of_two(servers: Floats, memory: Floats, all_weight: float) -> None:
    """Give each server its chance, out of `all_weight`, of being the better of two drawn by weight.

    A server wins if it is drawn first and the second scores higher, or is drawn second and the
    first scores no lower: as in Nginx, a tie goes to the second draw. So go through the groups of
    tied servers from the highest score down, and keep sums over those that were passed. A server's
    `odds` are its weight over that of all the others.
    """
    _rank(memory)
    higher_weight = higher_odds = 0.0
    start = 0
    # Those that are no candidates come first.
    while start < len(memory) and memory[_ranked(memory, start), SCORE] == np.inf:
        start += 1
    while start < len(memory):
        level = memory[_ranked(memory, start), SCORE]
        tied_weight = tied_odds = 0.0
        end = start
        while end == start or (end < len(memory) and memory[_ranked(memory, end), SCORE] == level):
            weight = servers[_ranked(memory, end), WEIGHT]
            tied_weight += weight
            tied_odds += weight / (all_weight - weight)
            end += 1
        for place in range(start, end):
            server = _ranked(memory, place)
            weight = servers[server, WEIGHT]
            odds = weight / (all_weight - weight)
            as_first = odds * higher_weight
            as_second = weight * (higher_odds + (tied_odds - odds))
            memory[server, CHANCE] = as_first + as_second
        higher_weight += tied_weight
        higher_odds += tied_odds
        start = end


@inlined
def _rank(memory: Floats) -> None:
    """Sort the servers, highest score first. The order changes little, so insertion is cheap."""
    for last in range(1, len(memory)):
        server = _ranked(memory, last)
        place = last
        while place and memory[_ranked(memory, place - 1), SCORE] < memory[server, SCORE]:
            memory[place, RANKED] = memory[place - 1, RANKED] - 1
            place -= 1
        memory[place, RANKED] = server - place


@inlined
def _ranked(memory: Floats, place: int) -> int:
    """The server in this place. Offsets are stored, so that a memory of zeros is a valid order."""
    return place + int(memory[place, RANKED])


@inlined
def migrate(sites: Floats, loads: Floats, home: int, chances: Floats) -> None:
    """Give each site its chance of a job that arrives at `home`.

    This is Figure 1 of "Population-Based Learning of Load Balancing Policies for a Distributed
    Computer System". A busy site offers the job to one that is drawn evenly from the lightly
    loaded ones, and keeps it if that one refuses. `sites` has each site's thresholds.
    """
    reference = 0.0
    if sites[home, FROM_LEAST]:
        reference = np.inf
        for load in loads:
            reference = min(reference, load)
    destinations = 0
    for site in range(len(loads)):
        chances[site] = 0
        if loads[site] - reference < sites[home, MARGIN]:
            destinations += 1
    if not destinations or loads[home] - reference <= sites[home, SEND_ABOVE]:
        chances[home] = 1
        return
    for site in range(len(loads)):
        if loads[site] - reference < sites[home, MARGIN]:
            accepts = loads[site] < sites[site, ACCEPT_BELOW]
            chances[site if accepts else home] += 1 / destinations


@inlined
def admit_strangers(servers: Floats, memory: Floats, available: np.ndarray) -> None:
    """Let servers that the policy does not know compete with its choice, on open connections."""
    known = 0
    fewest = np.inf
    idlest_strangers = 0
    for server in range(len(memory)):
        if not available[server]:
            continue
        if servers[server, KNOWN]:
            known += 1
        elif memory[server, CONNECTIONS] < fewest:
            fewest = memory[server, CONNECTIONS]
            idlest_strangers = 1
        elif memory[server, CONNECTIONS] == fewest:
            idlest_strangers += 1
    if not idlest_strangers:
        return

    kept = 0.0
    for server in range(len(memory)):
        if memory[server, CONNECTIONS] > fewest:
            memory[server, CHANCE] = 0
        elif memory[server, CONNECTIONS] == fewest:
            memory[server, CHANCE] *= known / (known + idlest_strangers)
        kept += memory[server, CHANCE]
    for server in range(len(memory)):
        is_stranger = available[server] and not servers[server, KNOWN]
        if is_stranger and memory[server, CONNECTIONS] == fewest:
            memory[server, CHANCE] = (1 - kept) / idlest_strangers


@inlined
def explore(share: float, memory: Floats, available: np.ndarray) -> None:
    """Spread this share of the chances evenly over the available servers."""
    candidates = 0
    for server in range(len(memory)):
        if available[server]:
            candidates += 1
    for server in range(len(memory)):
        if available[server]:
            memory[server, CHANCE] += share * (1 / candidates - memory[server, CHANCE])


@inlined
def either(condition: bool, if_true: float, if_false: float) -> float:
    """Choose between two values that are both at hand, which compiles to no branch."""
    return if_true if condition else if_false
