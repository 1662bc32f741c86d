"""Test vectors for the interpreters of eviction policies."""

import numpy as np

from harvest.policies.eviction import Cache
from harvest.policies.formats.eviction import EvictionPolicy
from harvest.policies.vectors import Vector


def eviction_vector(policy: EvictionPolicy, seed: int, length: int = 3000) -> Vector:
    """Events are `read KEY`, `write KEY SIZE`, `remove KEY` and `evict DRAW...`."""
    random = np.random.default_rng(seed)
    cache = Cache(policy)
    vector = Vector([], [])
    # More resident keys than a sample takes, and more absent ones than the history holds.
    capacity, keys = 80, 2000
    for _ in range(length):
        key = int(keys * random.random() ** 3)
        kind = random.choice(["read", "write", "remove"], p=[0.85, 0.1, 0.05])
        if kind == "remove":
            cache.remove(key)
            vector.events.append(f"remove {key}")
        if kind == "read":
            cache.read(key)
            vector.events.append(f"read {key}")
        if kind == "write" or (kind == "read" and key in cache.absent and random.random() < 0.9):
            size = int(random.choice([10, 300, 4000, 70000]))
            cache.write(key, size)
            vector.events.append(f"write {key} {size}")
        if len(cache.resident) > capacity or (cache.resident and random.random() < 0.05):
            draws = random.random(policy.rule.samples).tolist()
            victim, propensity = cache.evict(iter(draws))
            vector.events.append(" ".join(["evict", *map(repr, draws)]))
            vector.choices.append((str(victim), propensity))
    return vector
