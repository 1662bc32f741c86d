"""The downtime that ways of choosing a wait would have had, on the logged incidents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from harvest.core.arrays import Floats
from harvest.core.estimates import CANNOT_BE_KNOWN, Estimate, recommend
from harvest.core.intervals import half_width
from harvest.waiting.implied import implied_outcomes, like_groups
from harvest.waiting.incidents import Waits

NAME = "implied"
STEPS = 10
# A logged wait is a candidate if it led to this share of the reboots.
COMMON = 0.05
# A policy may outwait the log on this share of the weight, where it is charged a reboot.
MOST_UNKNOWN = 0.01
LEAST_EFFECTIVE = 30
# An outcome that had less chance than this to be revealed is too rare to stand for the rest.
LEAST_CHANCE = 0.02


@dataclass
class WaitEstimate(Estimate):
    """`mean` is the weighted downtime of an incident, and `total` that of all the incidents."""

    wait: float | None = None
    total: float | None = None
    reboot_rate: float | None = None


def usual_wait(log: Waits) -> float:
    """About the longest that the log often waited."""
    limits = log.ended[~log.came_back & (log.ended > 0)]
    return float(np.quantile(limits, 0.95, method="higher")) if len(limits) else log.longest


def usual_waits(log: Waits) -> list[float]:
    """About ten round waits, and those that the log often used."""
    reach, unit = usual_wait(log), log.parse(1)
    step = unit * float(f"{reach / unit / STEPS:.1g}")
    if 5 <= reach / unit < STEPS:
        step = unit
    limits, counts = np.unique(log.ended[~log.came_back], return_counts=True)
    common = limits[counts >= max(COMMON * counts.sum(), 2)]
    grid = step * np.arange(1, int(reach / step + 1e-9) + 1)
    return [float(wait) for wait in np.unique(np.append(grid, common).round(6))]


class WaitStudy:
    """A policy is an array with the place in `waits` of each incident's wait."""

    def __init__(self, log: Waits, waits: Sequence[float]) -> None:
        self.log, self.waits = log, np.unique(waits)
        groups, self.steering = like_groups(log)
        self.implied = implied_outcomes(log, self.waits, groups)

    def fixed(self, wait: float) -> np.ndarray:
        return np.full(len(self.log), self.waits.searchsorted(wait))

    def downtime(self, policy: np.ndarray) -> Floats:
        return self.log.weight * _chosen(self.implied.downtime, policy)

    def estimate(self, name: str, policy: np.ndarray, comparisons: int) -> WaitEstimate:
        log, implied, waits = self.log, self.implied, self.waits[policy]
        result = WaitEstimate(name, NAME, "supported", "The log shows what this wait leads to.")
        result.wait = float(waits[0]) if np.ptp(waits) == 0 else None
        if why := self._unknowable(policy):
            result.verdict, result.reason = "extrapolated", f"{CANNOT_BE_KNOWN}: {why}"
            return result

        terms = self.downtime(policy)
        result.mean = mean = float(terms.mean())
        result.difference = change = float((terms - log.downtime).mean())
        own, joint = half_width(terms), half_width(terms, comparisons)
        paired = half_width(terms - log.downtime, comparisons)
        result.low, result.high = max(mean - own, 0), mean + own
        result.simultaneous_low, result.simultaneous_high = max(mean - joint, 0), mean + joint
        result.difference_low, result.difference_high = change - paired, change + paired
        result.total = mean * len(log)
        result.reboot_rate = float(_chosen(implied.rebooted, policy).mean().clip(0, 1))

        weight = _chosen(implied.weight, policy)
        result.effective_sample_size = float(weight.sum() ** 2 / max(weight @ weight, 1))
        if result.effective_sample_size < LEAST_EFFECTIVE or weight.max() > 1 / LEAST_CHANCE:
            result.verdict = "extrapolated"
            result.reason = "Too few incidents show what this wait leads to."
        return result

    def _unknowable(self, policy: np.ndarray) -> str | None:
        log = self.log
        if self.waits[policy].max() > log.longest:
            return f"no machine was given longer than {log.label(log.longest)}."
        share = np.average(_chosen(self.implied.unknown, policy), weights=log.weight)
        if share > MOST_UNKNOWN:
            return (
                f"about {share:.0%} of machines would still be down when the log rebooted all of "
                "their kind. Give a random few of them the longest wait."
            )
        return None

    def recommend(
        self, estimates: Sequence[WaitEstimate], policies: Mapping[str, np.ndarray]
    ) -> str | None:
        """A change must surely beat the log, and a policy the best fixed wait, which is simpler."""
        better = [estimate for estimate in estimates if (estimate.difference_high or 0) < 0]
        best, simple = recommend(better), recommend([e for e in better if e.wait is not None])
        if best is None or simple is None:
            return best
        gain = self.downtime(policies[simple]) - self.downtime(policies[best])
        return best if gain.mean() > half_width(gain) else simple


def _chosen(table: Floats, policy: np.ndarray) -> Floats:
    return np.asarray(table[np.arange(len(policy)), policy])
