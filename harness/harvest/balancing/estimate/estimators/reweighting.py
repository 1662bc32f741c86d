"""The bandit estimators, such as IPS, which weigh each logged decision by itself.

They take every request to meet the queues that it met in the log. On a balancer that is true only
of the policy that wrote the log, so no other gets a supported verdict.
"""

from functools import partial

from harvest.balancing.estimate.estimators.base import Estimator, Question
from harvest.balancing.estimate.verdicts import LEAST_DECISIONS
from harvest.core.estimates import Estimate

IGNORES_QUEUES = "It assumes that queues would stay as logged. The replay estimator does not."


def estimator(name: str) -> Estimator:
    """Return the bandit estimator of this name, for use on a balancer's log."""
    return Estimator(partial(_estimate, name), needs_propensities=True)


def trust_the_logging_policy(result: Estimate, question: Question) -> Estimate:
    """Call an estimate supported if it is of the very draw that wrote a long enough log."""
    bandit_log = question.bandit_log
    wrote_the_log = question.candidate.spec == bandit_log.log.upstream.method == "random"
    if wrote_the_log and len(bandit_log.off_policy.decisions) >= LEAST_DECISIONS:
        result.verdict = "supported"
        result.reason = "This is the policy that wrote the log."
    return result


def _estimate(name: str, question: Question) -> Estimate:
    off_policy = question.bandit_log.off_policy
    chances = question.bandit_log.chances(question.candidate)
    result = off_policy.estimate(question.candidate.spec, chances, name)
    if result.mean is None or off_policy.propensities.chosen is None:
        return result
    if result.verdict == "supported":
        result.verdict = "extrapolated"
        result.reason = IGNORES_QUEUES
    return trust_the_logging_policy(result, question)
