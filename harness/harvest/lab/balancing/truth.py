"""Reads back what a deployment did, and sets estimates beside it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from harvest.balancing.log.access_log import read_access_log
from harvest.balancing.log.upstreams import UpstreamLog, one_upstream
from harvest.core.estimates import Estimate, Evaluation, Verdict
from harvest.core.intervals import Interval, mean_interval, quantile_interval
from harvest.lab.records import finite

# A timer-driven backend answers 503 when its queue has run away.
OVERLOADED_STATUS = 503
OVERLOADED_SHARE = 0.005


def read_deployment(folder: Path, log: str = "access.log.gz") -> UpstreamLog:
    """Read a deployment's log as a user's would be read. Servers are named by position."""
    return one_upstream(read_access_log(folder / log, folder / "nginx.conf"), replicas=True)


def requests_of(folder: Path, warmup: float = 0) -> pl.DataFrame:
    """Return a deployment's requests in order of arrival, with each one's `second` in the run."""
    log = read_deployment(folder)
    requests = pl.concat([log.decisions, log.refused], how="diagonal_relaxed").sort("arrival")
    requests = requests.with_columns(second=(pl.col("arrival") - pl.col("arrival").min()) / 1000)
    return requests.filter(pl.col("second") >= warmup)


@dataclass(frozen=True)
class Online:
    """What a policy did on real servers. Latencies are seconds."""

    mean: Interval
    p99: Interval
    error_rate: float
    overloaded: bool

    @classmethod
    def read(cls, folder: Path, warmup: float = 0) -> Self:
        """Measure it from a deployment's log, leaving out the first `warmup` seconds."""
        return cls.of(requests_of(folder, warmup))

    @classmethod
    def of(cls, requests: pl.DataFrame) -> Self:
        """Measure it from what `requests_of` returned."""
        latency = requests["latency"].to_numpy()
        turned_away = requests["status"].to_numpy() == OVERLOADED_STATUS
        return cls(
            mean=mean_interval(latency),
            p99=quantile_interval(latency, 0.99),
            error_rate=float(requests["failed"].to_numpy().mean()),
            overloaded=bool(turned_away.mean() > OVERLOADED_SHARE),
        )

    @property
    def mean_text(self) -> str:
        """The mean, for a table."""
        return "overloaded" if self.overloaded else f"{self.mean.value:.3f}"


@dataclass(frozen=True)
class Comparison:
    """An estimate of a policy, beside what the policy did. An unknown figure is None."""

    policy: str
    estimator: str
    mean: float | None
    low: float | None
    high: float | None
    p99: float | None
    error_rate: float | None
    verdict: Verdict
    reason: str
    online: Online

    @property
    def error(self) -> float | None:
        """The size of the mean's error, as a fraction of the truth."""
        if self.mean is None:
            return None
        return abs(self.mean / self.online.mean.value - 1)

    @property
    def covers_truth(self) -> bool:
        """Whether the interval holds the measured mean. It may have no upper end."""
        truth = self.online.mean.value
        if self.low is None or truth < self.low:
            return False
        return self.high is None or truth <= self.high

    @property
    def mean_text(self) -> str:
        """The estimated mean, for a table."""
        if self.mean is not None:
            return f"{self.mean:.3f}"
        return "overloaded" if self.verdict == "overloaded" else "–"


def compare(evaluation: Evaluation, policy: str, online: Online) -> dict[str, Comparison]:
    """Set each estimator's answer for one policy beside the truth."""
    return {
        estimate.estimator: _comparison(estimate, online)
        for estimate in evaluation.estimates
        if estimate.policy == policy
    }


def _comparison(estimate: Estimate, online: Online) -> Comparison:
    return Comparison(
        policy=estimate.policy,
        estimator=estimate.estimator,
        mean=finite(estimate.mean),
        low=finite(estimate.low),
        high=finite(estimate.high),
        p99=finite(estimate.p99),
        error_rate=finite(estimate.error_rate),
        verdict=estimate.verdict,
        reason=estimate.reason,
        online=online,
    )
