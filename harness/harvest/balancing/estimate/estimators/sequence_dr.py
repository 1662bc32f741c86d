"""The replay's figure, corrected by its weighted error on the logged sequences.

It follows "Doubly Robust Off-policy Value Evaluation for Reinforcement Learning".
"""

import numpy as np

from harvest.balancing.estimate.estimators.base import Estimator, Question
from harvest.balancing.estimate.estimators.sequence_weights import sequence_weights, single_weights
from harvest.balancing.estimate.replayed import Replayer
from harvest.core.arrays import Floats
from harvest.core.estimates import Estimate

NAME = "sequence_dr"
# A correction, or its error, of over this share of the replay's figure is not trusted.
MOST_CORRECTION = 0.25


def estimate(question: Question) -> Estimate:
    """Add to the replay what it misses on the decisions that the policy would also have made."""
    single = single_weights(question, NAME)
    if isinstance(single, Estimate):
        return single
    replayed = question.replayed
    assert replayed is not None
    if replayed.mean is None or question.replayer is None:
        return Estimate(replayed.policy, NAME, replayed.verdict, replayed.reason)
    assert replayed.low is not None and replayed.high is not None

    errors = _replay_errors(question.replayer)[question.bandit_log.counted]
    was_replayed = ~np.isnan(errors)
    sequences = sequence_weights(single[was_replayed])
    result = sequences.estimate(replayed.policy, NAME, errors[was_replayed], base=replayed.mean)
    assert result.mean is not None and result.high is not None

    correction = abs(result.mean - replayed.mean)
    noise = result.high - result.mean
    result.low = result.mean - float(np.hypot(noise, replayed.mean - replayed.low))
    result.high = result.mean + float(np.hypot(noise, replayed.high - replayed.mean))
    result.error_rate = replayed.error_rate
    result.verdict = replayed.verdict
    result.reason = replayed.reason
    if result.verdict == "supported" and max(correction, noise) > MOST_CORRECTION * replayed.mean:
        result.verdict = "extrapolated"
        result.reason = "The correction to the replay is too large or too noisy to trust."
    return result


def _replay_errors(replayer: Replayer) -> Floats:
    """Return each decision's logged latency less its replayed one, or NaN if it has none."""
    timeline = replayer.upstream_model.timeline
    served = timeline.decision >= 0
    errors = np.full(replayer.decisions, np.nan)
    errors[timeline.decision[served]] = (timeline.latency - replayer.expected_latency)[served]
    return errors


ESTIMATOR = Estimator(estimate, needs_replay=True, needs_propensities=True)
