"""Runs a bandit estimator on one target policy, and judges what the answer is worth."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harvest.bandits.decisions import Decisions
from harvest.bandits.estimators import ESTIMATORS, Trial
from harvest.bandits.propensities import MATERIAL, SIGNIFICANT, Propensities
from harvest.bandits.quantiles import Distribution, Outcomes, check_levels
from harvest.bandits.regression import predict_costs
from harvest.core.arrays import Floats
from harvest.core.estimates import Estimate, unknowable
from harvest.core.intervals import block_means, half_width

LEAST_EFFECTIVE_DECISIONS = 100
# A policy may put this share of its choices where fitted probabilities say the log never went.
STRAY_SHARE = 0.01


@dataclass
class OffPolicy:
    """One log, ready for many policies. `comparisons` is how many will be compared."""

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
        return self._fitted if self.predictions is None else self.predictions

    def estimate(self, policy: str, target: Floats, estimator: str) -> Estimate:
        decisions, chosen = self.decisions, self.propensities.chosen
        if chosen is None and estimator != "dm":
            return unknowable(policy, estimator, "the logging policy has no probabilities.")
        # With no probabilities, the weights only say which decisions match.
        trial = Trial(
            decisions.action, np.ones(len(decisions)) if chosen is None else chosen, target
        )
        if gap := self._gap(trial):
            return unknowable(policy, estimator, gap)

        terms = ESTIMATORS[estimator](trial, decisions.cost, self.model)
        mean, bias, spread = float(terms.mean()), 0.0, terms
        if estimator == "dm":
            # The model's terms vary little however wrong it is. Its error is what dr corrects.
            spread = ESTIMATORS["dr"](trial, decisions.cost, self.model)
            bias = abs(float(spread.mean()) - mean)
        result = Estimate(
            policy, estimator, "supported", "The log covers this policy's choices.", mean
        )
        blocks = block_means(spread)
        half, joint = (bias + half_width(blocks, count) for count in (1, self.comparisons))
        result.low, result.high = mean - half, mean + half
        result.simultaneous_low, result.simultaneous_high = mean - joint, mean + joint
        result.difference = difference = mean - self._logged_mean
        paired = bias + half_width(blocks - self._logged_blocks, self.comparisons)
        result.difference_low, result.difference_high = difference - paired, difference + paired
        result.effective_sample_size = trial.effective_sample_size
        if self.failed is not None:
            result.error_rate = float(np.average(self.failed, weights=trial.weight))
        self._add_quantiles(result, trial)
        self._judge(result)
        return result

    def _gap(self, trial: Trial) -> str | None:
        """Why the log says nothing of some of the target's choices, if so."""
        count, stray = len(trial.action), np.zeros(len(self._taken))
        for column, rows in self._impossible.items():
            stray[column] = trial.target[rows, column].sum() / count
        for action in np.flatnonzero((stray > 0) & ~self._taken):
            return f"the log never took {self.decisions.actions[action]}."
        if stray.sum() > (STRAY_SHARE if self.propensities.source == "regression" else 0):
            return (
                f"{stray.sum():.0%} of this policy's choices had no chance in the log, "
                f"mostly {self.decisions.actions[stray.argmax()]}."
            )
        if not trial.total:
            return "the log never chose as this policy does."
        # Where every choice had a chance, the weights average 1.
        shortfall = 1 - trial.total / count
        error = np.sqrt(max(trial.squares - trial.total**2 / count, 0)) / count
        enough = count >= LEAST_EFFECTIVE_DECISIONS
        if (
            self.propensities.source == "log"
            and enough
            and shortfall > max(SIGNIFICANT * error, MATERIAL)
        ):
            return f"about {shortfall:.0%} of this policy's choices had no chance in the log."
        return None

    def _add_quantiles(self, result: Estimate, trial: Trial) -> None:
        """Quantiles are of the outcome as logged. Like the rest, a reward's are kept negated."""
        distribution = Distribution(trial, self._outcomes, result.estimator)
        for level in {0.99, *self.levels}:
            found = distribution.quantile(level)
            if self.decisions.is_reward:
                result.set_quantile(level, -found.value, -found.high, -found.low)
            else:
                result.set_quantile(level, found.value, found.low, found.high)

    def _judge(self, result: Estimate) -> None:
        least, most = sorted(self.decisions.cost[self._outcomes.order[[0, -1]]])
        size = result.effective_sample_size or 0
        if self.propensities.chosen is None:
            result.verdict = "extrapolated"
            result.reason = "With no probabilities, nothing can check the model."
        elif size < LEAST_EFFECTIVE_DECISIONS:
            result.verdict = "extrapolated"
            result.reason = (
                f"It rests on about {size:.0f} decisions, too few to trust its interval."
            )
        if result.mean is not None and not least - 1e-9 <= result.mean <= most + 1e-9:
            result.reason += (
                " The figure lies outside the logged outcomes: reweighting is right on average,"
                " and overshoots when few decisions carry the weight."
            )

    @cached_property
    def _fitted(self) -> Floats:
        return predict_costs(self.decisions)

    @cached_property
    def _outcomes(self) -> Outcomes:
        sign = -1 if self.decisions.is_reward else 1
        return Outcomes(sign * self.decisions.cost, self.decisions.action, self.model)

    @cached_property
    def _impossible(self) -> dict[int, np.ndarray]:
        """For each action that did not always have a chance, the decisions where it had none."""
        columns = enumerate(self.propensities.possible.T)
        return {action: ~possible for action, possible in columns if not possible.all()}

    @cached_property
    def _taken(self) -> np.ndarray:
        return np.bincount(self.decisions.action, minlength=len(self.decisions.actions)) > 0
