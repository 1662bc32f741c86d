"""The paper's proposals for long-term effects (section 5): weigh whole sequences of actions."""

import numpy as np

from harvest.bandits.estimators import WeightedLog
from harvest.core.arrays import Floats
from harvest.core.estimates import Estimate
from harvest.core.intervals import half_width

NAMES = ("sequence_is", "sequence_dr")
HORIZONS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
LEAST_EFFECTIVE_DECISIONS = 200
MOST_CORRECTION = 0.25


def sequence_weights(trial: WeightedLog) -> tuple[Floats, int]:
    """Each decision's weight is the product of π / p over the last H, scaled to a mean of 1.

    H is the longest that leaves enough data. Actions before that stay as they were logged,
    which biases the estimate toward the log.
    """
    matched = trial.weight > 0
    logs = np.append(0, np.cumsum(np.log(np.where(matched, trial.weight, 1))))
    misses = np.append(0, np.cumsum(~matched))
    weights, longest = trial.weight, 1
    for horizon in HORIZONS[1:]:
        first = np.maximum(np.arange(1, len(logs)) - horizon, 0)
        exponent = np.where(misses[1:] == misses[first], logs[1:] - logs[first], -np.inf)
        if exponent.max() == -np.inf:
            break
        longer = np.exp(exponent - exponent.max())
        if longer.sum() ** 2 < LEAST_EFFECTIVE_DECISIONS * (longer @ longer):
            break
        weights, longest = longer, horizon
    return weights / weights.mean(), longest


def sequence_is(policy: str, trial: WeightedLog, latency: Floats, failed: Floats) -> Estimate:
    """Self-normalised importance sampling, after "Eligibility Traces for Off-Policy Policy
    Evaluation"."""
    weights, horizon = sequence_weights(trial)
    result = _corrected(policy, NAMES[0], 0, weights, latency, horizon)
    result.p99 = float(np.quantile(latency, 0.99, weights=weights, method="inverted_cdf"))
    result.error_rate = float((weights * failed).mean())
    return result


def sequence_dr(replayed: Estimate, trial: WeightedLog, residual: Floats) -> Estimate:
    """The replay's figure, plus the weighted error of its models on the logged sequences. After
    "Doubly Robust Off-policy Value Evaluation for Reinforcement Learning"."""
    if replayed.mean is None:
        return Estimate(replayed.policy, NAMES[1], replayed.verdict, replayed.reason)
    assert replayed.low is not None and replayed.high is not None
    weights, horizon = sequence_weights(trial)
    result = _corrected(replayed.policy, NAMES[1], replayed.mean, weights, residual, horizon)
    assert result.mean is not None and result.high is not None
    half = result.high - result.mean
    result.low = result.mean - float(np.hypot(half, replayed.mean - replayed.low))
    result.high = result.mean + float(np.hypot(half, replayed.high - replayed.mean))
    result.verdict, result.reason = replayed.verdict, replayed.reason
    if (
        result.verdict == "supported"
        and max(half, abs(result.mean - replayed.mean)) > MOST_CORRECTION * replayed.mean
    ):
        result.verdict = "extrapolated"
        result.reason = "The correction to the replay is too large or too noisy to trust."
    result.error_rate = replayed.error_rate
    return result


def _corrected(
    policy: str, name: str, base: float, weights: Floats, values: Floats, horizon: int
) -> Estimate:
    shift = float((weights * values).mean())
    mean, half = base + shift, half_width(weights * (values - shift))
    reason = f"The log can follow this policy for {horizon} decision(s), and queues remember more."
    size = float(weights.sum() ** 2 / (weights @ weights))
    return Estimate(
        policy,
        name,
        "extrapolated",
        reason,
        mean,
        mean - half,
        mean + half,
        effective_sample_size=size,
    )
