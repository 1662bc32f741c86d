"""The `small` suite's results for one cell of Table II, over all seeds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from harvest.core.intervals import Interval


@dataclass(frozen=True)
class Result:
    """Mean speed-ups on held-out patterns: the learned policy's, and simpler policies' by name."""

    paper: float
    speed_up: Interval
    worst_seed: float
    yardsticks: dict[str, float]


@dataclass(frozen=True)
class LiveResult:
    """The speed-up behind Nginx, its gap to the offline figure, and the shares of jobs moved."""

    live: Interval
    live_gap: Interval
    live_jobs: int
    same_jobs_offline: float
    live_moved: float
    offline_moved: float


def over_seeds(values: "pd.Series[float]") -> Interval:
    """Return the mean of a figure from each seed, with Student's 95% interval."""
    mean = float(values.mean())
    seeds = len(values)
    half_width = float(stdtrit(seeds - 1, 0.975) * values.std() / np.sqrt(seeds))
    return Interval(mean, mean - half_width, mean + half_width)
