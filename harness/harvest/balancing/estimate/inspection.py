"""What an access log holds, and which questions it can answer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict, cast

import numpy as np
import polars as pl

from harvest.balancing.estimate.decisions import SERVER_ERROR, propensity_source
from harvest.balancing.log.access_log import AccessLog
from harvest.balancing.log.membership import UNKNOWN_GROUP
from harvest.balancing.log.upstreams import UpstreamLog, split_upstreams
from harvest.core.estimates import Json, frame

if TYPE_CHECKING:
    import pandas as pd

FEW_DECISIONS = 1000


class Latencies(TypedDict):
    """How some requests went. With no requests, the figures are None."""

    decisions: int
    mean: float | None
    p50: float | None
    p90: float | None
    p99: float | None
    error_rate: float | None


class Load(TypedDict):
    """How many connections were open at once."""

    mean_open: float
    peak_open: int


class UpstreamRow(Latencies, Load):
    """An upstream group. `probabilities` says where those of its choices would come from."""

    upstream: str
    method: str
    probabilities: str
    share: float


class ServerRow(Latencies, Load):
    """A server. Its latencies are of the requests that it was first choice for."""

    upstream: str
    server: str
    share: float
    attempts: int
    failed_attempts: int


# A class of request, under the key `class`, which cannot be the name of a field.
_ClassName = TypedDict("_ClassName", {"class": str})


class ClassRow(_ClassName, Latencies):
    """A class of request, such as `GET /users/*`."""


class Rows(TypedDict):
    """The tables of an inspection, as its JSON has them."""

    upstreams: list[UpstreamRow]
    servers: list[ServerRow]
    classes: list[ClassRow]


_LATENCY = pl.col("latency")
# How each field of Latencies is computed.
_LATENCIES = {
    "decisions": pl.len(),
    "mean": _LATENCY.mean(),
    "p50": _LATENCY.quantile(0.5, "linear"),
    "p90": _LATENCY.quantile(0.9, "linear"),
    "p99": _LATENCY.quantile(0.99, "linear"),
    "error_rate": pl.col("failed").mean(),
}
_NO_REQUESTS = Latencies(decisions=0, mean=None, p50=None, p90=None, p99=None, error_rate=None)


@dataclass(frozen=True)
class Inspection:
    """What a log holds. `skipped` counts the lines that reached no server, by the reason."""

    decisions: int
    mean_latency: float | None
    skipped: dict[str, int]
    rows: Rows
    notes: list[str]

    @property
    def upstreams(self) -> "pd.DataFrame":
        """A row for each upstream group, the busiest first."""
        return frame(self.rows["upstreams"])

    @property
    def servers(self) -> "pd.DataFrame":
        """A row for each server of each group."""
        return frame(self.rows["servers"])

    @property
    def classes(self) -> "pd.DataFrame":
        """A row for each class of request, the busiest first."""
        return frame(self.rows["classes"])

    def summary(self) -> Json:
        """Return what `--json` prints."""
        return {
            "decisions": self.decisions,
            "mean_latency": self.mean_latency,
            "skipped": self.skipped,
            **self.rows,
            "notes": self.notes,
        }


def inspect_log(log: AccessLog) -> Inspection:
    """Describe each upstream group, server and class of request in a log."""
    rows = Rows(upstreams=[], servers=[], classes=_class_rows(log))
    notes = log_notes(log)
    span = log.attempts.select(pl.col("end").max() - pl.col("start").min()).item()
    for name, group in split_upstreams(log).items():
        source = propensity_source(group)
        latencies = cast(Latencies, group.decisions.select(**_LATENCIES).row(0, named=True))
        rows["upstreams"].append(
            {
                "upstream": name,
                "method": group.upstream.method,
                "probabilities": source.name,
                "share": len(group.decisions) / len(log.decisions),
                **latencies,
                **_load(group.attempts, span),
            }
        )
        rows["servers"] += _server_rows(group, span)
        notes += [f"{name}: {note}" for note in [source.explanation, *_limits(group)]]
    return Inspection(
        decisions=len(log.decisions),
        mean_latency=log.decisions.select(_LATENCY.mean()).item(),
        skipped=dict(sorted(log.skipped.items())),
        rows=rows,
        notes=notes,
    )


def log_notes(log: AccessLog) -> list[str]:
    """Return what is amiss with a log or its config, which bears on any answer from it."""
    notes = []
    if log.whole_seconds:
        notes.append(
            "Times are whole seconds, so open connections are approximate and intervals are "
            f"wider. {log.finer_times}"
        )
    if misfits := log.skipped.get("misfit"):
        notes.append(
            f"{misfits:,} lines look like requests and fit no format, so they are left out."
        )
    if missing := log.config.missing_includes:
        notes.append(f"No file matches the include {', '.join(missing)}. Give `nginx -T` output.")
    return notes


def _class_rows(log: AccessLog) -> list[ClassRow]:
    classes = log.decisions.group_by("class").agg(**_LATENCIES)
    busiest_first = classes.sort("decisions", "class", descending=[True, False])
    return cast(list[ClassRow], busiest_first.to_dicts())


def _server_rows(group: UpstreamLog, span: int) -> list[ServerRow]:
    figures = group.decisions.group_by("server").agg(**_LATENCIES)
    latencies_of = figures.rows_by_key("server", named=True, unique=True)
    all_attempts = group.attempts.select("server", "start", "end", "status")
    attempts_of = all_attempts.partition_by("server", as_dict=True)
    rows: list[ServerRow] = []
    for server, address in enumerate(group.servers):
        latencies = cast(Latencies, latencies_of.get(server, _NO_REQUESTS))
        attempts = attempts_of.get((server,), all_attempts.clear())
        rows.append(
            {
                "upstream": group.upstream.name,
                "server": address,
                "share": latencies["decisions"] / len(group.decisions),
                **latencies,
                "attempts": len(attempts),
                "failed_attempts": int((attempts["status"] >= SERVER_ERROR).sum()),
                **_load(attempts, span),
            }
        )
    return rows


def _load(attempts: pl.DataFrame, span: int) -> Load:
    """`span` is the whole log's length in milliseconds."""
    if attempts.is_empty():
        return Load(mean_open=0.0, peak_open=0)
    starts = np.sort(attempts["start"].to_numpy(), stable=True)
    ends = np.sort(attempts["end"].to_numpy(), stable=True)
    open_after_start = np.arange(1, len(starts) + 1) - ends.searchsorted(starts, "right")
    return Load(
        mean_open=float((ends - starts).sum() / max(span, 1)),
        # An attempt that took no measurable time was open all the same.
        peak_open=int(open_after_start.max(initial=1)),
    )


def _limits(group: UpstreamLog) -> list[str]:
    """Say which questions the log of a group can answer."""
    tried = set(group.attempts["server"].unique())
    unseen = [address for server, address in enumerate(group.servers) if server not in tried]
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
