"""Predict, learn and test Nginx balancing and Redis eviction policies from logs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from harvest.errors import HarvestError, InputError, RunError

if TYPE_CHECKING:
    from harvest.policies.file import load_policy
    from harvest.suites.runs import report_run, run

__all__ = ["HarvestError", "InputError", "RunError", "load_policy", "report_run", "run"]

# Imported on first use, so that `harvest --help` does not wait for numpy.
_HOMES = {"load_policy": "policies.file", "report_run": "suites.runs", "run": "suites.runs"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'harvest' has no attribute {name!r}")
    return getattr(import_module(f"harvest.{_HOMES[name]}"), name)
