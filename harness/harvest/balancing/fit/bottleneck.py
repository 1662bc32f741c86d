"""Finds a bottleneck that the servers share, such as a database.

Its mark is that a request is slower when the other servers are busy. Bursts and a blurred clock
leave that mark too, so only what replays do not show of it counts.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from harvest.balancing.fit.fits import Fit
from harvest.balancing.fit.regression import Slope
from harvest.balancing.fit.simulations import Routing
from harvest.balancing.fit.upstream_model import Bottleneck, UpstreamModel
from harvest.balancing.policy.programs import Program
from harvest.balancing.sim import engine
from harvest.balancing.sim.inversion import invert
from harvest.balancing.sim.models import service_start
from harvest.core.arrays import Floats
from harvest.core.intervals import half_width

# The knee is sought at these quantiles of the number of active requests.
KNEE_QUANTILES = (0, 0.15, 0.3, 0.5, 0.7, 0.85)
# In half-widths of a 95% interval. The bar is high because the best of several knees is taken.
SIGNIFICANT = 1.8
# A long log shows even a trifling delay. One below this share of the work is not worth refitting.
LEAST_SHARE_OF_WORK = 0.03
# The mean of this many replays adds little noise to the log's own.
RERUNS = 3
# The servers' first models have absorbed part of the delay, so the two are fitted in turn.
ROUNDS = 3
# Classes and loads from this number up are compared as one.
MOST_LEVELS = 64


def find_bottleneck(
    upstream_model: UpstreamModel, routing: Routing | None, program: Program, proxy: engine.Proxy
) -> None:
    """If there is one, set it in the model and fit the servers again without its part.

    The `program` and `proxy` stand for the logging policy.
    """
    if len(upstream_model.posteriors) < 2:
        return
    knee = None
    for _ in range(ROUNDS):
        logged = _logged(upstream_model)
        replays = [
            _replayed(upstream_model, program, proxy, routing is None, seed)
            for seed in range(RERUNS)
        ]
        if knee is None:
            knee = _find_knee(logged, replays)
        if knee is None:
            return
        delay = upstream_model.bottleneck.delay + _unexplained(logged, replays, knee).value
        upstream_model.bottleneck = Bottleneck(knee, max(delay, 0.0))
        upstream_model.wait[upstream_model.all_answered] = upstream_model.bottleneck.wait(
            logged.active
        )
        upstream_model.fit(routing)


class _Sample:
    """Answered attempts, each with its `work` and the requests that were `active` as it began."""

    def __init__(
        self,
        fits: Mapping[int, Fit],
        start: Floats,
        end: Floats,
        server: np.ndarray,
        kind: np.ndarray,
    ) -> None:
        self.work = np.zeros(len(start))
        began = np.zeros(len(start))
        own_active = np.zeros(len(start), np.int64)
        for number, fit in fits.items():
            own = np.flatnonzero(server == number)
            own = own[start[own].argsort(kind="stable")]
            clock = fit.incidents.own_clock
            self.work[own] = invert(fit.model, clock(start[own]), clock(end[own]))
            began[own] = service_start(fit.model, start[own], end[own], self.work[own])
            own_active[own] = _active(began[own], end[own])
        self.active = _active(began, end)
        self._order = start.argsort()

        # Comparing within a server, class and own load leaves only the others' load to vary.
        cell = server * MOST_LEVELS + np.minimum(kind, MOST_LEVELS - 1)
        cell = cell * MOST_LEVELS + np.minimum(own_active, MOST_LEVELS - 1)
        self._cell = np.unique(cell, return_inverse=True)[1]

    def slope(self, knee: float) -> Slope:
        """Seconds of work for each active request past the knee. The error is a 95% half-width."""
        past_knee = Bottleneck(knee, delay=1).wait(self.active)
        x = self._centred(past_knee)
        y = self._centred(self.work)
        variance = max(float((x**2).mean()), 1e-12)
        slope = float((x * y).mean()) / variance
        error = half_width((x * (y - slope * x))[self._order]) / variance
        return Slope(slope, max(error, 1e-9), float(past_knee.mean()))

    def _centred(self, values: Floats) -> Floats:
        means = np.bincount(self._cell, values) / np.bincount(self._cell)
        return np.asarray(values - means[self._cell])


def _active(began: Floats, end: Floats) -> np.ndarray:
    """How many of these requests were being served as each one began."""
    begun = np.sort(began).searchsorted(began)
    ended = np.sort(end).searchsorted(began, "right")
    return np.asarray(np.maximum(begun - ended, 0))


def _best_fits(upstream_model: UpstreamModel) -> dict[int, Fit]:
    return {server: posterior.best for server, posterior in upstream_model.posteriors.items()}


def _logged(upstream_model: UpstreamModel) -> _Sample:
    answered = upstream_model.all_answered
    return _Sample(
        _best_fits(upstream_model),
        upstream_model.start[answered],
        upstream_model.end[answered],
        upstream_model.timeline.attempts.server[answered],
        upstream_model.kind[answered],
    )


def _replayed(
    upstream_model: UpstreamModel,
    program: Program,
    proxy: engine.Proxy,
    logged_choices: bool,
    seed: int,
) -> _Sample:
    rerun = upstream_model.rerun(seed, as_logged=True, redeal=True)
    outcome = upstream_model.run(rerun, program, proxy, logged_choices)
    start, end = upstream_model.clocked(rerun, outcome)
    kind = upstream_model.timeline.kind[rerun.order]
    fits = _best_fits(upstream_model)
    answered = ~outcome.failed & np.isin(outcome.server, list(fits))
    return _Sample(fits, start[answered], end[answered], outcome.server[answered], kind[answered])


def _unexplained(logged: _Sample, replays: Sequence[_Sample], knee: float) -> Slope:
    """The log's slope, less the one that the present model gives."""
    slope = logged.slope(knee)
    explained = float(np.mean([replay.slope(knee).value for replay in replays]))
    return slope._replace(value=slope.value - explained)


def _find_knee(logged: _Sample, replays: Sequence[_Sample]) -> float | None:
    """The knee past which the delay is surest, if it is sure and large enough."""
    knees = np.unique(np.quantile(logged.active, KNEE_QUANTILES, method="lower"))
    slopes = {float(knee): _unexplained(logged, replays, knee) for knee in knees}
    knee = max(slopes, key=lambda knee: slopes[knee].value / slopes[knee].error)
    slope = slopes[knee]
    if slope.value < SIGNIFICANT * slope.error:
        return None
    if slope.value * slope.mean_regressor < LEAST_SHARE_OF_WORK * logged.work.mean():
        return None
    return knee
