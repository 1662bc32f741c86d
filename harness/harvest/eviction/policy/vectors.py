"""Test vectors for the interpreters of eviction policies."""

import numpy as np

from harvest.core.compiled import hot
from harvest.core.vectors import Vector
from harvest.eviction.policy import interpreter as eviction
from harvest.eviction.policy.format import (
    KNOTS,
    MAX_UNITS,
    REUSE_INPUTS,
    Cohorts,
    EvictionPolicy,
    LowestOfSample,
    Reuse,
    Unit,
)

_READ, _WRITE, _REMOVE, _EVICT = range(4)


class Recorder:
    """Drives the interpreter an event at a time, and keeps the events and choices as a vector."""

    def __init__(self, policy: EvictionPolicy, keys: int) -> None:
        self.cache, self.vector = eviction.new_cache(policy, keys), Vector([], [])

    def read(self, key: int) -> bool:
        self.vector.events.append(f"read {key}")
        return bool(_step(self.cache, _READ, key, 0, (0.0, 0.0, 0.0))[0])

    def write(self, key: int, size: int) -> None:
        self.vector.events.append(f"write {key} {size}")
        _step(self.cache, _WRITE, key, size, (0.0, 0.0, 0.0))

    def remove(self, key: int) -> None:
        self.vector.events.append(f"remove {key}")
        _step(self.cache, _REMOVE, key, 0, (0.0, 0.0, 0.0))

    def evict(self, start: float, stride: float, tie: float) -> tuple[int, float]:
        self.vector.events.append(f"evict {start!r} {stride!r} {tie!r}")
        victim, propensity = _step(self.cache, _EVICT, 0, 0, (start, stride, tie))
        self.vector.choices.append((str(victim), propensity))
        return victim, propensity


@hot
def _step(
    cache: eviction.Cache, event: int, key: int, size: int, draws: tuple[float, float, float]
) -> tuple[int, float]:
    propensity = 0.0
    if event == _READ:
        return int(eviction.read(cache, key)), propensity
    if event == _EVICT:
        key, propensity = eviction.choose(cache, draws[0], draws[1], draws[2])
    if event == _WRITE:
        eviction.write(cache, key, size)
    else:
        eviction.remove(cache, key)
    return key, propensity


def eviction_vector(policy: EvictionPolicy, seed: int, length: int = 3000) -> Vector:
    """Events are `read KEY`, `write KEY SIZE`, `remove KEY` and `evict DRAW DRAW DRAW`."""
    # More resident keys than a sample takes, and more absent ones than a short history holds.
    capacity, keys = 150, 2000
    random, recorder = np.random.default_rng(seed), Recorder(policy, keys)
    for _ in range(length):
        key, kind = int(keys * random.random() ** 3), random.random()
        if kind < 0.05:
            recorder.remove(key)
        elif kind < 0.15 or (not recorder.read(key) and random.random() < 0.9):
            recorder.write(key, [0, 10, 300, 4000, 70000][random.integers(5)])
        resident = recorder.cache.state["resident"]
        if resident > capacity or (resident and random.random() < 0.05):
            recorder.evict(*random.random(3).tolist())
    return recorder.vector


def arbitrary_reuse_policy(seed: int) -> EvictionPolicy:
    """A policy that means nothing, and in which every part of a reuse model bears on choices."""
    random, inputs = np.random.default_rng(seed), len(REUSE_INPUTS)

    def weights(count: int, spread: float) -> tuple[float, ...]:
        return tuple(random.normal(0, spread, count).tolist())

    reuse = Reuse(
        recent_span=100,
        lasting_span=2000.5,
        first_gap=12.3,
        low=tuple(random.uniform(0, 0.5, inputs)),
        high=tuple(random.uniform(5, 15, inputs)),
        units=tuple(
            Unit(bias=random.normal(), inputs=weights(inputs, 0.3), knots=weights(KNOTS, 0.3))
            for _ in range(random.integers(MAX_UNITS // 2, MAX_UNITS + 1))
        ),
        knots=weights(KNOTS, 1),
        first_knot=random.uniform(1, 4),
        knot_spacing=random.uniform(0.4, 1.2),
        overhead=int(random.integers(100)),
        cohorts=Cohorts(shift=4 + seed % 3, least_gap=20, keep=0.9, own=1.5, earlier=-0.7),
    )
    rule = LowestOfSample(kind="sweep", samples=int(random.integers(2, 65)))
    return EvictionPolicy(score=(), rule=rule, history=random.uniform(0, 8), reuse=reuse)
