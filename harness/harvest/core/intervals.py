"""This module gives 95% intervals for series in which neighbours are alike.

A slow request tends to follow a slow request, so the textbook interval, which takes values to be
independent, is far too narrow. The method of batch means cuts the series into a few long blocks,
whose means are nearly independent, and takes the interval from those. Whatever correlation remains
between neighbouring blocks is measured, and widens the interval further.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from harvest.core.arrays import Floats

BLOCKS = 32
# A 95% interval misses on each side with this chance.
TAIL_CHANCE = 0.025
# As the correlation nears 1, the interval would grow without bound.
MOST_CORRELATION = 0.85
# With fewer, Student's t is too wide to say anything.
LEAST_DEGREES_OF_FREEDOM = 2


@dataclass(frozen=True)
class Interval:
    """An interval is an estimated value, with the ends of its 95% range."""

    value: float
    low: float
    high: float


def block_means(series: Floats) -> Floats:
    """Cut a series into blocks of nearly equal length, and return the mean of each."""
    blocks = min(BLOCKS, len(series))
    starts = np.arange(blocks) * len(series) // blocks
    lengths = np.diff(starts, append=len(series))
    return np.asarray(np.add.reduceat(series, starts) / lengths)


def half_width(series: Floats, comparisons: int = 1) -> float:
    """Return half the width of the interval for a series' mean.

    With several `comparisons`, all their intervals hold at once (Bonferroni's correction).
    """
    means = block_means(series)
    blocks = len(means)
    if blocks < 2:
        return np.inf
    centred = means - means.mean()
    sum_of_squares = centred @ centred
    if sum_of_squares == 0:
        return 0.0

    correlation = centred[1:] @ centred[:-1] / sum_of_squares
    # A short series understates its correlation by about this much (Kendall, 1954).
    understatement = (1 + 3 * correlation) / blocks
    correlation = np.clip(correlation + understatement, 0, MOST_CORRELATION)
    # Correlated blocks tell as much as this many times fewer independent ones.
    inflation = (1 + correlation) / (1 - correlation)

    freedom = max((blocks - 1) / inflation, min(LEAST_DEGREES_OF_FREEDOM, blocks - 1))
    standard_error = np.sqrt(inflation * sum_of_squares / (blocks - 1) / blocks)
    return float(stdtrit(freedom, 1 - TAIL_CHANCE / comparisons) * standard_error)


def mean_interval(series: Floats, comparisons: int = 1) -> Interval:
    """Return a series' mean with its interval."""
    mean = float(series.mean())
    half = half_width(series, comparisons)
    return Interval(mean, mean - half, mean + half)


def quantile_interval(series: Floats, level: float) -> Interval:
    """Return a quantile of a series with its interval.

    The share of values above the quantile is a mean, and so has an interval. Its ends are mapped
    back to values (Woodruff, 1952).
    """
    value = np.quantile(series, level)
    half = half_width((series > value).astype(float))
    levels = np.clip([level - half, level + half], 0, 1)
    low, high = np.quantile(series, levels).tolist()
    return Interval(float(value), low, high)
