"""Holds the Lua interpreter of balancing policies to Python's choices, inside a real Nginx."""

from collections.abc import Sequence
from pathlib import Path

from harvest.balancing.policy.format import BalancingPolicy
from harvest.balancing.policy.vectors import balancing_vector
from harvest.lab.balancing import servers
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.vectors import write_vector


def lua_disagreements(
    testbed: Testbed, folder: Path, policy: BalancingPolicy, names: Sequence[str], seed: int
) -> int:
    """Count the choices among the named servers in which Lua differs from Python."""
    vector = balancing_vector(policy, names, seed)
    write_vector(folder, policy, vector)
    with servers.nginx(testbed, folder, "vectors.conf.j2", lua=True, servers=names) as process:
        return vector.disagreements(process.read_to_end())
