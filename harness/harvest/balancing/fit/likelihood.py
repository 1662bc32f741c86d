"""Puts a model of one server on trial.

Under the true model, the work that explains each request is independent of the load that it
met. So deal the work out again at random, serve it, blur the times as the log's clock would,
and see whether latency still goes with load as it does in the log.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from harvest.balancing.fit.incidents import Incidents, calm_load, find_speeds
from harvest.balancing.fit.latency_profile import LatencyProfile
from harvest.balancing.fit.stages import ServerLog, Stage
from harvest.balancing.sim.inversion import invert, loads_seen
from harvest.balancing.sim.models import UNLIMITED, ServerModel
from harvest.core.arrays import Floats

CALIBRATIONS = 3
# Latency this many times the usual is a collapse.
COLLAPSE = 8
REQUESTS_PER_QUANTILE = 80
MOST_QUANTILES = 12


@dataclass(frozen=True)
class Fit:
    """A model with the `work` of each attempt at usual speed. `doubt` is the relative standard
    error of its `free` parameter, whose term averaged `leverage` in the log."""

    model: ServerModel
    work: Floats
    incidents: Incidents
    free: str | None = None
    doubt: float = 0
    leverage: float = 0
    distance: float = np.inf


class Likelihood:
    """`wait` is the time that each logged attempt lost to a shared bottleneck."""

    def __init__(self, log: ServerLog, wait: Floats, known: Incidents, stages: list[Stage]) -> None:
        self.log, self.wait, self.known, self.stages = log, wait, known, stages
        self.plain = plain = self._undisturbed(log)
        self.evidence = LatencyProfile(*plain)
        self.load = loads_seen(log.start, log.end)[0]
        self.peak = int(self.load.max())
        self.crowded = self.load > calm_load(self.load, log.end - log.start)
        self.class_size = np.maximum(np.bincount(log.kind), 1)
        self.class_latency = np.bincount(log.kind, plain.end - plain.start) / self.class_size

    @cached_property
    def ceiling(self) -> float:
        """The load at which a collapsed server's latency stopped growing, as time-outs make it."""
        latency, peak = self.plain.end - self.plain.start, self.peak
        worst = np.median(latency[self.load >= 0.8 * peak])
        if worst < COLLAPSE * np.quantile(latency, 0.25):
            return UNLIMITED
        level = np.unique(self.load)
        typical = np.array([np.median(latency[self.load == load]) for load in level])
        reached = level[np.argmax(typical >= 0.95 * worst)]
        return float(reached) if reached < 0.7 * peak else UNLIMITED

    def fit(self, model: ServerModel, free: str | None = None) -> Fit | None:
        """Set the `free` parameter so that simulations show the slope that the log shows."""
        log, doubt, leverage, slope = self.log, 0.0, 0.0, 0.0
        if free:
            slope, error, leverage = self._slope(model, free, log)
            if not slope > error:
                return None
            doubt, model = 1.5 * error / slope, model.having(free, slope)
        blurred, incidents = self.stages[0].others is not None, self._incidents(model)
        # With exact times and one speed, least squares already gives a slope on arrival.
        calibrated = free and (
            blurred or free == "share" or len(incidents.since) > len(self.known.since)
        )
        rounds = CALIBRATIONS if blurred or calibrated else 0
        floor = np.minimum(0.02 * self.class_latency[log.kind], log.end - log.start)
        correction, quantile = np.zeros(len(self.class_size) * MOST_QUANTILES), 0 * log.kind
        for done in range(rounds + 1):
            if free or not done:
                incidents = self._incidents(model) if done else incidents
                raw = _work(model, incidents, log) - self.wait
                if blurred:
                    quantile, levels = self._quantiles(raw, log.kind)
            fit = Fit(
                model,
                np.maximum(raw + correction[quantile], floor),
                incidents,
                free,
                doubt,
                leverage,
            )
            simulated = (
                self.simulate(fit, self.stages[done % len(self.stages)]) if done < rounds else None
            )
            if simulated and blurred:
                # Blur biases the inversion. Measure by how much on the simulation, and undo it.
                again = _work(model, incidents, simulated) - self.wait.mean()
                correction += np.nan_to_num(levels - self._quantiles(again, simulated.kind)[1])
            if free and done < rounds:
                shown = self._slope(model, free, simulated)[0] if simulated else np.inf
                step = np.clip(slope / max(shown, 1e-9), 0.4, 2.5) ** (0.5 if done else 1)
                model = model.having(free, getattr(model, free) * step)
        return fit

    def judge(self, fit: Fit, stages: int) -> Fit:
        logs = list(filter(None, (self.simulate(fit, stage) for stage in self.stages[-stages:])))
        return replace(
            fit,
            distance=self.evidence.distance([self._undisturbed(log) for log in logs])
            if 2 * len(logs) > stages
            else np.inf,
        )

    def simulate(self, fit: Fit, stage: Stage) -> ServerLog | None:
        return stage.serve(fit.model, fit.work, fit.incidents, most_open=200 + 10 * self.peak)

    def _undisturbed(self, log: ServerLog) -> ServerLog:
        """Without known pauses and slow spells, which would drown what load does."""
        if self.known.is_steady:
            return log
        # A trace of the real time keeps what happened during a pause in order.
        start, end = (self.known.own_clock(times) + 1e-6 * times for times in log[:2])
        return ServerLog(start, end, log.kind)

    def _incidents(self, model: ServerModel) -> Incidents:
        """A queue can pass for a slow spell, so speeds are found under each model afresh."""
        if self.known.complete:
            return self.known
        start, end, kind = self.log
        work = _work(model, self.known, self.log) - self.wait
        relative = work / np.maximum(np.bincount(kind, work) / self.class_size, 1e-6)[kind]
        began = np.maximum(end - work, start) if model.family == "pool" else start
        found = Incidents(*find_speeds(began, relative, self.crowded))
        if len(found.since) == 1:
            return self.known
        knots = np.union1d(found.since, self.known.since)
        return replace(
            self.known, since=knots, speeds=found.speed_at(knots) * self.known.speed_at(knots)
        )

    def _quantiles(self, work: Floats, kind: np.ndarray) -> tuple[np.ndarray, Floats]:
        """Each attempt's quantile of work within its class, and each quantile's mean."""
        counts = np.bincount(kind)
        place = np.empty(len(work), np.int64)
        place[(work + kind * (np.ptp(work) + 1)).argsort()] = np.arange(len(work))
        place -= (np.cumsum(counts) - counts)[kind]
        parts = np.clip(self.class_size // REQUESTS_PER_QUANTILE, 1, MOST_QUANTILES)
        quantile = kind * MOST_QUANTILES + place * parts[kind] // counts[kind]
        sizes = np.bincount(quantile, minlength=len(parts) * MOST_QUANTILES)
        return quantile, np.bincount(quantile, work, len(sizes)) / np.where(sizes, sizes, np.nan)

    def _slope(self, model: ServerModel, free: str, log: ServerLog) -> tuple[float, float, float]:
        """The parameter by least squares, its standard error, and the mean of its term."""
        log = self._undisturbed(log)
        load, latency = loads_seen(log.start, log.end)[0], log.end - log.start
        if free == "share":
            term = np.maximum(load + 1 - model.cores, 0)
        else:
            term = np.maximum(np.minimum(load, model.ceiling) - model.knee, 0) ** model.power
        base = self.class_latency[log.kind]
        value = latency - base if free == "delay" else latency / base
        # Requests that queued say nothing of how the active ones slow each other.
        term, value = term[load < model.workers], value[load < model.workers]
        if len(term) < 3 or not np.ptp(term):
            return 0, np.inf, 0
        centred = term - term.mean()
        slope = centred @ value / (centred @ centred)
        misses = value - value.mean() - slope * centred
        error = max(
            np.linalg.norm(centred * misses) / (centred @ centred),
            misses.std() / np.linalg.norm(centred),
        )
        unit = 1 if free == "delay" else max(value.mean() - slope * term.mean(), 0.05)
        return slope / unit, error / unit, term.mean()


def _work(model: ServerModel, incidents: Incidents, log: ServerLog) -> Floats:
    return invert(model, incidents.own_clock(log.start), incidents.own_clock(log.end))
