"""How likely the logging policy was to do what it did, and how that is known."""

from dataclasses import dataclass

import numpy as np

from harvest.bandits.decisions import Decisions
from harvest.bandits.regression import predict_actions
from harvest.core.arrays import Floats
from harvest.core.errors import InputError

# A check fails at this many standard errors, if the gap is also this large.
SIGNIFICANT = 4.5
MATERIAL = 0.05
# A fitted chance under this share of an even split stands for none.
NEGLIGIBLE = 0.03


@dataclass(frozen=True)
class Propensities:
    """`source` is log, config, regression or none. With none, there are no `chosen` chances.

    `possible` says which actions had a chance at each decision, as far as is known.
    """

    source: str
    explanation: str
    chosen: Floats | None
    possible: np.ndarray


def taken_actions(decisions: Decisions) -> np.ndarray:
    taken = np.bincount(decisions.action, minlength=len(decisions.actions)) > 0
    everywhere = np.broadcast_to(taken, (len(decisions), len(taken)))
    return everywhere if decisions.offered is None else everywhere & decisions.offered


def from_log(decisions: Decisions, chosen: Floats) -> Propensities:
    """Weighted by 1 / p, an action that always had a chance counts once a decision."""
    count = len(decisions)
    weights = np.bincount(decisions.action, 1 / chosen) / count
    squares = np.bincount(decisions.action, 1 / chosen**2) / count
    error = np.sqrt(np.maximum(squares - 1, 0) / count)
    if (excess := weights - 1 - np.maximum(SIGNIFICANT * error, MATERIAL)).max() > 0:
        action = excess.argmax()
        raise InputError(
            f"The logged probabilities contradict the log: {decisions.actions[action]} was taken "
            f"{weights[action]:.2f} times as often as they allow. Each must be the chance of the "
            "action that was taken, and no rows may be filtered by action. "
            "For a table, `--probability none` estimates them instead."
        )
    logged = decisions.action[:, None] == np.arange(len(decisions.actions))
    possible = taken_actions(decisions) & (logged | (chosen < 1)[:, None])
    explanation = "Probabilities come from the log, and agree with how often each action was taken."
    return Propensities("log", explanation, chosen, possible)


def from_regression(decisions: Decisions, why: str) -> Propensities:
    table, model = predict_actions(decisions)
    floor = NEGLIGIBLE / len(decisions.actions)
    chosen = table[np.arange(len(decisions)), decisions.action]
    # An action that is rare everywhere still had its chance.
    least = np.minimum(floor, table.mean(axis=0) / 4)
    explanation = (
        f"{why} They were estimated by cross-fitted regression ({model}), which is right only "
        "if nothing outside the context steered both the action and its outcome."
    )
    possible = taken_actions(decisions) & (table >= least)
    return Propensities("regression", explanation, np.maximum(chosen, floor), possible)


def shares_fit(action: np.ndarray, shares: Floats) -> bool:
    """Whether the actions could be draws with these chances."""
    seen = np.bincount(action, minlength=len(shares)) / len(action)
    error = np.sqrt(shares * (1 - shares) / len(action))
    return bool((np.abs(seen - shares) <= np.maximum(SIGNIFICANT * error, MATERIAL * shares)).all())
