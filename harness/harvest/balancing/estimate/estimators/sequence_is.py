"""Self-normalised importance sampling over sequences of decisions.

It follows "Eligibility Traces for Off-Policy Policy Evaluation".
"""

import numpy as np

from harvest.balancing.estimate.estimators.base import Estimator, Question
from harvest.balancing.estimate.estimators.reweighting import trust_the_logging_policy
from harvest.balancing.estimate.estimators.sequence_weights import sequence_weights, single_weights
from harvest.core.estimates import P99, Estimate

NAME = "sequence_is"


def estimate(question: Question) -> Estimate:
    """Weigh each logged latency by the policy's chance of the choices that led to it."""
    single = single_weights(question, NAME)
    if isinstance(single, Estimate):
        return single
    sequences = sequence_weights(single)
    off_policy = question.bandit_log.off_policy
    latency = off_policy.decisions.cost
    assert off_policy.failed is not None

    result = sequences.estimate(question.candidate.spec, NAME, latency)
    result.p99 = float(np.quantile(latency, P99, weights=sequences.weights, method="inverted_cdf"))
    result.error_rate = float((sequences.weights * off_policy.failed).mean())
    return trust_the_logging_policy(result, question)


ESTIMATOR = Estimator(estimate, needs_propensities=True)
