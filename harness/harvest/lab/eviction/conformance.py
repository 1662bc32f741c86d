"""Holds the C interpreter of eviction policies to Python's choices."""

from pathlib import Path

from harvest.eviction.policy.format import EvictionPolicy
from harvest.eviction.policy.vectors import eviction_vector
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.vectors import EVENTS_FILE, POLICY_FILE, write_vector


def c_disagreements(testbed: Testbed, folder: Path, policy: EvictionPolicy, seed: int) -> int:
    """Count the evictions in which the module's interpreter differs from Python."""
    vector = eviction_vector(policy, seed)
    write_vector(folder, policy, vector)
    argv = [testbed.programs.redis_module / "harvest-vectors", POLICY_FILE, EVENTS_FILE]
    with testbed.redis.running("harvest-vectors", argv, folder, {}) as process:
        return vector.disagreements(process.read_to_end())
