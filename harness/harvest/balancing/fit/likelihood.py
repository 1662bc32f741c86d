"""Fits a model to one server's log, and measures how well it explains that log.

Under the true model, the work that explains each request is independent of the load that it met.
So the work is dealt out again at random and served, and the times are blurred as the log's clock
would blur them. If latency still goes with load as it does in the log, the model stands. This is a
synthetic likelihood: it compares summaries of simulations, since the exact one is out of reach.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from harvest.balancing.fit.blur import BlurCorrection
from harvest.balancing.fit.fits import Fit, FreeParameter, Parameter
from harvest.balancing.fit.incidents import Incidents, calm_load
from harvest.balancing.fit.latency_profile import LatencyProfile
from harvest.balancing.fit.regression import Slope, regress
from harvest.balancing.fit.simulations import Answers, ServerLog, Simulation
from harvest.balancing.fit.speeds import find_speeds
from harvest.balancing.sim.inversion import invert, loads_seen
from harvest.balancing.sim.models import UNLIMITED, ServerModel
from harvest.core.arrays import Floats

# Neighbouring requests meet the same load, so least squares understates its error.
ERROR_INFLATION = 1.5
# A biased estimate is adjusted this many times. The first step is whole, and later ones are halved
# in the logarithm so as to average out the simulations' noise.
ADJUSTMENTS = 3
LATER_DAMPING = 0.5
# One simulation may have collapsed or seen no load, so its step is bounded.
SMALLEST_STEP = 0.4
LARGEST_STEP = 2.5
# A wrong model can leave a request no work, or less. It keeps this share of its class's latency,
# since a band of sizes that are all 0 could not be carried to another server.
LEAST_WORK = 0.02
# A simulation is cut short as a collapse at SPARE_LOAD + COLLAPSE_LOAD times the log's peak load.
SPARE_LOAD = 200
COLLAPSE_LOAD = 10

# A server collapsed in the log if, near its peak load, it was COLLAPSE times as slow as at
# USUAL_QUANTILE of its latency.
NEAR_PEAK = 0.8
COLLAPSE = 8
USUAL_QUANTILE = 0.25
# Its latency levelled off if it came within LEVEL of that by WELL_BEFORE_PEAK of the peak load.
LEVEL = 0.95
WELL_BEFORE_PEAK = 0.7


class _Inverted(NamedTuple):
    """The incidents and the work that explain the log under a model."""

    incidents: Incidents
    work: Floats


class Likelihood:
    """One server's log, against which models are fitted and scored.

    The `known` incidents are those that were found without a model.
    """

    def __init__(self, answers: Answers, known: Incidents, simulations: list[Simulation]) -> None:
        self.log = answers.log
        self.wait = answers.wait
        self.known = known
        self.simulations = simulations
        self.load = loads_seen(self.log.start, self.log.end)[0]
        self.peak_load = int(self.load.max())

        self._steady_log = self._without_incidents(self.log)
        self.profile = LatencyProfile(self._steady_log)
        self._crowded = self.load > calm_load(self.load, self.log.latency)
        self._class_size = np.maximum(np.bincount(self.log.kind), 1)
        self._class_latency = self._class_means(self._steady_log.latency)
        self._least_work = np.minimum(
            LEAST_WORK * self._class_latency[self.log.kind], self.log.latency
        )

    @cached_property
    def ceiling(self) -> float:
        """The load at which a collapsed server's latency stopped growing, as time-outs make it."""
        latency = self._steady_log.latency
        worst = np.median(latency[self.load >= NEAR_PEAK * self.peak_load])
        if worst < COLLAPSE * np.quantile(latency, USUAL_QUANTILE):
            return UNLIMITED
        loads = np.unique(self.load)
        typical = np.array([np.median(latency[self.load == load]) for load in loads])
        reached = loads[np.argmax(typical >= LEVEL * worst)]
        return float(reached) if reached < WELL_BEFORE_PEAK * self.peak_load else UNLIMITED

    def fit(self, model: ServerModel, parameter: Parameter | None = None) -> Fit | None:
        """Estimate the `parameter` and the work. Returns None if the log shows no such effect."""
        if parameter is None:
            return self._adjusted(model, free=None)
        slope = self._regress(model, parameter, self._steady_log)
        if not slope.value > slope.error:
            return None
        relative_error = ERROR_INFLATION * slope.error / slope.value
        free = FreeParameter(parameter, relative_error, slope.mean_regressor)
        return self._adjusted(model.having(parameter, slope.value), free)

    def score(self, fit: Fit, simulations: int) -> Fit:
        """Give the fit its distance from the log, which is infinite unless most runs survive.

        The last simulations are used, since the first ones served to fit it.
        """
        runs = [self._simulate(fit, simulation) for simulation in self.simulations[-simulations:]]
        logs = [self._without_incidents(log) for log in runs if log is not None]
        if 2 * len(logs) <= simulations:
            return replace(fit, distance=np.inf)
        return replace(fit, distance=self.profile.distance(logs))

    def _adjusted(self, model: ServerModel, free: FreeParameter | None) -> Fit:
        """Where estimates are biased, adjust them until simulations show what the log shows.

        This is indirect inference. `model` comes with the slope that the log shows.
        """
        inverted = self._invert(model)
        fit = Fit(model, np.maximum(inverted.work, self._least_work), inverted.incidents, free)
        is_blurred = self.simulations[0].is_blurred
        if not is_blurred and not self._slope_is_biased(fit):
            return fit

        blur = BlurCorrection(self._class_size)
        logged = blur.quantiles(inverted.work, self.log.kind) if is_blurred else None
        for done in range(ADJUSTMENTS):
            simulated = self._simulate(fit, self.simulations[done % len(self.simulations)])
            if logged is not None and simulated is not None:
                seeming_work = _work(fit.model, fit.incidents, simulated) - self.wait.mean()
                blur.improve(logged, blur.quantiles(seeming_work, simulated.kind))

            adjusted = fit.model
            if free is not None:
                step = self._step(fit.model, free.name, getattr(model, free.name), simulated)
                step **= LATER_DAMPING if done else 1
                adjusted = adjusted.having(free.name, getattr(adjusted, free.name) * step)
                inverted = self._invert(adjusted)
                logged = blur.quantiles(inverted.work, self.log.kind) if is_blurred else None

            work = inverted.work if logged is None else inverted.work + blur.by_group[logged.group]
            fit = Fit(adjusted, np.maximum(work, self._least_work), inverted.incidents, free)
        return fit

    def _slope_is_biased(self, fit: Fit) -> bool:
        """Least squares knows only the load on arrival, and only one speed."""
        if fit.free is None:
            return False
        return fit.free.name == "share" or len(fit.incidents.since) > len(self.known.since)

    def _step(
        self, model: ServerModel, parameter: Parameter, wanted: float, simulated: ServerLog | None
    ) -> float:
        """The factor on the parameter that would give the simulation the `wanted` slope."""
        shown = np.inf
        if simulated is not None:
            shown = self._regress(model, parameter, self._without_incidents(simulated)).value
        step: float = np.clip(wanted / max(shown, 1e-9), SMALLEST_STEP, LARGEST_STEP)
        return step

    def _regress(self, model: ServerModel, parameter: Parameter, log: ServerLog) -> Slope:
        return regress(model, parameter, log, self._class_latency)

    def _simulate(self, fit: Fit, simulation: Simulation) -> ServerLog | None:
        return simulation.run(fit, most_open=SPARE_LOAD + COLLAPSE_LOAD * self.peak_load)

    def _invert(self, model: ServerModel) -> _Inverted:
        """A queue can pass for a slow spell, so speeds are found under each model afresh."""
        log = self.log
        work = _work(model, self.known, log) - self.wait
        if self.known.complete:
            return _Inverted(self.known, work)
        relative_work = work / np.maximum(self._class_means(work), 1e-6)[log.kind]
        found = find_speeds(log.start, relative_work, self._crowded)
        if len(found.since) == 1:
            return _Inverted(self.known, work)
        incidents = self.known.with_speeds(found)
        return _Inverted(incidents, _work(model, incidents, log) - self.wait)

    def _without_incidents(self, log: ServerLog) -> ServerLog:
        """Take out known pauses and slow spells, which would drown what load does."""
        if self.known.is_steady:
            return log
        # A trace of the real time keeps what happened during a pause in order.
        start = self.known.own_clock(log.start) + 1e-6 * log.start
        end = self.known.own_clock(log.end) + 1e-6 * log.end
        return ServerLog(start, end, log.kind)

    def _class_means(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self.log.kind, values) / self._class_size)


def _work(model: ServerModel, incidents: Incidents, log: ServerLog) -> Floats:
    return invert(model, incidents.own_clock(log.start), incidents.own_clock(log.end))
