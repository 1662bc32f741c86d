"""95% intervals for means of series in which neighbours are alike."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from harvest.core.arrays import Floats

BLOCKS = 32
MOST_CORRELATION = 0.85


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


def block_means(series: Floats) -> Floats:
    blocks = min(BLOCKS, len(series))
    starts = np.arange(blocks) * len(series) // blocks
    return np.asarray(np.add.reduceat(series, starts) / np.diff(starts, append=len(series)))


def half_width(series: Floats, comparisons: int = 1) -> float:
    """Batch means, widened by the correlation that remains between neighbouring blocks.

    With several `comparisons`, all their intervals hold at once (Bonferroni).
    """
    means = block_means(series)
    blocks, centred = len(means), means - means.mean()
    if blocks < 2:
        return np.inf
    spread = centred @ centred
    if spread == 0:
        return 0.0
    correlation = centred[1:] @ centred[:-1] / spread
    # A short series understates its correlation by about this much (Kendall, 1954).
    correlation = np.clip(correlation + (1 + 3 * correlation) / blocks, 0, MOST_CORRELATION)
    inflation = (1 + correlation) / (1 - correlation)
    freedom = max((blocks - 1) / inflation, min(2, blocks - 1))
    error = np.sqrt(inflation * spread / (blocks - 1) / blocks)
    return float(stdtrit(freedom, 1 - 0.025 / comparisons) * error)


def mean_interval(series: Floats, comparisons: int = 1) -> Interval:
    mean, half = float(series.mean()), half_width(series, comparisons)
    return Interval(mean, mean - half, mean + half)


def quantile_interval(series: Floats, level: float) -> Interval:
    """The interval of the tail's share, mapped back to values (Woodruff, 1952)."""
    value = np.quantile(series, level)
    half = half_width((series > value).astype(float))
    return Interval(
        float(value), *np.quantile(series, np.clip([level - half, level + half], 0, 1)).tolist()
    )
