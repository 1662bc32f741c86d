"""Carries a request's work to the servers that it did not go to."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from harvest.core.arrays import Floats

# Sizes are banded at these quantiles, for servers whose work differs in more than scale.
BANDS = np.array([0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.93, 0.97, 0.99])
# Evidence, in standard errors, that classes suit servers or that a server's spread is its own.
SIGNIFICANT = 3.3


@dataclass(frozen=True)
class Sizes:
    """An attempt's work on a server is size × scale[server, class] × shape[server, band]."""

    size: Floats
    band: np.ndarray
    scale: Floats
    shape: Floats
    server_error: Floats
    cell_error: Floats

    def work_table(self, random: np.random.Generator) -> Floats:
        """By server and by class × band, as it might be given the estimate's errors."""
        noise = self.cell_error * random.normal(size=self.scale.shape)
        noise += (self.server_error * random.normal(size=len(self.scale)))[:, None]
        table = (self.scale * np.exp(noise))[:, :, None] * self.shape[:, None, :]
        return np.asarray(table.reshape(len(table), -1))


def find_sizes(
    work: Floats, server: np.ndarray, kind: np.ndarray, servers: int, kinds: int
) -> Sizes:
    """Servers share one distribution of sizes unless the log says otherwise, because a heavy
    tail is far better known from all their requests than from each one's."""
    cell = server * kinds + kind

    def by_cell(values: Floats | None) -> Floats:
        return np.bincount(cell, values, servers * kinds).reshape(servers, kinds).astype(float)

    counts = by_cell(None)
    typical = by_cell(work) / np.maximum(counts, 1)
    log_work = np.log(work + 0.05 * typical[server, kind] + 1e-9)
    means = by_cell(log_work) / np.maximum(counts, 1)
    spread = np.bincount(kind, (log_work - means[server, kind]) ** 2, kinds) / np.maximum(
        counts.sum(0) - servers, 1
    )
    precision = counts / np.maximum(spread, 1e-6)

    of_server, of_class = np.zeros(servers), np.zeros(kinds)
    for _ in range(10):
        of_class = _weighted(means - of_server[:, None], precision, axis=0)
        of_server = _weighted(means - of_class, precision, axis=1)
    affinity = np.where(counts > 0, means - of_server[:, None] - of_class, 0)
    freedom = max((counts > 0).sum() - servers - kinds + 1, 1)
    surplus = (affinity**2 * precision).sum() - freedom
    variance = (
        surplus / precision.sum() * (counts > 0).sum() / freedom
        if surplus > SIGNIFICANT * np.sqrt(2 * freedom)
        else 0
    )
    trust = variance * precision / (1 + variance * precision)
    scale = np.exp(of_server[:, None] + of_class + trust * affinity)

    size = work / scale[server, kind]
    band, shape = np.zeros(len(work), np.int64), np.ones((servers, len(BANDS) + 1))
    by_size = size.argsort()
    ordered, pooled = size[by_size], _band_means(size[by_size])
    # A stable sort of 16-bit numbers takes one pass.
    ranks = server[by_size].astype(np.int16).argsort(kind="stable")
    spread_of_all = float(size.mean()), float(size.std())
    for index, rank in enumerate(np.split(ranks, counts.sum(axis=1).cumsum()[:-1].astype(int))):
        band[by_size[rank]] = _bands(len(rank))
        if len(rank) >= 100 and _differs(ordered[rank], rank, len(size), *spread_of_all):
            shape[index] = _band_means(ordered[rank]) / pooled
    return Sizes(
        size=size / shape[server, band],
        band=band,
        scale=scale,
        shape=shape,
        server_error=np.maximum(precision.sum(axis=1), 1) ** -0.5,
        cell_error=np.sqrt(variance * (1 - trust)),
    )


def _weighted(values: Floats, weights: Floats, axis: int) -> Floats:
    return np.asarray((values * weights).sum(axis) / np.maximum(weights.sum(axis), 1e-12))


@lru_cache(maxsize=1024)
def _bands(count: int) -> np.ndarray:
    return BANDS.searchsorted((np.arange(count) + 0.5) / count).astype(np.int8)


def _band_means(ordered: Floats) -> Floats:
    bands = _bands(len(ordered))
    return np.bincount(bands, ordered, len(BANDS) + 1) / np.maximum(
        np.bincount(bands, None, len(BANDS) + 1), 1
    )


def _differs(own: Floats, rank: np.ndarray, count: int, mean: float, deviation: float) -> bool:
    """In its distribution (Kolmogorov and Smirnov), or in the mean that a rare long tail moves.

    `rank` is each of its sizes' place among the `count` of all servers.
    """
    apart = np.sqrt(max(1 / len(own) - 1 / count, 1e-12))
    gap = np.abs(rank / count - np.arange(len(own)) / len(own)).max()
    return bool(gap > 1.9 * apart or abs(own.mean() - mean) > SIGNIFICANT * deviation * apart)
