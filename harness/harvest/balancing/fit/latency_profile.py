"""How latency goes with load in one server's log, and how far a simulated log is from that."""

from collections.abc import Sequence

import numpy as np

from harvest.balancing.sim.inversion import loads_seen
from harvest.core.arrays import Floats
from harvest.core.compiled import compiled

# Loads are binned at these quantiles, since the rare high ones tell models apart.
QUANTILES = (0.2, 0.4, 0.6, 0.75, 0.87, 0.94, 0.975, 0.99, 0.997)
LEAST_IN_BIN = 12
# No model is exact. It may miss by this much log latency, plus this share of load's effect.
SLACK = 0.008
SLACK_OF_EFFECT = 0.04
LOG_FLOOR = 0.001


class LatencyProfile:
    """The mean of log latency by load on arrival and by load on leaving, and its spread.

    Leaving matters: later arrivals slow a request under sharing, and not in a queue.
    """

    def __init__(self, start: Floats, end: Floats, kind: np.ndarray) -> None:
        log_latency = np.log(end - start + LOG_FLOOR)
        self.class_level = np.bincount(kind, log_latency) / np.maximum(np.bincount(kind), 1)
        value = log_latency - self.class_level[kind]
        self.edges, self.curves = [], []
        for load in loads_seen(start, end):
            edges = _edges(load)
            bins = edges.searchsorted(load, "right")
            counts = np.bincount(bins)
            self.edges.append(edges)
            self.curves.append(
                (np.bincount(bins, load) / counts, np.bincount(bins, value) / counts)
            )

        # A simulation is cut short as a collapse well before the last of these.
        loads = np.arange(4000 + 100 * int(load.max()))
        self.bin_at = np.array([edges.searchsorted(loads, "right") for edges in self.edges])
        self.level_at = np.array([_follow(loads, *curve) for curve in self.curves])

        bins, values = self._terms(start, end, kind)
        self.size = int(bins.max()) + 1
        self.counts = np.bincount(bins.ravel())
        self.means = np.bincount(bins.ravel(), values.ravel()) / self.counts
        influence = np.zeros((len(start), self.size))
        np.put_along_axis(
            influence, bins.T, ((values - self.means[bins]) / self.counts[bins]).T, axis=1
        )
        block = int(8 + 4 * loads_seen(start, end)[0].mean())
        sums = np.add.reduceat(influence, np.arange(0, len(start), block))
        alone, together = influence.T @ influence, sums.T @ sums
        # A rare bin is a few episodes, whose own spread cannot be trusted to be large enough.
        floor = np.where(self.counts < 200, values[0].var() / self.counts, 0)
        scale = np.sqrt(
            np.maximum.reduce([alone.diagonal(), together.diagonal(), floor])
            / (alone.diagonal() + 1e-12)
        )
        self.noise = alone * np.outer(scale, scale)
        effects = [curve - curve.min() for _, curve in self.curves]
        self.slack = SLACK + SLACK_OF_EFFECT * np.concatenate([*effects, effects[0]])

    def _terms(self, start: Floats, end: Floats, kind: np.ndarray) -> tuple[np.ndarray, Floats]:
        return _terms(start, end, kind, self.class_level, self.bin_at, self.level_at)

    def distance(self, simulated: Sequence[tuple[Floats, Floats, np.ndarray]]) -> float:
        """A chi-squared with about `size` degrees of freedom, if the simulations' model is true."""
        counts, sums = np.zeros(self.size), np.zeros(self.size)
        for log in simulated:
            bins, values = self._terms(*log)
            counts += np.bincount(bins.ravel(), minlength=self.size)
            sums += np.bincount(bins.ravel(), values.ravel(), self.size)
        gap = np.where(counts > 0, sums / np.maximum(counts, 1) - self.means, 0)
        scarcity = self.counts / np.maximum(counts, 1)
        spread = self.noise + np.diag(self.noise.diagonal() * (scarcity + 0.1) + self.slack**2)
        # How often each load occurs is chaotic, so only a gross difference counts.
        rarity = np.log((counts / len(simulated) + 3) / (self.counts + 3))[: len(self.edges[0]) + 1]
        return float(gap @ np.linalg.solve(spread, gap) + (rarity**2).sum())


@compiled
def _terms(
    start: Floats,
    end: Floats,
    kind: np.ndarray,
    class_level: Floats,
    bin_at: np.ndarray,
    level_at: Floats,
) -> tuple[np.ndarray, Floats]:
    """Each request's bin and its miss of the logged curve: by load on arrival, by load on leaving,
    and for the size of the first miss."""
    on_arrival, on_leaving = loads_seen(start, end)
    bins, values = np.empty((3, len(start)), np.int64), np.empty((3, len(start)))
    last = bin_at.shape[1] - 1
    first_bins, second_bins = bin_at[0, last] + 1, bin_at[1, last] + 1
    for request in range(len(start)):
        value = np.log(end[request] - start[request] + LOG_FLOOR) - class_level[kind[request]]
        came, left = min(on_arrival[request], last), min(on_leaving[request], last)
        bins[0, request], values[0, request] = bin_at[0, came], value - level_at[0, came]
        bins[1, request] = first_bins + bin_at[1, left]
        values[1, request] = value - level_at[1, left]
        bins[2, request] = first_bins + second_bins + bin_at[0, came]
        values[2, request] = abs(values[0, request])
    return bins, values


def _edges(load: np.ndarray) -> np.ndarray:
    ordered = np.sort(load)
    edges, past = [], len(load)
    for edge in np.unique(np.quantile(load, QUANTILES, method="higher") + 1)[::-1]:
        below = ordered.searchsorted(edge)
        if min(below, past - below) >= LEAST_IN_BIN:
            edges.append(edge)
            past = int(below)
    return np.array(edges[::-1], dtype=np.int64)


def _follow(loads: np.ndarray, centres: Floats, means: Floats) -> Floats:
    """The logged curve, carried on past its end as if latency grew with load."""
    beyond = np.log(np.maximum(loads + 1, centres[-1] + 1) / (centres[-1] + 1))
    return np.asarray(np.interp(loads, centres, means) + beyond * min(np.ptp(means), 1))
