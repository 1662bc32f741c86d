"""A long log is fitted and replayed in stretches, taken evenly from all over it."""

from typing import NamedTuple

import numpy as np
import polars as pl

from harvest.balancing.fit.clock import MS_PER_SECOND
from harvest.balancing.log.upstreams import UpstreamLog

# This many requests are fitted in seconds, and leave little error from sampling.
MOST_REQUESTS = 60_000
# In a day's log, that is one for each hour.
MOST_STRETCHES = 24
# A stretch starts with empty servers. That matters little if it lasts as long as this many slow
# requests, which are those at this quantile of latency.
LATENCIES_PER_STRETCH = 100
SLOW_QUANTILE = 0.9
# Slow requests may call for one stretch of over MOST_REQUESTS. Memory bounds it at this many.
LONGEST_STRETCH = 600_000


class Stretches(NamedTuple):
    """The `places` of the chosen requests in order of arrival, and the `stretch` of each."""

    places: np.ndarray
    stretch: np.ndarray


def choose_stretches(log: UpstreamLog, requests: int) -> Stretches:
    """Cut the log's `requests` into equal parts, and take the middle of each."""
    shortest = _shortest_stretch(log, requests)
    count = int(np.clip(MOST_REQUESTS // max(shortest, 1), 1, MOST_STRETCHES))
    part = requests // count
    length = min(max(shortest, MOST_REQUESTS // count), LONGEST_STRETCH, part)

    stretch = np.repeat(np.arange(count), length)
    first_place = stretch * part + (part - length) // 2
    return Stretches(first_place + np.tile(np.arange(length), count), stretch)


def _shortest_stretch(log: UpstreamLog, requests: int) -> int:
    replicas = pl.col("replica").max() + 1
    milliseconds = pl.col("arrival").max() - pl.col("arrival").min() + 1
    requests_per_ms = requests / replicas / milliseconds
    seconds = LATENCIES_PER_STRETCH * pl.col("latency").quantile(SLOW_QUANTILE)
    return int(log.decisions.select(seconds * MS_PER_SECOND * requests_per_ms).item())
