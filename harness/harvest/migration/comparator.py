"""This module learns a load index for each site, such that a job ends sooner where it is lower.

The sites' networks are trained together, as a comparator. For every pair of runs of one job, the
two indices should differ by the logarithm of the ratio of the completion times. The networks see
utilisations, and nothing of the job.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from harvest.core.arrays import Floats
from harvest.migration.load_index import inputs_before
from harvest.migration.policy import LoadIndices, Network
from harvest.migration.utilisation import Measurements

HIDDEN_UNITS = 8
# These are the filters' time constants, as multiples of the median completion time.
SPANS = (1 / 8, 1 / 2, 2)
# A decay is how hard each site's weights are drawn to all sites' mean. They are tried in turn.
DECAYS = (1000, 100, 10, 1)
# The mean is drawn to 0 with this share of that force.
SHARED_DECAY = 1 / 30
# The last share of the runs chooses the decay.
VALIDATION = 0.25
OPTIMISER_STEPS = 60
MOST_RUNS = 40_000
SPREAD_OF_FIRST_WEIGHTS = 0.1
# An input that barely varies is not blown up to vary as much as the rest.
LEAST_SPREAD = 0.1


class _Scale(NamedTuple):
    """In training, a network sees each input less its `centre` and over its `spread`."""

    centre: Floats
    spread: Floats


class _Layers(NamedTuple):
    """These are views of one site's weights: into the hidden units, past them, and out of them."""

    hidden: Floats
    direct: Floats
    output: Floats


class _Activations(NamedTuple):
    """These are the `indices` at all moments, and each site's `hidden` units at its own."""

    indices: Floats
    hidden: list[Floats]


def learn_indices(measured: Measurements, seed: int = 0) -> LoadIndices:
    """Learn every site's index. It is 0 at the lightest load that any site was trained on."""
    runs = measured.runs
    if len(runs) > MOST_RUNS:
        runs = runs.sample(MOST_RUNS, seed=seed).sort("pattern", "time")
    blank = _without_networks(measured, runs)
    comparator = _Comparator(blank, measured, runs)
    cut = round(len(runs) * (1 - VALIDATION))
    training = _Comparator(blank, measured, runs[:cut], comparator.scale)
    validation = _Comparator(blank, measured, runs[cut:], comparator.scale)

    weights_per_site = (HIDDEN_UNITS + 1) * comparator.width + HIDDEN_UNITS
    drawn = np.random.default_rng(seed).normal(0, SPREAD_OF_FIRST_WEIGHTS, weights_per_site)
    start = np.tile(drawn, (len(measured.sites), 1))
    # Matrices this small only lose by threads.
    with threadpool_limits(1):
        weights = comparator.fit(start, _choose_decay(training, validation, start))

    lightest = comparator.forward(weights).indices.min()
    networks = {
        site: _as_network(own, comparator.scale, lightest)
        for site, own in zip(measured.sites, weights, strict=True)
    }
    return blank.model_copy(update={"sites": networks})


def _without_networks(measured: Measurements, runs: pl.DataFrame) -> LoadIndices:
    """Settle what the networks' inputs are made from."""
    usual = measured.use[runs["latest"].to_numpy()].mean(axis=0)
    return LoadIndices(
        resources=dict(zip(measured.resources, np.where(usual > 0, usual, 1), strict=True)),
        spans=tuple(np.median(runs["completion"].to_numpy()) * np.array(SPANS)),
        sites={},
    )


def _choose_decay(training: "_Comparator", validation: "_Comparator", start: Floats) -> float:
    """Let the sites differ more, for as long as that predicts later runs better."""
    best = DECAYS[0]
    least_error = np.inf
    for decay in DECAYS:
        weights = training.fit(start, decay)
        error = validation.errors(validation.forward(weights).indices).var()
        if error >= least_error:
            break
        best = decay
        least_error = error
    return best


def _layers(weights: Floats) -> _Layers:
    from_inputs = weights[:-HIDDEN_UNITS].reshape(HIDDEN_UNITS + 1, -1)
    return _Layers(from_inputs[:-1], from_inputs[-1], weights[-HIDDEN_UNITS:])


def _as_network(weights: Floats, scale: _Scale, lightest: float) -> Network:
    """Fold the scale into a site's weights, so that its network takes the inputs as they are."""
    layers = _layers(weights)
    from_inputs = np.vstack([layers.hidden, layers.direct]) / scale.spread
    from_inputs[:, 0] -= from_inputs @ scale.centre
    from_inputs[-1, 0] -= lightest
    return Network(hidden=from_inputs[:-1].tolist(), output=(*from_inputs[-1], *layers.output))


def _scale_of(inputs: Floats) -> _Scale:
    centre = inputs.mean(axis=0)
    spread = np.maximum(inputs.std(axis=0), LEAST_SPREAD)
    # The first input is the constant 1, and stays so.
    centre[0] = 0
    spread[0] = 1
    return _Scale(centre, spread)


class _Comparator:
    """This is the training problem on some runs. Its weights have a row for each site.

    The squared error over all pairs of a job's runs is the variance of their errors, up to a
    factor. So every pair is learned from, at the cost of one pass over the runs.
    """

    def __init__(
        self,
        blank: LoadIndices,
        measured: Measurements,
        runs: pl.DataFrame,
        scale: _Scale | None = None,
    ) -> None:
        # A job's checkpoints began at one moment, so the networks need run only once for them all.
        keys = ["site", "first", "latest", "time"]
        moments = runs.select(keys).unique().sort(keys).with_row_index()
        joined = runs.join(moments, keys, maintain_order="left")
        self._moment_of_run = joined["index"].to_numpy().astype(int)
        _, self._job_of_run = np.unique(runs["job"].to_numpy(), return_inverse=True)
        self._log_completion = np.log(runs["completion"].to_numpy())

        inputs = inputs_before(blank, measured, moments, np.zeros(len(moments)))
        self.width = inputs.shape[1]
        self.scale = scale or _scale_of(inputs)
        later_sites = np.arange(1, len(measured.sites))
        self._site_edges = np.searchsorted(moments["site"].to_numpy(), later_sites)
        standardised = (inputs - self.scale.centre) / self.scale.spread
        self._inputs_by_site = np.split(standardised, self._site_edges)

    def fit(self, start: Floats, decay: float) -> Floats:
        """Return the weights that the optimiser reaches from `start`."""
        found = minimize(
            self._loss_and_gradient,
            start.ravel(),
            args=(decay,),
            method="L-BFGS-B",
            jac=True,
            options={"maxiter": OPTIMISER_STEPS},
        )
        return np.reshape(found.x, start.shape)

    def forward(self, weights: Floats) -> _Activations:
        """Run each site's network on its moments."""
        indices = []
        hidden = []
        for inputs, own in zip(self._inputs_by_site, weights, strict=True):
            layers = _layers(own)
            units = np.tanh(inputs @ layers.hidden.T)
            hidden.append(units)
            indices.append(inputs @ layers.direct + units @ layers.output)
        return _Activations(np.concatenate(indices), hidden)

    def errors(self, indices: Floats) -> Floats:
        """Return each run's error, less its job's mean error, which cancels in any pair."""
        error = indices[self._moment_of_run] - self._log_completion
        mean_by_job = np.bincount(self._job_of_run, error) / np.bincount(self._job_of_run)
        return np.asarray(error - mean_by_job[self._job_of_run])

    def _loss_and_gradient(self, flat_weights: Floats, decay: float) -> tuple[float, Floats]:
        weights = flat_weights.reshape(len(self._inputs_by_site), -1)
        activations = self.forward(weights)
        error = self.errors(activations.indices)
        # Runs that share a moment count as one between them.
        moments = len(activations.indices)
        weight_of_run = moments / len(error)

        gradient = decay * (weights - (1 - SHARED_DECAY) * weights.mean(axis=0))
        # A site's constant is its own speed, which is free to differ.
        gradient[:, HIDDEN_UNITS * self.width] = 0
        loss = (error @ error * weight_of_run + np.vdot(gradient, weights)) / 2

        error_by_moment = np.bincount(self._moment_of_run, error, moments) * weight_of_run
        for site, own_error in enumerate(np.split(error_by_moment, self._site_edges)):
            inputs = self._inputs_by_site[site]
            units = activations.hidden[site]
            _backpropagate(own_error, inputs, units, weights[site], gradient[site])
        return float(loss), gradient.ravel()


def _backpropagate(
    error: Floats, inputs: Floats, units: Floats, weights: Floats, gradient: Floats
) -> None:
    """Add to one site's `gradient` what comes from the `error` of its index at each moment."""
    slopes = _layers(gradient)
    slopes.direct[:] += error @ inputs
    slopes.output[:] += error @ units
    error_of_units = (1 - units**2) * np.outer(error, _layers(weights).output)
    slopes.hidden[:] += error_of_units.T @ inputs
