"""Estimates a model's free parameter by least squares, from how latency goes with load."""

from typing import NamedTuple

import numpy as np

from harvest.balancing.fit.fits import Parameter
from harvest.balancing.fit.simulations import ServerLog
from harvest.balancing.sim.inversion import loads_seen
from harvest.balancing.sim.models import ServerModel, regressor
from harvest.core.arrays import Floats

# A line through fewer points has no error to measure.
LEAST_POINTS = 3
# A steep line may give an idle server no latency at all. It keeps this share of the mean.
LEAST_INTERCEPT = 0.05


class Slope(NamedTuple):
    """A parameter's estimate and standard error, and the mean of what it is multiplied by."""

    value: float
    error: float
    mean_regressor: float


def regress(
    model: ServerModel, parameter: Parameter, log: ServerLog, class_latency: Floats
) -> Slope:
    """Regress latency, set against its class's mean, on the load found on arrival."""
    x = regressor(model, parameter, loads_seen(log.start, log.end)[0])
    usual = class_latency[log.kind]
    is_added = parameter == "delay"
    y = log.latency - usual if is_added else log.latency / usual
    if len(x) < LEAST_POINTS or not np.ptp(x):
        return Slope(0, np.inf, 0)

    centred = x - x.mean()
    slope = centred @ y / (centred @ centred)
    residuals = y - y.mean() - slope * centred
    # White's error allows for more spread under load, but is too small if loaded points are few.
    robust_error = np.linalg.norm(centred * residuals) / (centred @ centred)
    plain_error = residuals.std() / np.linalg.norm(centred)
    error = max(robust_error, plain_error)

    # A parameter that multiplies is a share of the latency without load.
    unit = 1 if is_added else max(y.mean() - slope * x.mean(), LEAST_INTERCEPT)
    return Slope(slope / unit, error / unit, x.mean())
