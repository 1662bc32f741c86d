"""The default estimator, which replays the log's requests on models of the servers.

It is the only one that sees how a policy changes the queues.
"""

from harvest.balancing.estimate.estimators.base import Estimator, Question
from harvest.balancing.estimate.verdicts import REPLAY
from harvest.core.estimates import Estimate

NAME = REPLAY


def estimate(question: Question) -> Estimate:
    """Return the replay's answer. All policies were replayed together, to share the reruns."""
    assert question.replayed is not None
    return question.replayed


ESTIMATOR = Estimator(estimate, needs_replay=True)
