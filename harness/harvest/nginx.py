"""The API for Nginx access logs: `harvest.nginx.inspect`, `evaluate` and `explore`."""

from collections.abc import Sequence
from pathlib import Path

from harvest.estimators.inspection import Inspection, inspect_log
from harvest.estimators.results import Evaluation
from harvest.logs.faults import read_faults
from harvest.logs.nginx import Logs, read_access_log
from harvest.logs.tables import Source
from harvest.logs.upstreams import one_upstream
from harvest.progress import task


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
    from harvest.replay.incidents import scheduled

    with task("Reading"):
        log = one_upstream(read_access_log(logs, conf, log_format, features), upstream, replicas)
    injected = None if faults is None else scheduled(read_faults(faults, log.servers), log)
    with task("Estimating"):
        study = Study(log, traffic, without, workers, warmup, quantiles, injected)
        return study.evaluate(policies, estimators)
