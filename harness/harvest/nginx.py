"""The API for Nginx access logs: `harvest.nginx.inspect`, `evaluate` and `explore`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harvest.errors import InputError
from harvest.estimators.inspection import Inspection, inspect_log
from harvest.estimators.results import Evaluation
from harvest.logs.faults import read_faults
from harvest.logs.nginx import Logs, read_access_log
from harvest.logs.nginx_config import read_config
from harvest.logs.tables import Source
from harvest.logs.upstreams import one_upstream
from harvest.progress import task


def inspect(
    logs: Logs, *, conf: str | Path | None = None, log_format: str | None = None
) -> Inspection:
    """Describe each upstream group and server, and say what the logs can and cannot answer."""
    with task("Reading"):
        return inspect_log(read_access_log(logs, conf, log_format))


def explore(
    conf: str | Path,
    out: str | Path,
    *,
    upstream: str | None = None,
    spread: float = 10,
    lua: bool = False,
    every: int = 100,
    seed: int | None = None,
) -> dict[str, Any]:
    """Write an include that gives an upstream random weights, up to `spread` times apart.

    For stock Nginx it holds one draw: call again and reload for the next. With `lua`, the
    balancer redraws `every` so many requests by itself.
    """
    from harvest.deploy import exploration

    groups = read_config(conf).upstreams
    name = upstream or (next(iter(groups)) if len(groups) == 1 else "")
    if name not in groups:
        raise InputError(f"Give --upstream one of those in {conf}: {', '.join(groups) or 'none'}.")
    if not 1 <= spread <= 1000 or every < 1:
        raise InputError("--spread is from 1 to 1000, and --every is at least 1.")
    out = Path(out)
    if out.exists() and not out.read_text(errors="replace").startswith(exploration.MARK):
        raise InputError(f"{out} exists, and Harvest did not write it. Give another --out.")
    if lua:
        folder = exploration.write_lua_weights(groups[name], out, spread, every)
        return {"upstream": name, "include": str(out), "lua": str(folder)}
    shares = exploration.write_stock_weights(groups[name], out, spread, seed)
    return {"upstream": name, "include": str(out), "shares": shares}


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
