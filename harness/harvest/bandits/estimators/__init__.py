"""These are the estimators of what a target policy would have cost, from another policy's log.

All assume that a decision does not change the contexts of later ones.

To add one, subclass `Estimator` in a file here and give it a line in `ESTIMATORS`. It then has
intervals, quantiles and a verdict, `--estimator` takes its name, and the tests of the properties
that all estimators share apply to it.
"""

from collections.abc import Collection

from harvest.bandits.estimators.base import Estimator
from harvest.bandits.estimators.direct import DirectMethod
from harvest.bandits.estimators.doubly_robust import DoublyRobust
from harvest.bandits.estimators.ips import InversePropensity
from harvest.bandits.estimators.snips import SelfNormalised
from harvest.bandits.estimators.weighted_log import WeightedLog
from harvest.core.errors import InputError

__all__ = ["DEFAULT_ESTIMATOR", "ESTIMATORS", "Estimator", "WeightedLog", "check_estimators"]

ESTIMATORS: dict[str, Estimator] = {
    "ips": InversePropensity(),
    "snips": SelfNormalised(),
    "dm": DirectMethod(checked_by=DoublyRobust()),
    "dr": DoublyRobust(),
}
DEFAULT_ESTIMATOR = "dr"


def check_estimators(names: Collection[str], others: Collection[str] = ()) -> None:
    """Refuse a name that is neither a bandit estimator's nor one of the caller's `others`."""
    known = [*others, *ESTIMATORS]
    unknown = set(names) - set(known)
    if unknown:
        raise InputError(
            f"There is no estimator {min(unknown)!r}. Choose from: {', '.join(known)}."
        )
