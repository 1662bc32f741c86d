"""The estimators of a balancing policy's latency.

To add one, write a file here that defines an `Estimator`, and give it a line in `ESTIMATORS`.
`--estimator` then takes its name. A bandit estimator needs no line: all of them are taken over.
"""

from harvest.balancing.estimate.estimators import replay, reweighting, sequence_dr, sequence_is
from harvest.balancing.estimate.estimators.base import Estimator
from harvest.bandits.estimators import ESTIMATORS as BANDIT_ESTIMATORS

ESTIMATORS: dict[str, Estimator] = {
    replay.NAME: replay.ESTIMATOR,
    sequence_is.NAME: sequence_is.ESTIMATOR,
    sequence_dr.NAME: sequence_dr.ESTIMATOR,
    **{name: reweighting.estimator(name) for name in BANDIT_ESTIMATORS},
}
