"""Test vectors: seeded events, their random draws, and the choices that Python makes on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harvest.policies import balancing
from harvest.policies.formats.balancing import BalancingPolicy


@dataclass(frozen=True)
class Vector:
    """`events` is an interpreter's input; it must print each choice and its propensity."""

    events: list[str]
    choices: list[tuple[str, float]]

    def disagreements(self, output: str) -> int:
        printed = [line.rsplit(" ", 1) for line in output.splitlines()]
        agreed = sum(
            got == choice and abs(float(chance) - propensity) < 1e-9
            for (got, chance), (choice, propensity) in zip(printed, self.choices, strict=False)
        )
        return max(len(printed), len(self.choices)) - agreed


def balancing_vector(
    policy: BalancingPolicy, servers: Sequence[str], seed: int, length: int = 500
) -> Vector:
    """Each event is the time, a response (server from 1, latency), the servers' open
    connections, and then the draws."""
    random, program = np.random.default_rng(seed), balancing.program_for(policy, servers)
    memory, everyone = np.zeros((len(servers), balancing.COLUMNS)), np.ones(len(servers), bool)
    vector = Vector([], [])
    for turn, now in enumerate(random.exponential(2, length).cumsum().tolist()):
        responder, latency = int(random.integers(len(servers))), random.lognormal(-2, 1)
        connections, draws = random.poisson(1.5, len(servers)), random.random(len(servers) + 1)
        event = [now, responder + 1, latency, *connections.tolist(), *draws.tolist()]
        vector.events.append(" ".join(map(repr, event)))
        balancing.observe(memory, responder, latency, now)
        memory[:, balancing.CONNECTIONS] = connections
        chosen = balancing.choose(program, memory, everyone, now, turn, draws)
        vector.choices.append((servers[chosen], float(memory[chosen, balancing.CHANCE])))
    return vector
