"""An upstream's log, made ready for the estimators that reweigh logged decisions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from harvest.balancing.estimate.candidates import Candidate
from harvest.balancing.estimate.decisions import SERVER_ERROR, as_decisions, find_propensities
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.balancing.policy.interpreter import along_log
from harvest.balancing.sim import engine
from harvest.bandits.off_policy import OffPolicy
from harvest.core.arrays import Floats


@dataclass(frozen=True)
class BanditLog:
    """The decisions after `warmup` seconds, on which `comparisons` policies will be estimated.

    Nothing is computed until an estimator asks for it.
    """

    log: UpstreamLog
    warmup: float
    comparisons: int
    quantiles: Sequence[float]

    @cached_property
    def counted(self) -> np.ndarray:
        """Which of the log's decisions come after the warm-up."""
        return self.log.after(self.warmup)

    @cached_property
    def off_policy(self) -> OffPolicy:
        """The counted decisions, with the chance that the logging policy had of each."""
        counted = self.counted
        decisions = as_decisions(self.log)
        found = find_propensities(self.log, decisions)
        chosen = None if found.chosen is None else found.chosen[counted]
        return OffPolicy(
            decisions.rows(counted),
            replace(found, chosen=chosen, possible=found.possible[counted]),
            self.comparisons,
            self.quantiles,
            failed=self.log.decisions["failed"].to_numpy()[counted].astype(float),
        )

    def chances(self, candidate: Candidate) -> Floats:
        """Return a policy's chance of each server (a column) at each counted decision (a row)."""
        available = candidate.proxy.servers[:, engine.ROLE] == engine.PRIMARY
        chances = along_log(
            candidate.program, self.log.connections, available=available, history=self._history
        )
        return np.asarray(chances[self.counted])

    @cached_property
    def _history(self) -> tuple[np.ndarray, np.ndarray]:
        """When each request was sent, and how the attempts that a policy would hear of ended."""
        log = self.log
        ended = log.attempts.filter(pl.col("status").is_not_null()).sort("replica", "end")
        endings = [
            log.clock(ended, "end") / 1000,
            ended["server"],
            (ended["end"] - ended["start"]) / 1000,
            ended["status"] >= SERVER_ERROR,
        ]
        return log.clock(log.decisions, "sent") / 1000, np.column_stack(endings)
