"""Corrects the work that is inferred from a log whose clock has whole seconds.

Such a clock moves requests against each other, so a model sees waits where there were none and
misses real ones. A simulation has the same bias, and its true work is known. So the bias is
measured there, for each quantile of work in each class, and taken off the log's work.
"""

from typing import NamedTuple

import numpy as np

from harvest.core.arrays import Floats

# This many requests give a quantile's mean to about a tenth of their spread.
REQUESTS_PER_QUANTILE = 80
# The bias changes smoothly with the work, so finer steps would add only noise.
MOST_QUANTILES = 12


class Quantiles(NamedTuple):
    """Each request's `group`, by its class and its quantile of work, and each group's mean work."""

    group: np.ndarray
    means: Floats


class BlurCorrection:
    """What to add to the logged work under one model. `class_size` counts the logged requests."""

    def __init__(self, class_size: np.ndarray) -> None:
        self._parts = np.clip(class_size // REQUESTS_PER_QUANTILE, 1, MOST_QUANTILES)
        self.by_group = np.zeros(len(class_size) * MOST_QUANTILES)

    def quantiles(self, work: Floats, kind: np.ndarray) -> Quantiles:
        counts = np.bincount(kind)
        by_class_and_work = (work + kind * (np.ptp(work) + 1)).argsort()
        rank = np.empty(len(work), np.int64)
        rank[by_class_and_work] = np.arange(len(work))
        rank_in_class = rank - (np.cumsum(counts) - counts)[kind]
        group = kind * MOST_QUANTILES + rank_in_class * self._parts[kind] // counts[kind]

        sizes = np.bincount(group, minlength=len(self.by_group))
        totals = np.bincount(group, work, len(self.by_group))
        return Quantiles(group, totals / np.where(sizes, sizes, np.nan))

    def improve(self, logged: Quantiles, simulated: Quantiles) -> None:
        """Move toward the work whose simulation would seem to have the work of the log."""
        self.by_group += np.nan_to_num(logged.means - simulated.means)
