"""A policy that was exported from Vowpal Wabbit."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from harvest.core.policy_file import PolicyFile

P = TypeVar("P", bound=PolicyFile)


@dataclass(frozen=True)
class Trained(Generic[P]):
    """`export_error` is how far the policy's scores are from Vowpal Wabbit's, at most."""

    policy: P
    export_error: float
