"""Importance weights of whole sequences of decisions, which both sequence estimators use.

A request's latency depends on the choices before it, which built its queue. So section 5 of
"Harvesting Randomness to Optimize Distributed Systems" proposes to weigh a decision by how likely
the target policy is to have made all of the last few.
"""

from dataclasses import dataclass, replace

import numpy as np

from harvest.balancing.estimate.estimators.base import Question
from harvest.bandits.estimators import WeightedLog
from harvest.core.arrays import Floats
from harvest.core.estimates import Estimate
from harvest.core.intervals import half_width

LONGER_HORIZONS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
LEAST_EFFECTIVE_DECISIONS = 200


@dataclass(frozen=True)
class SequenceWeights:
    """Each decision's weight, which covers the last `horizon` decisions. Their mean is 1."""

    weights: Floats
    horizon: int

    def estimate(self, policy: str, estimator: str, values: Floats, base: float = 0) -> Estimate:
        """Return `base` plus the weighted mean of the values, as an extrapolated estimate."""
        shift = float((self.weights * values).mean())
        half = half_width(self.weights * (values - shift))
        mean = base + shift
        reason = (
            f"The log can follow this policy for {self.horizon} decision(s), "
            "and queues remember more."
        )
        return Estimate(
            policy,
            estimator,
            "extrapolated",
            reason,
            mean=mean,
            low=mean - half,
            high=mean + half,
            effective_sample_size=_effective_size(self.weights),
        )


def single_weights(question: Question, estimator: str) -> Floats | Estimate:
    """Return each decision's own weight or, where the log gives none, an estimate that says why."""
    off_policy = question.bandit_log.off_policy
    chances = question.bandit_log.chances(question.candidate)
    check = off_policy.estimate(question.candidate.spec, chances, "snips")
    propensity = off_policy.propensities.chosen
    if check.mean is None or propensity is None:
        return replace(check, estimator=estimator)
    return WeightedLog(off_policy.decisions.action, propensity, chances).weight


def sequence_weights(single: Floats) -> SequenceWeights:
    """Multiply the decisions' own weights, over the longest horizon that leaves enough data.

    Choices before the horizon stay as they were logged, which biases an estimate toward the log.
    """
    # Running totals, from which the product over any stretch is one subtraction.
    matches = single > 0
    log_weights = np.append(0, np.cumsum(np.log(np.where(matches, single, 1))))
    mismatches = np.append(0, np.cumsum(~matches))

    weights = single
    longest = 1
    for horizon in LONGER_HORIZONS:
        first = np.maximum(np.arange(1, len(log_weights)) - horizon, 0)
        all_match = mismatches[1:] == mismatches[first]
        if not all_match.any():
            break
        exponent = np.where(all_match, log_weights[1:] - log_weights[first], -np.inf)
        longer = np.exp(exponent - exponent.max())
        if _effective_size(longer) < LEAST_EFFECTIVE_DECISIONS:
            break
        weights = longer
        longest = horizon
    return SequenceWeights(weights / weights.mean(), longest)


def _effective_size(weights: Floats) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))
