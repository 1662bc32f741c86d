"""Decides whether a policy is better than what runs today. `evaluate` and `train` share it."""

from dataclasses import dataclass

import numpy as np

from harvest.balancing.estimate.replayed import Prediction
from harvest.balancing.estimate.verdicts import TINY
from harvest.core.arrays import Floats
from harvest.core.estimates import NEAR_TIE, tolerable_error_rate
from harvest.core.intervals import Interval

# A failed request costs as much as this many of average latency, so a fast failure never wins.
FAILURE_COST = 50
# The cost, in seconds, of a rerun in which a server is overloaded.
OVERLOAD_COST = 1e9
# The better of two policies must win this share of the reruns.
WINS = 0.8


@dataclass(frozen=True)
class Baseline:
    """What runs today: its replay if there is one, and otherwise the log's own figures.

    A policy's cost is its mean latency, plus a charge for each failed request.
    """

    replayed: Prediction | None
    logged_mean: float
    logged_error_rate: float
    # The directive that keeps clients on one server, unless the user has said that it may go.
    stickiness: str = ""

    def is_beaten_by(self, policy: Prediction) -> bool:
        """Return whether the log gives good reason to change to a policy."""
        if self.stickiness or not self.is_sound(policy):
            return False
        if self.replayed:
            return self.is_better(policy, self.replayed)
        # The replay's errors do not cancel against a log, so the whole interval must be lower.
        estimate = policy.estimate
        assert estimate.simultaneous_high is not None
        highest = self._cost(estimate.simultaneous_high, estimate.error_rate)
        return highest < (1 - NEAR_TIE) * self._cost(self.logged_mean, self.logged_error_rate)

    def is_sound(self, policy: Prediction) -> bool:
        """Return whether a policy's estimate is supported, and not bought with failures."""
        estimate = policy.estimate
        most_errors = tolerable_error_rate(self.logged_error_rate)
        return estimate.verdict == "supported" and (estimate.error_rate or 0) <= most_errors

    def is_better(self, policy: Prediction, rival: Prediction) -> bool:
        """Return whether a policy costs clearly less than a rival in the same reruns."""
        ratios = self.log_ratios(policy, rival)
        # The verdict limits how often a policy may collapse, so here that is just a bad rerun.
        saves_enough = ratios.clip(-1, 1).mean() < -NEAR_TIE
        return bool(saves_enough and (ratios < 0).mean() >= WINS)

    def gain(self, policy: Prediction, rival: Prediction) -> Interval | None:
        """Return the share of a rival's cost that a policy saves, in the median rerun and 95%."""
        if policy.estimate.mean is None or rival.estimate.mean is None:
            return None
        savings = -np.expm1(np.quantile(self.log_ratios(policy, rival), [0.5, 0.975, 0.025]))
        median, low, high = savings.tolist()
        return Interval(median, low, high)

    def log_ratios(self, policy: Prediction, rival: Prediction) -> Floats:
        """Return the logarithm of a policy's cost over a rival's, in each rerun."""
        return np.asarray(self._log_costs(policy) - self._log_costs(rival))

    def cost(self, policy: Prediction) -> float:
        """Return the expected cost of a policy that has an estimate."""
        assert policy.estimate.mean is not None
        return self._cost(policy.estimate.mean, policy.estimate.error_rate)

    def _log_costs(self, policy: Prediction) -> Floats:
        # Which requests fail is luck that no two policies share, so each rerun gets the mean rate.
        error_rate = policy.estimate.error_rate
        costs = [
            self._cost(run.mean, error_rate) if run.overloaded is None else OVERLOAD_COST
            for run in policy.runs
        ]
        return np.asarray(np.log(np.maximum(costs, TINY)))

    def _cost(self, mean: float, error_rate: float | None) -> float:
        return mean + FAILURE_COST * self.logged_mean * (error_rate or 0)
