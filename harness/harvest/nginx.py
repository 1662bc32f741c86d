"""The API for Nginx access logs: `harvest.nginx.inspect`, `evaluate`, `train` and the rest."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harvest.estimators.inspection import Inspection, inspect_log
from harvest.estimators.results import Evaluation
from harvest.logs.faults import read_faults
from harvest.logs.nginx import Logs, read_access_log
from harvest.logs.tables import Source
from harvest.logs.upstreams import one_upstream
from harvest.progress import task

if TYPE_CHECKING:
    from harvest.deploy.exploration import explore as explore
    from harvest.deploy.nginx_control import deploy as deploy
    from harvest.deploy.nginx_export import export as export
    from harvest.learners.balancing.training import Training
    from harvest.timeouts import timeout as timeout

# Imported on first use, so that inspecting a log does not wait for them.
_HOMES = {
    "deploy": "deploy.nginx_control",
    "explore": "deploy.exploration",
    "export": "deploy.nginx_export",
    "timeout": "timeouts",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'harvest.nginx' has no attribute {name!r}")
    return getattr(import_module(f"harvest.{_HOMES[name]}"), name)


def inspect(
    logs: Logs, *, conf: str | Path | None = None, log_format: str | None = None
) -> Inspection:
    """Describe each upstream group and server, and say what the logs can and cannot answer."""
    with task("Reading"):
        return inspect_log(read_access_log(logs, conf, log_format))


def evaluate(
    logs: Logs,
    *,
    conf: str | Path | None = None,
    log_format: str | None = None,
    upstream: str | None = None,
    replicas: bool = False,
    policies: Sequence[str] = (),
    estimators: Sequence[str] = (),
    features: Sequence[str] = (),
    quantiles: Sequence[float] = (),
    traffic: float = 1,
    without: Sequence[str] = (),
    workers: int | None = None,
    faults: Source | None = None,
    warmup: float = 0,
) -> Evaluation:
    """Predict latency and errors under other balancing policies, given as SPECs.

    The options are those of `harvest nginx evaluate`.
    """
    # Imported here, so that inspecting a log does not wait for numba.
    from harvest.estimators.balancing import Study
    from harvest.policies.specs import variables_in
    from harvest.replay.incidents import scheduled

    features = [*features, *variables_in(policies)]
    with task("Reading"):
        log = one_upstream(read_access_log(logs, conf, log_format, features), upstream, replicas)
    injected = None if faults is None else scheduled(read_faults(faults, log.servers), log)
    with task("Estimating"):
        study = Study(log, traffic, without, workers, warmup, quantiles, injected)
        return study.evaluate(policies, estimators)


def train(
    logs: Logs,
    *,
    conf: str | Path | None = None,
    log_format: str | None = None,
    upstream: str | None = None,
    replicas: bool = False,
    features: Sequence[str] = (),
    explore: float = 0,
    workers: int | None = None,
    seed: int = 0,
) -> "Training":
    """Learn a policy, and keep it if it beats the best stock directive on held-out requests.

    The options are those of `harvest nginx train`. Store the result with `.policy.save(path)`.
    """
    from harvest.learners.balancing.training import train_balancer

    with task("Reading"):
        log = one_upstream(read_access_log(logs, conf, log_format, features), upstream, replicas)
    return train_balancer(log, explore, workers, seed)
