"""Predict, learn and test Nginx balancing and Redis eviction policies from logs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from harvest.errors import HarvestError, InputError, RunError

if TYPE_CHECKING:
    from harvest import nginx, redis, small
    from harvest.decisions import decide, evaluate, train
    from harvest.estimators.planning import plan
    from harvest.logs.decisions import Columns
    from harvest.logs.wait_columns import WaitColumns
    from harvest.parallel import cluster
    from harvest.policies.file import load_policy
    from harvest.report.evaluation_page import write_report
    from harvest.suites.folders import report_run
    from harvest.suites.runs import run
    from harvest.waiting import wait

__all__ = [
    "Columns", "HarvestError", "InputError", "RunError", "WaitColumns",
    "cluster", "decide", "evaluate", "load_policy", "nginx", "plan", "redis", "report_run", "run",
    "small", "train", "wait", "write_report",
]  # fmt: skip

# Imported on first use, so that `harvest --help` does not wait for numpy.
_HOMES = {
    "Columns": "logs.decisions",
    "WaitColumns": "logs.wait_columns",
    "cluster": "parallel",
    "decide": "decisions",
    "evaluate": "decisions",
    "load_policy": "policies.file",
    "plan": "estimators.planning",
    "report_run": "suites.folders",
    "run": "suites.runs",
    "train": "decisions",
    "wait": "waiting",
    "write_report": "report.evaluation_page",
}


def __getattr__(name: str) -> Any:
    if name in ("nginx", "redis", "small"):
        return import_module(f"harvest.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'harvest' has no attribute {name!r}")
    return getattr(import_module(f"harvest.{_HOMES[name]}"), name)
