"""This module reads a policy file of any subject."""

from pathlib import Path
from typing import get_args

from pydantic import TypeAdapter

from harvest.balancing.policy.format import BalancingPolicy
from harvest.bandits.policy import TablePolicy
from harvest.core.errors import InputError
from harvest.core.policy_file import read_policy, system_of
from harvest.eviction.policy.format import EvictionPolicy
from harvest.migration.policy import LoadIndices

Policy = BalancingPolicy | EvictionPolicy | TablePolicy | LoadIndices

_KIND_OF_SYSTEM: dict[str, type[Policy]] = {
    kind.model_fields["system"].default: kind for kind in get_args(Policy)
}


def load_policy(path: str | Path) -> Policy:
    """Read a policy file of any system."""
    system = system_of(Path(path))
    if system not in _KIND_OF_SYSTEM:
        raise InputError(
            f"{path} is not a policy file that this version reads: its system is {system!r}, "
            f"and not one of {', '.join(_KIND_OF_SYSTEM)}."
        )
    return read_policy(Path(path), TypeAdapter(_KIND_OF_SYSTEM[system]))
