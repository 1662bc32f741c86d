"""A fit is one model of a server, with the work and the incidents that make it explain the log."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from harvest.balancing.fit.incidents import Incidents
from harvest.balancing.sim.models import ServerModel
from harvest.core.arrays import Floats

# The fields of a ServerModel that take any value. Its sizes are whole numbers, tried one by one.
Parameter = Literal["share", "gain", "delay"]

# However large a `delay` is drawn, requests keep this share of their work.
LEAST_WORK_KEPT = 0.1


class FreeParameter(NamedTuple):
    """The parameter of a model that was estimated from the log."""

    name: Parameter
    # Its standard error, over its value.
    relative_error: float
    # The mean, in the log, of what it is multiplied by.
    mean_regressor: float


@dataclass(frozen=True)
class Fit:
    """`work` is that of each of the server's answered attempts, at its usual speed."""

    model: ServerModel
    work: Floats
    incidents: Incidents
    free: FreeParameter | None = None
    # How far its simulations are from the log, in units of chi-squared.
    distance: float = np.inf

    def perturbed(self, random: np.random.Generator) -> "Fit":
        """Move the free parameter by its error, and the work so that the log's mean still holds."""
        free = self.free
        if free is None:
            return self
        value = getattr(self.model, free.name)
        moved = value * np.exp(free.relative_error * random.normal())
        if free.name == "delay":
            ratio = 1 + (value - moved) * free.mean_regressor / self.work.mean()
            ratio = max(ratio, LEAST_WORK_KEPT)
        else:
            ratio = (1 + value * free.mean_regressor) / (1 + moved * free.mean_regressor)
        return replace(self, model=self.model.having(free.name, moved), work=self.work * ratio)
