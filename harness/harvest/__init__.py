"""Harvest predicts, learns and tests Nginx balancing and Redis eviction policies from logs.

This module is the public API. Each name is imported when it is first used, so that
`harvest --help` does not wait for numpy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from harvest.core.errors import HarvestError, InputError, RunError

if TYPE_CHECKING:
    from harvest import nginx, redis, small
    from harvest.bandits.api import decide, evaluate, train
    from harvest.bandits.decisions import Columns
    from harvest.bandits.planning import plan
    from harvest.core.parallel import cluster
    from harvest.lab.folders import report_run
    from harvest.lab.runs import run
    from harvest.policies import load_policy
    from harvest.reports import write_report
    from harvest.waiting.api import wait
    from harvest.waiting.columns import WaitColumns

    __version__: str

__all__ = [
    "Columns",
    "HarvestError",
    "InputError",
    "RunError",
    "WaitColumns",
    "__version__",
    "cluster",
    "decide",
    "evaluate",
    "load_policy",
    "nginx",
    "plan",
    "redis",
    "report_run",
    "run",
    "small",
    "train",
    "wait",
    "write_report",
]

_SUBMODULES = ("nginx", "redis", "small")
_DEFINED_IN = {
    "Columns": "bandits.decisions",
    "WaitColumns": "waiting.columns",
    "cluster": "core.parallel",
    "decide": "bandits.api",
    "evaluate": "bandits.api",
    "load_policy": "policies",
    "plan": "bandits.planning",
    "report_run": "lab.folders",
    "run": "lab.runs",
    "train": "bandits.api",
    "wait": "waiting.api",
    "write_report": "reports",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("harvest")
    if name in _SUBMODULES:
        return import_module(f"harvest.{name}")
    if name in _DEFINED_IN:
        return getattr(import_module(f"harvest.{_DEFINED_IN[name]}"), name)
    raise AttributeError(f"module 'harvest' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
