"""The API for Nginx access logs: `harvest.nginx.inspect`, `evaluate`, `train` and the rest."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harvest.balancing.estimate.inspection import Inspection, inspect_log
from harvest.balancing.log.access_log import Logs, read_access_log
from harvest.balancing.log.faults import read_faults
from harvest.balancing.log.upstreams import one_upstream
from harvest.core.progress import task
from harvest.tables.reader import Source

if TYPE_CHECKING:
    from harvest.balancing.deploy.control import deploy as deploy
    from harvest.balancing.deploy.exploration import explore as explore
    from harvest.balancing.deploy.export import export as export
    from harvest.balancing.estimate.answer import UpstreamEvaluation
    from harvest.balancing.learn.training import Training
    from harvest.timeouts.api import timeout as timeout

# Imported on first use, so that inspecting a log does not wait for them.
_HOMES = {
    "deploy": "balancing.deploy.control",
    "explore": "balancing.deploy.exploration",
    "export": "balancing.deploy.export",
    "timeout": "timeouts.api",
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
    drop_stickiness: bool = False,
) -> "UpstreamEvaluation":
    """Predict latency and errors under other balancing policies, given as SPECs.

    The options are those of `harvest nginx evaluate`.
    """
    # Imported here, so that inspecting a log does not wait for numba.
    from harvest.balancing.estimate.current import deployed_variables
    from harvest.balancing.estimate.study import Study
    from harvest.balancing.fit.incidents import scheduled
    from harvest.balancing.policy.specs import variables_in

    features = [*features, *variables_in(policies), *deployed_variables(conf, upstream)]
    with task("Reading"):
        log = one_upstream(read_access_log(logs, conf, log_format, features), upstream, replicas)
    injected = None if faults is None else scheduled(read_faults(faults, log.servers), log)
    with task("Estimating"):
        study = Study(log, traffic, without, workers, warmup, quantiles, injected, drop_stickiness)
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
    drop_stickiness: bool = False,
) -> "Training":
    """Learn a policy, and test it against what runs today on held-out requests.

    The options are those of `harvest nginx train`. The result's `.policy` is None unless it beats
    what runs. Store it with `.policy.save(path)`.
    """
    from harvest.balancing.estimate.current import deployed_variables
    from harvest.balancing.learn.training import train_balancer

    features = [*features, *deployed_variables(conf, upstream)]
    with task("Reading"):
        log = one_upstream(read_access_log(logs, conf, log_format, features), upstream, replicas)
    return train_balancer(log, explore, workers, seed, drop_stickiness)
