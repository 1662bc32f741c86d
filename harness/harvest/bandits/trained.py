"""This module has the record of a policy that was exported from Vowpal Wabbit."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from harvest.core.policy_file import PolicyFile

Policy = TypeVar("Policy", bound=PolicyFile)


@dataclass(frozen=True)
class Trained(Generic[Policy]):
    """This is an exported policy, with the most by which its scores differ from Vowpal Wabbit's."""

    policy: Policy
    export_error: float
