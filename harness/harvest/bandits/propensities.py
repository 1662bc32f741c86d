"""A propensity is the chance that the logging policy had of doing what it did.

This module checks the propensities that a log gives, and estimates them where it gives none.
"""

from dataclasses import dataclass

import numpy as np

from harvest.bandits.decisions import Decisions
from harvest.bandits.regression import predict_actions
from harvest.core.arrays import Floats
from harvest.core.errors import InputError

# A check fails at this many standard errors, if the gap is also this large.
SIGNIFICANT = 4.5
MATERIAL = 0.05
# A fitted chance stands for none if it is under both this share of an even split,
NEGLIGIBLE_SHARE_OF_EVEN = 0.03
# and this share of the action's mean chance: an action that is rare everywhere had its chance.
NEGLIGIBLE_SHARE_OF_MEAN = 0.25


@dataclass(frozen=True)
class Propensities:
    """These are a log's propensities, with how they are known.

    `source` is "log", "config", "regression" or "none". `chosen` has the chance of the action that
    was taken at each decision, unless the source is "none". `possible` marks the actions (columns)
    that had a chance at each decision (a row), as far as is known.
    """

    source: str
    explanation: str
    chosen: Floats | None
    possible: np.ndarray


def ever_taken(decisions: Decisions) -> np.ndarray:
    """Mark the actions that the log took at least once."""
    return np.bincount(decisions.action, minlength=len(decisions.actions)) > 0


def taken_actions(decisions: Decisions) -> np.ndarray:
    """Mark, for each decision, the actions that it offered and that the log ever took."""
    taken = np.broadcast_to(ever_taken(decisions), (len(decisions), len(decisions.actions)))
    if decisions.offered is None:
        return taken
    return np.asarray(taken & decisions.offered)


def from_log(decisions: Decisions, chosen: Floats) -> Propensities:
    """Accept the propensities that were logged, unless the logged actions contradict them."""
    _check_against_actions(decisions, chosen)
    is_logged_action = decisions.action[:, None] == np.arange(len(decisions.actions))
    # Where the logged action was certain, no other had a chance.
    was_random = (chosen < 1)[:, None]
    possible = taken_actions(decisions) & (is_logged_action | was_random)
    explanation = "Probabilities come from the log, and agree with how often each action was taken."
    return Propensities("log", explanation, chosen, possible)


def _check_against_actions(decisions: Decisions, chosen: Floats) -> None:
    """Weighted by 1 / p, an action counts once a decision on average, or less if not offered."""
    count = len(decisions)
    mean_weight = np.bincount(decisions.action, 1 / chosen) / count
    mean_square = np.bincount(decisions.action, 1 / chosen**2) / count
    standard_error = np.sqrt(np.maximum(mean_square - 1, 0) / count)
    excess = mean_weight - 1 - np.maximum(SIGNIFICANT * standard_error, MATERIAL)
    worst = excess.argmax()
    if excess[worst] > 0:
        raise InputError(
            f"The logged probabilities contradict the log: {decisions.actions[worst]} was taken "
            f"{mean_weight[worst]:.2f} times as often as they allow. Each must be the chance of "
            "the action that was taken, and no rows may be filtered by action. "
            "For a table, `--probability none` estimates them instead."
        )


def from_regression(decisions: Decisions, why: str) -> Propensities:
    """Estimate propensities from the context. `why` is a sentence on why that is needed."""
    chances, model_name = predict_actions(decisions)
    floor = NEGLIGIBLE_SHARE_OF_EVEN / len(decisions.actions)
    chosen = chances[np.arange(len(decisions)), decisions.action]
    least_chance = np.minimum(floor, chances.mean(axis=0) * NEGLIGIBLE_SHARE_OF_MEAN)
    possible = taken_actions(decisions) & (chances >= least_chance)
    explanation = (
        f"{why} They were estimated from the log itself, by {model_name}. That is right only "
        "if nothing outside the context steered both the action and its outcome."
    )
    return Propensities("regression", explanation, np.maximum(chosen, floor), possible)


def shares_fit(action: np.ndarray, shares: Floats) -> bool:
    """Say whether the actions could be random draws with these chances."""
    observed = np.bincount(action, minlength=len(shares)) / len(action)
    standard_error = np.sqrt(shares * (1 - shares) / len(action))
    allowed = np.maximum(SIGNIFICANT * standard_error, MATERIAL * shares)
    return bool((np.abs(observed - shares) <= allowed).all())
