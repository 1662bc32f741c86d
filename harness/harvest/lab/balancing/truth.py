"""Reads back what a deployment did, and sets estimates beside it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from harvest.balancing.log.access_log import read_access_log
from harvest.balancing.log.upstreams import UpstreamLog, one_upstream
from harvest.core.estimates import Estimate
from harvest.core.intervals import mean_interval, quantile_interval
from harvest.lab.checks import cells

# A timer-driven backend answers 503 when its queue has run away.
OVERLOADED_SHARE = 0.005


def read_deployment(folder: Path, log: str = "access.log.gz") -> UpstreamLog:
    """Through the same reader as a user's log. Servers are named by position."""
    return one_upstream(read_access_log(folder / log, folder / "nginx.conf"), replicas=True)


def requests_of(folder: Path, warmup: float = 0) -> pl.DataFrame:
    """In order of arrival, with the `second` of each from the first."""
    log = read_deployment(folder)
    requests = pl.concat([log.decisions, log.refused], how="diagonal_relaxed").sort("arrival")
    requests = requests.with_columns(second=(pl.col("arrival") - pl.col("arrival").min()) / 1000)
    return requests.filter(pl.col("second") >= warmup)


def online_cells(folder: Path, warmup: float = 0) -> dict[str, Any]:
    requests = requests_of(folder, warmup)
    latency = requests["latency"].to_numpy()
    return {
        **cells("online", mean_interval(latency)),
        **cells("online_p99", quantile_interval(latency, 0.99)),
        "online_error_rate": float(requests["failed"].to_numpy().mean()),
        "online_overloaded": bool((requests["status"].to_numpy() == 503).mean() > OVERLOADED_SHARE),
    }


def compared(estimates: Sequence[Estimate], online: dict[str, Any]) -> list[dict[str, Any]]:
    keys = ("policy", "estimator", "mean", "low", "high", "p99", "error_rate", "verdict", "reason")
    return [{key: estimate.row()[key] for key in keys} | online for estimate in estimates]


def mean_text(row: dict[str, Any]) -> str:
    if row["mean"] is None:
        return "overloaded" if row["verdict"] == "overloaded" else "–"
    return f"{row['mean']:.3f}"


def online_text(row: dict[str, Any]) -> str:
    return "overloaded" if row["online_overloaded"] else f"{row['online']:.3f}"
