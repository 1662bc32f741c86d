"""This module estimates the downtime that a way of choosing waits would have had."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from harvest.bandits.improvement import beats_the_log
from harvest.core.arrays import Floats
from harvest.core.estimates import CANNOT_BE_KNOWN, Estimate, recommend
from harvest.core.intervals import half_width, mean_interval
from harvest.waiting.groups import like_groups
from harvest.waiting.implied import implied_outcomes
from harvest.waiting.incidents import Waits

ESTIMATOR = "implied"
# A policy may outwait the log on this share of the weight, where it is charged a reboot.
MOST_UNKNOWN = 0.01
LEAST_EFFECTIVE_INCIDENTS = 30
# An outcome that had less chance than this to be revealed is too rare to stand for the rest.
LEAST_CHANCE = 0.02

# A policy has, for each incident, the place of its wait among a study's `waits`.
Policy = np.ndarray


@dataclass
class WaitEstimate(Estimate):
    """This is the estimate for one policy. It has a `wait` if that is the same for all machines.

    `mean` is the weighted downtime of an incident, and `total` that of all the incidents.
    """

    wait: float | None = None
    total: float | None = None
    reboot_rate: float | None = None


class WaitStudy:
    """A study is a log of incidents, made ready to score any policy that picks among `waits`."""

    def __init__(self, log: Waits, waits: Sequence[float]) -> None:
        self.log = log
        self.waits = np.unique(waits)
        self.groups = like_groups(log)
        self.implied = implied_outcomes(log, self.waits, self.groups.rows)

    def fixed(self, wait: float) -> Policy:
        """Return the policy that gives every machine this wait."""
        return np.full(len(self.log), self.waits.searchsorted(wait))

    def downtime(self, policy: Policy) -> Floats:
        """Return each incident's weighted downtime under a policy."""
        return self.log.weight * _chosen(self.implied.downtime, policy)

    def estimate(self, name: str, policy: Policy, comparisons: int) -> WaitEstimate:
        """Score a policy, which is one of so many `comparisons`."""
        result = WaitEstimate(
            name, ESTIMATOR, "supported", "The log shows what this wait leads to."
        )
        if policy.min() == policy.max():
            result.wait = float(self.waits[policy[0]])
        if why := self._unknowable(policy):
            result.verdict = "extrapolated"
            result.reason = f"{CANNOT_BE_KNOWN}: {why}"
            return result

        self._add_downtime(result, self.downtime(policy), comparisons)
        result.reboot_rate = float(_chosen(self.implied.rebooted, policy).mean().clip(0, 1))
        weight = _chosen(self.implied.weight, policy)
        effective = float(weight.sum() ** 2 / max(weight @ weight, 1))
        result.effective_sample_size = effective
        if effective < LEAST_EFFECTIVE_INCIDENTS or weight.max() > 1 / LEAST_CHANCE:
            result.verdict = "extrapolated"
            result.reason = "Too few incidents show what this wait leads to."
        return result

    def surely_beats(self, policy: Policy, rival: Policy) -> bool:
        """Say whether the whole interval of a policy's saving over a rival is above zero."""
        saving = self.downtime(rival) - self.downtime(policy)
        return mean_interval(saving).low > 0

    def recommend(
        self, estimates: Sequence[WaitEstimate], policies: Mapping[str, Policy]
    ) -> str | None:
        """Name the best policy that surely beats the log, if there is one.

        A fixed wait is simpler to run, so any other policy must surely beat the best of those too.
        """
        better = [estimate for estimate in estimates if beats_the_log(estimate)]
        best = recommend(better)
        best_fixed = recommend([estimate for estimate in better if estimate.wait is not None])
        if best is None or best_fixed is None:
            return best
        return best if self.surely_beats(policies[best], policies[best_fixed]) else best_fixed

    def _add_downtime(self, result: WaitEstimate, downtime: Floats, comparisons: int) -> None:
        """Fill in the mean and its difference from the log's, with their intervals."""
        mean = float(downtime.mean())
        result.mean = mean
        result.total = mean * len(downtime)

        alone = half_width(downtime)
        result.low = max(mean - alone, 0)
        result.high = mean + alone

        jointly = half_width(downtime, comparisons)
        result.simultaneous_low = max(mean - jointly, 0)
        result.simultaneous_high = mean + jointly

        difference = mean_interval(downtime - self.log.downtime, comparisons)
        result.difference = difference.value
        result.difference_low = difference.low
        result.difference_high = difference.high

    def _unknowable(self, policy: Policy) -> str | None:
        """Explain, if so, that the policy waits where the log never did."""
        log = self.log
        if self.waits[policy.max()] > log.longest:
            return f"no machine was given longer than {log.label(log.longest)}."
        share = np.average(_chosen(self.implied.unknown, policy), weights=log.weight)
        if share > MOST_UNKNOWN:
            return (
                f"about {share:.0%} of machines would still be down when the log rebooted all of "
                "their kind. Give a random few of them the longest wait."
            )
        return None


def _chosen(table: Floats, policy: Policy) -> Floats:
    """Return each incident's cell in the column of the wait that the policy gives it."""
    return np.asarray(table[np.arange(len(policy)), policy])
