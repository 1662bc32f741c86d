"""Test vectors: events and the victims that Python chose, for the C interpreter to repeat."""

import numpy as np

from harvest.core.compiled import hot
from harvest.core.vectors import Vector
from harvest.eviction.policy import interpreter, state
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

# More resident keys than a sample takes, and more absent ones than a short history holds.
MOST_RESIDENTS = 150
KEYS = 2000
SIZES = (0, 10, 300, 4000, 70000)
# Of the requests, this share are removals, and this share are removals or writes.
REMOVALS = 0.05
REMOVALS_AND_WRITES = 0.15
MISSES_FILLED = 0.9
EARLY_EVICTIONS = 0.05


class Recorder:
    """A recorder drives the interpreter an event at a time, and keeps it all as a vector."""

    def __init__(self, policy: EvictionPolicy, keys: int) -> None:
        self.cache = state.new_cache(policy, keys)
        self.vector = Vector([], [])

    def read(self, key: int) -> bool:
        self.vector.events.append(f"read {key}")
        return _read(self.cache, key)

    def write(self, key: int, size: int) -> None:
        self.vector.events.append(f"write {key} {size}")
        _write(self.cache, key, size)

    def remove(self, key: int) -> None:
        self.vector.events.append(f"remove {key}")
        _remove(self.cache, key)

    def evict(self, start: float, stride: float, tie: float) -> tuple[int, float]:
        self.vector.events.append(f"evict {start!r} {stride!r} {tie!r}")
        victim, propensity = _choose(self.cache, start, stride, tie)
        _remove(self.cache, victim)
        self.vector.choices.append((str(victim), propensity))
        return victim, propensity


@hot
def _read(cache: state.Cache, key: int) -> bool:
    return state.read(cache, key)


@hot
def _write(cache: state.Cache, key: int, size: int) -> None:
    state.write(cache, key, size)


@hot
def _remove(cache: state.Cache, key: int) -> None:
    state.remove(cache, key)


@hot
def _choose(cache: state.Cache, start: float, stride: float, tie: float) -> tuple[int, float]:
    return interpreter.choose(cache, start, stride, tie)


def eviction_vector(policy: EvictionPolicy, seed: int, length: int = 3000) -> Vector:
    """Return a vector of `read KEY`, `write KEY SIZE`, `remove KEY` and `evict DRAW DRAW DRAW`."""
    random = np.random.default_rng(seed)
    recorder = Recorder(policy, KEYS)
    for _ in range(length):
        # Cubing makes the low keys popular.
        key = int(KEYS * random.random() ** 3)
        kind = random.random()
        if kind < REMOVALS:
            recorder.remove(key)
            writes = False
        elif kind < REMOVALS_AND_WRITES:
            writes = True
        else:
            is_hit = recorder.read(key)
            writes = not is_hit and random.random() < MISSES_FILLED
        if writes:
            recorder.write(key, SIZES[random.integers(len(SIZES))])

        resident = recorder.cache.state["resident"]
        if resident > MOST_RESIDENTS or (resident and random.random() < EARLY_EVICTIONS):
            recorder.evict(*random.random(3).tolist())
    return recorder.vector


def arbitrary_reuse_policy(seed: int) -> EvictionPolicy:
    """Return a policy that means nothing, in which every part of a reuse model affects choices."""
    random = np.random.default_rng(seed)
    inputs = len(REUSE_INPUTS)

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
