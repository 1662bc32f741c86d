"""Learns a load index for each site, such that a job ends sooner where the index is lower.

Every pair of runs of one job is a lesson: the two indices should differ by the logarithm of the
ratio of the completion times. The networks see utilisations, and nothing of the job.
"""

import numpy as np
import polars as pl
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from harvest.core.arrays import Floats
from harvest.migration.policy import LoadIndices, Network
from harvest.migration.replay import inputs_before
from harvest.migration.utilisation import Measurements

HIDDEN = 8
# The filters' time constants, as multiples of the median completion time.
SPANS = (1 / 8, 1 / 2, 2)
# How hard each site's weights are drawn to all sites' mean. The mean is drawn to 0 more gently.
DECAYS = (1000, 100, 10, 1)
SHARED_DECAY = 1 / 30
STEPS = 60
MOST_RUNS = 40_000
VALIDATION = 0.25


def learn_indices(measured: Measurements, seed: int = 0) -> LoadIndices:
    """An index is 0 at the lightest load that it was trained on."""
    runs = measured.runs
    if len(runs) > MOST_RUNS:
        runs = runs.sample(MOST_RUNS, seed=seed).sort("pattern", "time")
    usual = measured.use[runs["latest"].to_numpy()].mean(axis=0)
    blank = LoadIndices(
        resources=dict(zip(measured.resources, np.where(usual > 0, usual, 1), strict=True)),
        spans=tuple(np.median(runs["completion"].to_numpy()) * np.array(SPANS)),
        sites={},
    )
    cut = round(len(runs) * (1 - VALIDATION))
    pairs = _Pairs(blank, measured, runs)
    early, late = (_Pairs(blank, measured, part, pairs.scale) for part in (runs[:cut], runs[cut:]))
    drawn = np.random.default_rng(seed).normal(0, 0.1, (HIDDEN + 1) * pairs.width + HIDDEN)
    start = np.tile(drawn, (len(measured.sites), 1))
    # Matrices this small only lose by threads.
    with threadpool_limits(1):
        chosen, least = DECAYS[0], np.inf
        for decay in DECAYS:
            error = late.errors(late.forward(early.fit(start, decay))[0]).var()
            if error >= least:
                break
            chosen, least = decay, error
        weights = pairs.fit(start, chosen)
    lightest = pairs.forward(weights)[0].min()
    networks = [_network(own, pairs.scale, lightest) for own in weights]
    return blank.model_copy(update={"sites": dict(zip(measured.sites, networks, strict=True))})


def _layers(weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Views of one site's weights: into the hidden units, past them, and out of them."""
    rows = weights[:-HIDDEN].reshape(HIDDEN + 1, -1)
    return rows[:-1], rows[-1], weights[-HIDDEN:]


def _network(weights: Floats, scale: tuple[Floats, Floats], lightest: float) -> Network:
    """Takes the standardising of inputs into the weights."""
    (hidden, direct, output), (centre, spread) = _layers(weights), scale
    rows = np.vstack([hidden, direct]) / spread
    rows[:, 0] -= rows @ centre
    rows[-1, 0] -= lightest
    return Network(hidden=rows[:-1].tolist(), output=(*rows[-1], *output))


class _Pairs:
    """The squared error over all pairs of a job's runs is their errors' variance, up to a factor.
    So every pair is learned from, at the cost of one pass over the runs."""

    def __init__(
        self,
        blank: LoadIndices,
        measured: Measurements,
        runs: pl.DataFrame,
        scale: tuple[Floats, Floats] | None = None,
    ) -> None:
        # A job's checkpoints began together, so the networks need run only once for them all.
        keys = ["site", "first", "latest", "time"]
        moments = runs.select(keys).unique().sort(keys).with_row_index()
        self.moment = (
            runs.join(moments, keys, maintain_order="left")["index"].to_numpy().astype(int)
        )
        self.job = np.unique(runs["job"].to_numpy(), return_inverse=True)[1]
        self.target = np.log(runs["completion"].to_numpy())
        seen = inputs_before(blank, measured, moments, np.zeros(len(moments)))
        centre, spread = seen.mean(axis=0), np.maximum(seen.std(axis=0), 0.1)
        centre[0], spread[0] = 0, 1
        self.scale, self.width = scale or (centre, spread), seen.shape[1]
        edges = np.searchsorted(moments["site"].to_numpy(), np.arange(1, len(measured.sites)))
        self.seen = np.split((seen - self.scale[0]) / self.scale[1], edges)

    def fit(self, start: Floats, decay: float) -> Floats:
        options = {"maxiter": STEPS}
        found = minimize(self._loss, start.ravel(), (decay,), "L-BFGS-B", jac=True, options=options)
        return np.reshape(found.x, start.shape)

    def forward(self, weights: Floats) -> tuple[Floats, list[Floats]]:
        indices, units = [], []
        for seen, own in zip(self.seen, weights, strict=True):
            hidden, direct, output = _layers(own)
            units.append(np.tanh(seen @ hidden.T))
            indices.append(seen @ direct + units[-1] @ output)
        return np.concatenate(indices), units

    def errors(self, indices: Floats) -> Floats:
        error = indices[self.moment] - self.target
        return np.asarray(error - (np.bincount(self.job, error) / np.bincount(self.job))[self.job])

    def _loss(self, flat: Floats, decay: float) -> tuple[float, Floats]:
        weights = flat.reshape(len(self.seen), -1)
        indices, units = self.forward(weights)
        error, share = self.errors(indices), len(indices) / len(self.moment)
        pull = np.bincount(self.moment, error, len(indices)) * share
        slope = decay * (weights - (1 - SHARED_DECAY) * weights.mean(axis=0))
        # A site's own speed is free to differ.
        slope[:, HIDDEN * self.width] = 0
        value = (error @ error * share + np.vdot(slope, weights)) / 2
        for seen, own, gradient, active in zip(self.seen, weights, slope, units, strict=True):
            mine, pull = pull[: len(seen)], pull[len(seen) :]
            hidden, direct, output = _layers(gradient)
            direct += mine @ seen
            output += mine @ active
            hidden += ((1 - active**2) * np.outer(mine, _layers(own)[2])).T @ seen
        return float(value), slope.ravel()
