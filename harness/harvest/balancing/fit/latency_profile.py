"""A latency profile sums up how latency goes with load in a log, to compare simulations with.

Its statistics come in three groups, each with one for every bin of load:

1. the mean of log latency, by the load found on arrival;
2. the same, by the load left behind, since later arrivals slow a request under sharing and do not
   in a queue;
3. the spread of log latency, by the load found on arrival.

Each is taken about the log's own curve, so that it does not matter where in a bin the loads fall.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from harvest.balancing.fit.clock import TICK
from harvest.balancing.fit.simulations import ServerLog
from harvest.balancing.sim.inversion import loads_seen
from harvest.core.arrays import Floats
from harvest.core.compiled import compiled

# Loads are binned at these quantiles, since the rare high ones tell models apart.
QUANTILES = (0.2, 0.4, 0.6, 0.75, 0.87, 0.94, 0.975, 0.99, 0.997)
# The mean of fewer requests is too far from normal for a chi-squared.
LEAST_IN_BIN = 12
# Requests that are open together are alike, so noise is measured on blocks of them. A block has
# SHORTEST_BLOCK requests, and BLOCK_PER_LOAD more for each that is open on average.
SHORTEST_BLOCK = 8
BLOCK_PER_LOAD = 4
# A bin of fewer requests is a few episodes, whose own spread cannot be trusted to be large enough.
RARE_BIN = 200
# Every simulation reuses the log's work. That adds about this share to the log's own variance.
REUSE_NOISE = 0.1
# No model is exact. It may miss by this much log latency, plus this share of load's effect.
SLACK = 0.008
SLACK_OF_EFFECT = 0.04
# Added to a bin's counts before they are compared, so that an empty bin is no infinite miss.
PSEUDOCOUNT = 3
# Tables by load reach SPARE_LOADS + LOADS_PER_PEAK times the log's peak. A simulation is cut short
# as a collapse well before that.
SPARE_LOADS = 4000
LOADS_PER_PEAK = 100


class _Curve(NamedTuple):
    """The log's mean `levels` of log latency in bins of load, and tables for any load."""

    levels: Floats
    bin_at: np.ndarray
    level_at: Floats


class LatencyProfile:
    """The profile of one server's log. It has `size` statistics."""

    def __init__(self, log: ServerLog) -> None:
        # A tick is added because a fast request is logged as taking no time.
        log_latency = np.log(log.latency + TICK)
        class_size = np.maximum(np.bincount(log.kind), 1)
        self._class_level = np.bincount(log.kind, log_latency) / class_size
        level = log_latency - self._class_level[log.kind]

        on_arrival, on_leaving = loads_seen(log.start, log.end)
        loads = np.arange(SPARE_LOADS + LOADS_PER_PEAK * int(on_leaving.max()))
        by_arrival = _curve(on_arrival, level, loads)
        by_leaving = _curve(on_leaving, level, loads)
        self._arrival_bins = len(by_arrival.levels)
        self._bin_at = np.array([by_arrival.bin_at, by_leaving.bin_at])
        self._level_at = np.array([by_arrival.level_at, by_leaving.level_at])

        bins, values = self._terms(log)
        self.size = int(bins.max()) + 1
        self._counts = np.bincount(bins.ravel())
        self._means = np.bincount(bins.ravel(), values.ravel()) / self._counts
        block = int(SHORTEST_BLOCK + BLOCK_PER_LOAD * on_arrival.mean())
        self._covariance = self._measure_covariance(bins, values, block)

        curves = (by_arrival, by_leaving, by_arrival)
        effect = np.concatenate([curve.levels - curve.levels.min() for curve in curves])
        self._slack = SLACK + SLACK_OF_EFFECT * effect

    def distance(self, simulated: Sequence[ServerLog]) -> float:
        """A chi-squared with about `size` degrees of freedom, if the simulations' model is true."""
        counts = np.zeros(self.size)
        sums = np.zeros(self.size)
        for log in simulated:
            bins, values = self._terms(log)
            counts += np.bincount(bins.ravel(), minlength=self.size)
            sums += np.bincount(bins.ravel(), values.ravel(), self.size)
        gap = np.where(counts > 0, sums / np.maximum(counts, 1) - self._means, 0)

        # The simulations have noise too, and more of it in bins that they seldom reach.
        relative_noise = self._counts / np.maximum(counts, 1) + REUSE_NOISE
        own_variance = self._covariance.diagonal() * relative_noise + self._slack**2
        covariance = self._covariance + np.diag(own_variance)

        # How often each load occurs is chaotic, so only a gross difference counts.
        frequency = (counts / len(simulated) + PSEUDOCOUNT) / (self._counts + PSEUDOCOUNT)
        frequency_gap = np.log(frequency)[: self._arrival_bins]
        return float(gap @ np.linalg.solve(covariance, gap) + (frequency_gap**2).sum())

    def _terms(self, log: ServerLog) -> tuple[np.ndarray, Floats]:
        return _terms(log.start, log.end, log.kind, self._class_level, self._bin_at, self._level_at)

    def _measure_covariance(self, bins: np.ndarray, values: Floats, block: int) -> Floats:
        """The statistics' covariance. Blocks are too few for correlations, but give variances."""
        requests = bins.shape[1]
        influence = np.zeros((requests, self.size))
        shares = (values - self._means[bins]) / self._counts[bins]
        np.put_along_axis(influence, bins.T, shares.T, axis=1)
        if_independent = influence.T @ influence

        blocks = np.add.reduceat(influence, np.arange(0, requests, block))
        in_blocks = (blocks.T @ blocks).diagonal()
        if_rare = np.where(self._counts < RARE_BIN, values[0].var() / self._counts, 0)
        variance = np.maximum.reduce([if_independent.diagonal(), in_blocks, if_rare])
        scale = np.sqrt(variance / (if_independent.diagonal() + 1e-12))
        return np.asarray(if_independent * np.outer(scale, scale))


@compiled
def _terms(
    start: Floats,
    end: Floats,
    kind: np.ndarray,
    class_level: Floats,
    bin_at: np.ndarray,
    level_at: Floats,
) -> tuple[np.ndarray, Floats]:
    """For each group (a row) and request (a column): the statistic that it adds to, and what."""
    on_arrival, on_leaving = loads_seen(start, end)
    bins = np.empty((3, len(start)), np.int64)
    values = np.empty((3, len(start)))
    highest_load = bin_at.shape[1] - 1
    arrival_bins = bin_at[0, highest_load] + 1
    leaving_bins = bin_at[1, highest_load] + 1
    for request in range(len(start)):
        level = np.log(end[request] - start[request] + TICK) - class_level[kind[request]]
        found = min(on_arrival[request], highest_load)
        left = min(on_leaving[request], highest_load)

        bins[0, request] = bin_at[0, found]
        values[0, request] = level - level_at[0, found]
        bins[1, request] = arrival_bins + bin_at[1, left]
        values[1, request] = level - level_at[1, left]
        bins[2, request] = arrival_bins + leaving_bins + bin_at[0, found]
        values[2, request] = abs(values[0, request])
    return bins, values


def _curve(load: np.ndarray, level: Floats, loads: np.ndarray) -> _Curve:
    edges = _bin_edges(load)
    bins = edges.searchsorted(load, "right")
    counts = np.bincount(bins)
    centres = np.bincount(bins, load) / counts
    levels = np.bincount(bins, level) / counts

    # Past the last bin, latency is taken to grow in step with load, or less if it hardly grew.
    beyond = np.log(np.maximum(loads + 1, centres[-1] + 1) / (centres[-1] + 1))
    level_at = np.interp(loads, centres, levels) + beyond * min(np.ptp(levels), 1)
    return _Curve(levels, edges.searchsorted(loads, "right"), level_at)


def _bin_edges(load: np.ndarray) -> np.ndarray:
    """The lowest load of each bin but the first. Bins that are too small are joined, from above."""
    ordered = np.sort(load)
    edges = []
    remaining = len(load)
    for edge in np.unique(np.quantile(load, QUANTILES, method="higher") + 1)[::-1]:
        below = int(ordered.searchsorted(edge))
        if min(below, remaining - below) >= LEAST_IN_BIN:
            edges.append(edge)
            remaining = below
    return np.array(edges[::-1], dtype=np.int64)
