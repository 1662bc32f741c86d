"""What an access log holds, and which questions it can answer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from harvest.balancing.estimate.decisions import propensity_source
from harvest.balancing.log.access_log import AccessLog
from harvest.balancing.log.upstreams import UNKNOWN_GROUP, UpstreamLog, split_upstreams
from harvest.core.estimates import frame

if TYPE_CHECKING:
    import pandas as pd

FEW_DECISIONS = 1000

_LATENCY = pl.col("latency")
_STATISTICS = {
    "decisions": pl.len(),
    "mean": _LATENCY.mean(),
    **{f"p{level}": _LATENCY.quantile(level / 100, "linear") for level in (50, 90, 99)},
    "error_rate": pl.col("failed").mean(),
}


@dataclass(frozen=True)
class Inspection:
    """A server's latencies are of the requests that it was first choice for."""

    decisions: int
    mean_latency: float | None
    skipped: dict[str, int]
    rows: dict[str, list[dict[str, Any]]]
    notes: list[str]

    @property
    def upstreams(self) -> "pd.DataFrame":
        return frame(self.rows["upstreams"])

    @property
    def servers(self) -> "pd.DataFrame":
        return frame(self.rows["servers"])

    @property
    def classes(self) -> "pd.DataFrame":
        return frame(self.rows["classes"])

    def summary(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in ("decisions", "mean_latency", "skipped")}
        return counts | self.rows | {"notes": self.notes}


def inspect_log(log: AccessLog) -> Inspection:
    upstreams, servers, notes = [], [], log_notes(log)
    span = log.attempts.select(pl.col("end").max() - pl.col("start").min()).item()
    for name, group in split_upstreams(log).items():
        source, why = propensity_source(group)
        upstreams.append(
            {"upstream": name, "method": group.upstream.method, "probabilities": source}
            | {"share": len(group.decisions) / len(log.decisions)}
            | group.decisions.select(**_STATISTICS).row(0, named=True)
            | _concurrency(group.attempts, span)
        )
        servers += _servers(group, span)
        notes += [f"{name}: {note}" for note in [why, *_limits(group)]]
    classes = log.decisions.group_by("class").agg(**_STATISTICS)
    classes = classes.sort("decisions", "class", descending=[True, False])
    return Inspection(
        decisions=len(log.decisions),
        mean_latency=log.decisions.select(_LATENCY.mean()).item(),
        skipped=dict(sorted(log.skipped.items())),
        rows={"upstreams": upstreams, "servers": servers, "classes": classes.to_dicts()},
        notes=notes,
    )


def _servers(group: UpstreamLog, span: int) -> list[dict[str, Any]]:
    by_server = group.decisions.group_by("server").agg(**_STATISTICS)
    statistics = by_server.rows_by_key("server", named=True, unique=True)
    attempts = group.attempts["server", "start", "end", "status"].partition_by(
        "server", as_dict=True
    )
    rows = []
    for index, address in enumerate(group.servers):
        own = statistics.get(index, dict.fromkeys(_STATISTICS) | {"decisions": 0})
        tried = attempts.get((index,), group.attempts.clear())
        rows.append(
            {"upstream": group.upstream.name, "server": address}
            | {"share": own["decisions"] / len(group.decisions), **own}
            | {"attempts": len(tried), "failed_attempts": int((tried["status"] >= 500).sum())}
            | _concurrency(tried, span)
        )
    return rows


def _concurrency(attempts: pl.DataFrame, span: int) -> dict[str, float]:
    starts, ends = (np.sort(attempts[edge].to_numpy(), stable=True) for edge in ("start", "end"))
    open_after = np.arange(1, len(starts) + 1) - ends.searchsorted(starts, "right")
    return {
        "mean_open": float((ends - starts).sum() / max(span, 1)),
        "peak_open": int(open_after.max(initial=min(1, len(starts)))),
    }


def log_notes(log: AccessLog) -> list[str]:
    notes = []
    if log.whole_seconds:
        notes.append(
            "Times are whole seconds, so open connections are approximate and intervals are "
            "wider. Add $msec to the log_format."
        )
    if misfits := log.skipped.get("misfit"):
        notes.append(
            f"{misfits:,} lines look like requests and fit no format, so they are left out."
        )
    if missing := log.config.missing_includes:
        notes.append(f"No file matches the include {', '.join(missing)}. Give `nginx -T` output.")
    return notes


def _limits(group: UpstreamLog) -> list[str]:
    tried = set(group.attempts["server"].unique())
    unseen = [address for index, address in enumerate(group.servers) if index not in tried]
    limits = []
    if group.upstream.name == UNKNOWN_GROUP:
        limits.append("These servers are taken for one group. If they are not, give --conf.")
    if unseen:
        limits.append(f"What {', '.join(unseen)} would do cannot be known: the log never tried it.")
    if len(tried) == 1:
        limits.append(
            "With one server, the log can answer for more traffic, and not for other policies."
        )
    else:
        limits.append("`harvest nginx evaluate` can compare policies, at loads like those logged.")
    if len(group.decisions) < FEW_DECISIONS:
        limits.append(f"Expect wide intervals from fewer than {FEW_DECISIONS:,} decisions.")
    return limits
