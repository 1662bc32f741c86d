"""This module estimates how waits end over time, by Kaplan and Meier's method.

A wait ends in a recovery or a reboot, and either hides when the other would have come. So each
one's chance at a time is measured only among the machines that were still waiting then.
"""

import numpy as np

from harvest.core.arrays import Floats

# This keeps a division finite after the last machine has come back.
LEAST_SHARE = 1e-12


class KaplanMeier:
    """These are the curves of a group of incidents, with a value for each distinct time.

    `reboot_hazard` is the chance that a machine which is still down is rebooted at that time.
    `still_down` is the share that would be down after it, had none been rebooted.

    Each incident has the `place` in `times` at which it ended, and the number of `times_at_risk`
    of a reboot. A machine that comes back just as its wait ends was not at risk then.
    """

    def __init__(self, ended: Floats, came_back: np.ndarray) -> None:
        self.times, self.place, endings = np.unique(ended, return_inverse=True, return_counts=True)
        self.times_at_risk = np.where(came_back, self.place, self.place + 1)

        recoveries = np.bincount(self.place, came_back)
        waiting = endings[::-1].cumsum()[::-1]
        self.reboots = endings - recoveries
        self.reboot_hazard = self.reboots / np.maximum(waiting - recoveries, 1)
        self.still_down = np.cumprod(1 - recoveries / waiting)

        # The area under `still_down` is the time that the average machine has lost so far.
        down_before = np.append(1, self.still_down[:-1])
        self._area = np.cumsum(np.diff(self.times, prepend=0) * down_before)

    def expected_time_lost(self, wait: float) -> Floats:
        """For a machine still down at each time, return the time it will have lost by `wait`."""
        last = self._last_place_by(wait)
        area_by_wait = self._area[last] + (wait - self.times[last]) * self.still_down[last]
        still_to_lose = (area_by_wait - self._area) / np.maximum(self.still_down, LEAST_SHARE)
        return np.asarray(self.times + still_to_lose)

    def chance_of_reboot(self, wait: float) -> Floats:
        """For a machine still down at each time, return the chance that it is down at `wait`."""
        last = self._last_place_by(wait)
        return np.asarray(self.still_down[last] / np.maximum(self.still_down, LEAST_SHARE))

    def _last_place_by(self, wait: float) -> int:
        return max(int(self.times.searchsorted(wait, "right")) - 1, 0)
