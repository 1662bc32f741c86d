"""A request's size is what carries its work to the servers that it did not go to.

Work is taken apart as size × scale[server, class] × shape[server, band]. The servers share one
distribution of sizes unless the log says otherwise, because a heavy tail is far better known from
all their requests than from each one's. A band is a range of quantiles of that distribution.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from harvest.core.arrays import Floats

# The bands are narrow in the tail, since that is where servers differ.
BAND_EDGES = np.array([0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.93, 0.97, 0.99])
BANDS = len(BAND_EDGES) + 1
# Evidence that classes suit servers, or that a server's sizes are its own, must be this many
# standard errors, or this Kolmogorov-Smirnov statistic. Chance passes either once in about 1,000.
SIGNIFICANT = 3.3
SIGNIFICANT_GAP = 1.9
# With fewer requests, a server would have none in the last band.
LEAST_FOR_SHAPE = 100
# This share of the mean is added to work before its logarithm, so that work near 0 cannot dominate.
LOG_OFFSET = 0.05
# The effects of servers and of classes are fitted in turn, and settle within this many rounds.
ROUNDS = 10


@dataclass(frozen=True)
class Sizes:
    """The `size` and `band` of each attempt, and the tables that turn them into work."""

    size: Floats
    band: np.ndarray
    scale: Floats
    shape: Floats
    # The standard errors of the logarithm of `scale`: for a whole server, and for each cell.
    server_error: Floats
    cell_error: Floats

    def draw_work_table(self, random: np.random.Generator) -> Floats:
        """Work for each unit of size, within the errors, by server and by class × BANDS + band."""
        noise = self.cell_error * random.normal(size=self.scale.shape)
        noise += (self.server_error * random.normal(size=len(self.scale)))[:, None]
        table = (self.scale * np.exp(noise))[:, :, None] * self.shape[:, None, :]
        return np.asarray(table.reshape(len(table), -1))


class _Cells(NamedTuple):
    """By server and class: the attempts, the mean of their log work, and that mean's precision."""

    counts: Floats
    means: Floats
    precision: Floats


def find_sizes(
    work: Floats, server: np.ndarray, kind: np.ndarray, servers: int, kinds: int
) -> Sizes:
    """Take apart the `work` of attempts, each of which had a `server` and a `kind`."""
    cells = _cells(work, server, kind, servers, kinds)
    of_server = np.zeros(servers)
    of_class = np.zeros(kinds)
    for _ in range(ROUNDS):
        of_class = _weighted_mean(cells.means - of_server[:, None], cells.precision, axis=0)
        of_server = _weighted_mean(cells.means - of_class, cells.precision, axis=1)

    # What is left is how well each class suits each server. It is shrunk by its share of noise.
    affinity = np.where(cells.counts > 0, cells.means - of_server[:, None] - of_class, 0)
    variance = _variance_of_affinity(affinity, cells)
    trust = variance * cells.precision / (1 + variance * cells.precision)
    scale = np.exp(of_server[:, None] + of_class + trust * affinity)

    size = work / scale[server, kind]
    band, shape = _bands_and_shapes(size, server, servers)
    return Sizes(
        size=size / shape[server, band],
        band=band,
        scale=scale,
        shape=shape,
        server_error=np.maximum(cells.precision.sum(axis=1), 1) ** -0.5,
        cell_error=np.sqrt(variance * (1 - trust)),
    )


def _cells(work: Floats, server: np.ndarray, kind: np.ndarray, servers: int, kinds: int) -> _Cells:
    cell = server * kinds + kind

    def totals(values: Floats | None) -> Floats:
        return np.bincount(cell, values, servers * kinds).reshape(servers, kinds).astype(float)

    counts = totals(None)
    mean_work = totals(work) / np.maximum(counts, 1)
    log_work = np.log(work + LOG_OFFSET * mean_work[server, kind] + 1e-9)
    means = totals(log_work) / np.maximum(counts, 1)
    squares = np.bincount(kind, (log_work - means[server, kind]) ** 2, kinds)
    class_variance = squares / np.maximum(counts.sum(axis=0) - servers, 1)
    return _Cells(counts, means, precision=counts / np.maximum(class_variance, 1e-6))


def _weighted_mean(values: Floats, weights: Floats, axis: int) -> Floats:
    return np.asarray((values * weights).sum(axis) / np.maximum(weights.sum(axis), 1e-12))


def _variance_of_affinity(affinity: Floats, cells: _Cells) -> float:
    """Estimate it by the method of moments. It is 0 unless a chi-squared test finds some."""
    servers, kinds = affinity.shape
    filled = (cells.counts > 0).sum()
    freedom = max(filled - servers - kinds + 1, 1)
    surplus = (affinity**2 * cells.precision).sum() - freedom
    if not surplus > SIGNIFICANT * np.sqrt(2 * freedom):
        return 0.0
    return float(surplus / cells.precision.sum() * filled / freedom)


def _bands_and_shapes(size: Floats, server: np.ndarray, servers: int) -> tuple[np.ndarray, Floats]:
    """Each attempt's band among its server's, and each server's band means over everyone's."""
    by_size = size.argsort()
    ordered = size[by_size]
    pooled_means = _band_means(ordered)
    pooled = _Pooled(len(size), float(size.mean()), float(size.std()))
    # A stable sort of 16-bit numbers takes one pass.
    ranks_by_server = server[by_size].astype(np.int16).argsort(kind="stable")
    server_ends = np.bincount(server, minlength=servers).cumsum()

    band = np.zeros(len(size), np.int64)
    shape = np.ones((servers, BANDS))
    for index, ranks in enumerate(np.split(ranks_by_server, server_ends[:-1])):
        band[by_size[ranks]] = _bands(len(ranks))
        if len(ranks) >= LEAST_FOR_SHAPE and _differs(ordered[ranks], ranks, pooled):
            shape[index] = _band_means(ordered[ranks]) / pooled_means
    return band, shape


class _Pooled(NamedTuple):
    """The sizes of all the servers together."""

    attempts: int
    mean: float
    deviation: float


def _differs(own: Floats, ranks: np.ndarray, pooled: _Pooled) -> bool:
    """Whether a server's sizes differ in distribution, or in the mean that a rare tail moves.

    `ranks` are their places among the pooled sizes.
    """
    error = np.sqrt(max(1 / len(own) - 1 / pooled.attempts, 1e-12))
    widest_gap = np.abs(ranks / pooled.attempts - np.arange(len(own)) / len(own)).max()
    if widest_gap > SIGNIFICANT_GAP * error:
        return True
    return bool(abs(own.mean() - pooled.mean) > SIGNIFICANT * pooled.deviation * error)


@lru_cache(maxsize=1024)
def _bands(count: int) -> np.ndarray:
    """The band of each of `count` sizes in order."""
    return BAND_EDGES.searchsorted((np.arange(count) + 0.5) / count).astype(np.int8)


def _band_means(ordered: Floats) -> Floats:
    bands = _bands(len(ordered))
    return np.bincount(bands, ordered, BANDS) / np.maximum(np.bincount(bands, None, BANDS), 1)
