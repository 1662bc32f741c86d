"""Runs the Lua and C interpreters on test vectors, and counts where they differ from Python."""

from collections.abc import Sequence
from pathlib import Path

from harvest.balancing.policy.format import BalancingPolicy
from harvest.balancing.policy.vectors import balancing_vector
from harvest.core.vectors import Vector
from harvest.eviction.policy.format import EvictionPolicy
from harvest.eviction.policy.vectors import eviction_vector
from harvest.lab.balancing import servers
from harvest.lab.runtime.testbed import Testbed
from harvest.policies import Policy


def lua_disagreements(
    testbed: Testbed, folder: Path, policy: BalancingPolicy, names: Sequence[str], seed: int
) -> int:
    vector = balancing_vector(policy, names, seed)
    _write(folder, policy, vector)
    with servers.nginx(testbed, folder, "vectors.conf.j2", lua=True, servers=names) as process:
        return vector.disagreements(process.read_to_end())


def c_disagreements(testbed: Testbed, folder: Path, policy: EvictionPolicy, seed: int) -> int:
    vector = eviction_vector(policy, seed)
    _write(folder, policy, vector)
    argv = [testbed.programs.redis_module / "harvest-vectors", "policy.json", "events.txt"]
    with testbed.redis.running("harvest-vectors", argv, folder, {}) as process:
        return vector.disagreements(process.read_to_end())


def _write(folder: Path, policy: Policy, vector: Vector) -> None:
    folder.mkdir(parents=True)
    policy.save(folder / "policy.json")
    (folder / "events.txt").write_text("\n".join(vector.events) + "\n")
