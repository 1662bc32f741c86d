"""This module says what other waits would have cost, from the outcomes that a logged wait implies.

A machine that was given w reveals every wait up to w and, if it came back, every wait at all.
Averaging what is revealed flatters long waits, which only the lucky machines reveal. So each
outcome is weighted by 1 / the chance that it was revealed, as in "Sayer: Using Implicit Feedback to
Optimize System Policies".

Where an outcome is hidden, what is expected of like machines stands in for it, and as much is taken
back from all that ran the same risk of being hidden. This is augmented inverse weighting. It adds
nothing on average, and removes most of the noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harvest.bandits.regression import encode
from harvest.core.arrays import Floats
from harvest.waiting.incidents import Waits
from harvest.waiting.survival import KaplanMeier


@dataclass(frozen=True)
class Implied:
    """These are the outcomes of each incident (a row) under each wait (a column).

    One cell may be impossible, such as a negative time, but a mean of cells is right on average.

    `downtime` is for one VM. `weight` is 1 / the chance that the outcome was revealed, or 0 if it
    was not. `unknown` is that weight for a reboot that no machine of its kind was spared.
    """

    downtime: Floats
    rebooted: Floats
    weight: Floats
    unknown: Floats


def implied_outcomes(
    log: Waits, waits: Sequence[float] | Floats, groups: Sequence[np.ndarray]
) -> Implied:
    """Work out every incident's outcome under every wait.

    Within each of the `groups` of rows, the logged wait must not depend on the machine.
    """
    shape = (len(log), len(waits))
    time_lost = np.zeros(shape, order="F")
    rebooted = np.zeros(shape, order="F")
    weight = np.zeros(shape, order="F")
    unknown = np.zeros(shape, order="F")
    for rows in groups:
        group = _Group(log.ended[rows], log.came_back[rows])
        for column, wait in enumerate(waits):
            outcomes = _UnderWait(group, wait)
            time_lost[rows, column] = outcomes.time_lost()
            rebooted[rows, column] = outcomes.rebooted()
            weight[rows, column] = outcomes.weight()
            unknown[rows, column] = outcomes.unknown()
    downtime = time_lost + rebooted * reboot_costs(log)[:, None]
    return Implied(downtime, rebooted, weight, unknown)


def reboot_costs(log: Waits) -> Floats:
    """Return each incident's reboot cost. A missing one is predicted by ridge regression."""
    is_known = ~np.isnan(log.reboot)
    if is_known.all():
        return log.reboot
    known_costs = log.reboot[is_known]
    predicted = np.full(len(log), known_costs.mean())
    if log.context.width:
        features = encode(log.context).astype(float)
        features -= features[is_known].mean(axis=0)
        training = features[is_known]
        penalised = training.T @ training + np.eye(training.shape[1])
        predicted += features @ np.linalg.solve(penalised, training.T @ known_costs)
    return np.where(is_known, log.reboot, predicted.clip(known_costs.min(), known_costs.max()))


class _Group:
    """These are incidents that all ran the same risk of a reboot at each time."""

    def __init__(self, ended: Floats, came_back: np.ndarray) -> None:
        self.ended = ended
        self.came_back = came_back
        self.curves = KaplanMeier(ended, came_back)
        # Past a sure reboot nothing is known, and machines are taken never to come back.
        self.is_sure_reboot = self.curves.reboot_hazard == 1
        self.hazard = np.where(self.is_sure_reboot, 0, self.curves.reboot_hazard)
        # This is the chance of escaping a reboot at none of the times, at the first, and so on.
        self.spared = np.append(1, np.cumprod(1 - self.hazard))


class _UnderWait:
    """These are the outcomes of a group's incidents, had they all been given one wait."""

    def __init__(self, group: _Group, wait: float) -> None:
        self._group = group
        self._wait = wait
        times_before_wait = int(group.curves.times.searchsorted(wait))
        self._times_at_risk = np.minimum(group.curves.times_at_risk, times_before_wait)
        self._chance_revealed = group.spared[self._times_at_risk]
        self._is_hidden = ~group.came_back & (group.ended < wait)

    def time_lost(self) -> Floats:
        """Return the time until each machine came back or its reboot began."""
        revealed = np.minimum(self._group.ended, self._wait)
        return self._augmented(revealed, self._group.curves.expected_time_lost(self._wait))

    def rebooted(self) -> Floats:
        """Return whether each machine was rebooted, as a number."""
        revealed = ~self._group.came_back | (self._group.ended > self._wait)
        return self._augmented(revealed, self._group.curves.chance_of_reboot(self._wait))

    def weight(self) -> Floats:
        """Return how many outcomes each revealed one stands for."""
        return np.where(self._is_hidden, 0, 1 / self._chance_revealed)

    def unknown(self) -> Floats:
        """Return how many outcomes each stands for, where all of its kind are hidden."""
        had_no_chance = self._is_hidden & self._group.is_sure_reboot[self._group.curves.place]
        return np.where(had_no_chance, 1 / self._chance_revealed, 0)

    def _augmented(self, revealed: np.ndarray, expected_by_time: Floats) -> Floats:
        group = self._group
        outcome = np.where(self._is_hidden, expected_by_time[group.curves.place], revealed)
        # This is what the stand-ins add on average, for a machine at risk so many times.
        added = np.append(0, np.cumsum(expected_by_time * group.hazard / group.spared[1:]))
        return np.asarray(outcome / self._chance_revealed - added[self._times_at_risk])
