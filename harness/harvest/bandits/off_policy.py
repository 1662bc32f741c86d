"""This module runs an estimator on a target policy, and judges what the answer is worth."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harvest.bandits.decisions import Decisions
from harvest.bandits.estimators import ESTIMATORS, Estimator, WeightedLog
from harvest.bandits.estimators.cells import Cells
from harvest.bandits.propensities import MATERIAL, SIGNIFICANT, Propensities, ever_taken
from harvest.bandits.quantiles import Distribution, Outcomes, check_levels
from harvest.bandits.regression import predict_costs
from harvest.core.arrays import Floats
from harvest.core.estimates import Estimate, unknowable
from harvest.core.intervals import block_means, half_width

LEAST_EFFECTIVE_DECISIONS = 100
# A policy may put this share of its choices where fitted propensities say the log never went.
STRAY_SHARE = 0.01
# Every estimate has this quantile, whichever others are asked for.
P99 = 0.99
ROUNDING = 1e-9


@dataclass
class OffPolicy:
    """This is one log, made ready to estimate many policies.

    `comparisons` is how many policies will be compared, and `levels` are the quantiles to add.
    `predictions` has a cost for each decision and action, in place of a fitted model. `failed`
    marks the decisions that ended in an error.
    """

    decisions: Decisions
    propensities: Propensities
    comparisons: int = 1
    levels: Sequence[float] = ()
    predictions: Floats | None = None
    failed: Floats | None = None

    def __post_init__(self) -> None:
        check_levels(self.levels)
        self._logged_mean = float(self.decisions.cost.mean())
        self._logged_blocks = block_means(self.decisions.cost)

    def model(self) -> Floats:
        """Return a predicted cost for each decision (a row) and action (a column)."""
        return self._fitted_costs if self.predictions is None else self.predictions

    def estimate(self, policy: str, target: Floats, estimator: str) -> Estimate:
        """Estimate the policy that has the `target` chance of each action at each decision."""
        method = ESTIMATORS[estimator]
        propensity = self.propensities.chosen
        if propensity is None:
            if method.needs_propensities:
                return unknowable(policy, estimator, "the logging policy has no probabilities.")
            # The weights then only say at which decisions the two policies agree.
            propensity = np.ones(len(self.decisions))
        log = WeightedLog(self.decisions.action, propensity, target)
        if why := self._impossible_choices(log) or self._missing_weight(log):
            return unknowable(policy, estimator, why)

        result = Estimate(policy, estimator, "supported", "The log covers this policy's choices.")
        self._add_mean(result, log, method)
        self._add_quantiles(result, log, method)
        result.effective_sample_size = log.effective_sample_size
        if self.failed is not None:
            result.error_rate = float(np.average(self.failed, weights=log.weight))
        self._judge(result, log)
        return result

    def _impossible_choices(self, log: WeightedLog) -> str | None:
        """Explain, if so, that the target takes actions where they are known to have no chance."""
        actions = self.decisions.actions
        stray = np.zeros(len(actions))
        for action, rows in self._impossible.items():
            stray[action] = log.target[rows, action].sum() / len(log)
        never_taken = (stray > 0) & ~self._ever_taken
        if never_taken.any():
            return f"the log never took {actions[never_taken.argmax()]}."
        allowed = STRAY_SHARE if self.propensities.source == "regression" else 0
        if stray.sum() > allowed:
            return (
                f"{stray.sum():.0%} of this policy's choices had no chance in the log, "
                f"mostly {actions[stray.argmax()]}."
            )
        return None

    def _missing_weight(self, log: WeightedLog) -> str | None:
        """Explain, if so, that the weights show choices of the target's that had no chance.

        Where every one of its choices had a chance, the weights average 1.
        """
        if log.total_weight == 0:
            return "the log never chose as this policy does."
        count = len(log)
        if self.propensities.source != "log" or count < LEAST_EFFECTIVE_DECISIONS:
            return None
        shortfall = 1 - log.total_weight / count
        squared_deviations = max(log.total_squared_weight - log.total_weight**2 / count, 0)
        standard_error = np.sqrt(squared_deviations) / count
        if shortfall > max(SIGNIFICANT * standard_error, MATERIAL):
            return f"about {shortfall:.0%} of this policy's choices had no chance in the log."
        return None

    def _add_mean(self, result: Estimate, log: WeightedLog, method: Estimator) -> None:
        """Fill in the mean and its difference from the log's, with their intervals."""
        terms = method.terms(log, self.decisions.cost, self.model)
        mean = float(terms.mean())
        bias = 0.0
        if method.checked_by:
            terms = method.checked_by.terms(log, self.decisions.cost, self.model)
            bias = abs(float(terms.mean()) - mean)
        blocks = block_means(terms)

        alone = bias + half_width(blocks)
        result.mean = mean
        result.low = mean - alone
        result.high = mean + alone

        jointly = bias + half_width(blocks, self.comparisons)
        result.simultaneous_low = mean - jointly
        result.simultaneous_high = mean + jointly

        # Both policies meet the same good and bad stretches, which cancel block by block.
        paired = bias + half_width(blocks - self._logged_blocks, self.comparisons)
        difference = mean - self._logged_mean
        result.difference = difference
        result.difference_low = difference - paired
        result.difference_high = difference + paired

    def _add_quantiles(self, result: Estimate, log: WeightedLog, method: Estimator) -> None:
        """Fill in quantiles of the outcome as logged. Like its mean, a reward's are negated."""
        distribution = Distribution(log, self._outcomes, method)
        for level in sorted({P99, *self.levels}):
            found = distribution.quantile(level)
            if self.decisions.is_reward:
                result.set_quantile(level, -found.value, -found.high, -found.low)
            else:
                result.set_quantile(level, found.value, found.low, found.high)

    def _judge(self, result: Estimate, log: WeightedLog) -> None:
        """Withdraw the verdict of `supported` where it is not earned, and explain an odd figure."""
        if self.propensities.chosen is None:
            result.verdict = "extrapolated"
            result.reason = "With no probabilities, nothing can check the model."
        elif log.effective_sample_size < LEAST_EFFECTIVE_DECISIONS:
            result.verdict = "extrapolated"
            result.reason = (
                f"It rests on about {log.effective_sample_size:.0f} decisions, "
                "too few to trust its interval."
            )
        extremes = self._outcomes.highest_first[[0, -1]]
        least, most = sorted(self.decisions.cost[extremes])
        if result.mean is not None and not least - ROUNDING <= result.mean <= most + ROUNDING:
            result.reason += (
                " The figure lies outside the logged outcomes: reweighting is right on average,"
                " and overshoots when few decisions carry the weight."
            )

    @cached_property
    def _fitted_costs(self) -> Floats:
        return predict_costs(self.decisions)

    @cached_property
    def _outcomes(self) -> Outcomes:
        cost = self.decisions.cost
        as_logged = -cost if self.decisions.is_reward else cost
        return Outcomes(as_logged, Cells(self.decisions.action, self.model))

    @cached_property
    def _impossible(self) -> dict[int, np.ndarray]:
        """This marks, for each action that did not always have a chance, where it had none."""
        return {
            action: ~possible
            for action, possible in enumerate(self.propensities.possible.T)
            if not possible.all()
        }

    @cached_property
    def _ever_taken(self) -> np.ndarray:
        return ever_taken(self.decisions)
