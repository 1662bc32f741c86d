"""This module chooses the waits to try, where the user names none."""

import numpy as np

from harvest.waiting.incidents import Waits

STEPS = 10
# With this many whole units to cover, whole units read better than a finer step.
LEAST_WHOLE_STEPS = 5
# The longest few waits may be accidents, such as a night when nobody looked.
USUAL_QUANTILE = 0.95
# A logged wait is a candidate if it led to this share of the reboots, and to more than one.
COMMON_SHARE = 0.05
ROUNDING = 1e-9
DECIMALS = 6


def usual_wait(log: Waits) -> float:
    """Return about the longest that the log often waited."""
    limits = log.ended[~log.came_back & (log.ended > 0)]
    if len(limits) == 0:
        return log.longest
    return float(np.quantile(limits, USUAL_QUANTILE, method="higher"))


def usual_waits(log: Waits) -> list[float]:
    """Return about ten round waits, and those that the log often used."""
    reach = usual_wait(log)
    step = _round_step(reach, unit=log.parse(1))
    round_waits = step * np.arange(1, int(reach / step + ROUNDING) + 1)

    limits, reboots = np.unique(log.ended[~log.came_back], return_counts=True)
    common_waits = limits[reboots >= max(COMMON_SHARE * reboots.sum(), 2)]
    waits = np.append(round_waits, common_waits).round(DECIMALS)
    return [float(wait) for wait in np.unique(waits)]


def _round_step(reach: float, unit: float) -> float:
    """Return about a tenth of `reach`, with one significant digit in the table's unit."""
    if LEAST_WHOLE_STEPS <= reach / unit < STEPS:
        return unit
    return unit * float(f"{reach / unit / STEPS:.1g}")
