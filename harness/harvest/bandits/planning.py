"""This module says how much data it takes to compare K policies, from one log or by A/B tests.

The bounds are Equation 1 of "Harvesting Randomness to Optimize Distributed Systems", and its
counterpart for A/B testing. With N decisions and outcomes scaled to lie from 0 to 1, the errors are

    from one log    sqrt(C / (ε N) · log(K / δ))
    by A/B tests    C · sqrt(K / N · log(K / δ))

Every policy reuses the one log, whereas A/B tests divide the decisions among the policies.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from harvest.core.errors import InputError

# The paper says only "a small constant". This is the leading one of Bernstein's inequality.
CONSTANT = 2.0
USUAL_COUNTS = (1, 10, 100, 10_000, 1_000_000)
# Within these limits, no bound overflows.
LEAST_FRACTION = 1e-12
MOST_COUNT = 1e100
MOST_CONSTANT = 1e6


class PlanRow(NamedTuple):
    """A row has the decisions needed, or the error reached, for one number of policies."""

    policies: int
    off_policy: float
    ab_test: float
    data_ratio: float


def plan(
    policies: Sequence[int] = (),
    *,
    epsilon: float = 0.1,
    error: float = 0.05,
    decisions: int | None = None,
    delta: float = 0.05,
    constant: float = CONSTANT,
) -> pd.DataFrame:
    """Return the decisions needed for `error` or, given `decisions`, the error that they reach.

    `epsilon` is the least probability of any action, and 1 − `delta` the confidence.
    """
    _check_fractions(epsilon=epsilon, error=error, delta=delta)
    counts = list(policies) if decisions is None else [*policies, decisions]
    if not all(1 <= count <= MOST_COUNT for count in counts):
        raise InputError("The numbers of policies and decisions must be at least 1.")
    if not 0 < constant <= MOST_CONSTANT:
        raise InputError(f"The constant must be positive, and is {constant}.")

    def solve(bound: float) -> float:
        """A bound is the squared error times the number of decisions. One of those is given."""
        if decisions is None:
            return math.ceil(bound / error**2)
        return math.sqrt(bound / decisions)

    rows = []
    for count in policies or USUAL_COUNTS:
        confidence = math.log(count / delta)
        off_policy = constant / epsilon * confidence
        ab_test = constant**2 * count * confidence
        rows.append(PlanRow(count, solve(off_policy), solve(ab_test), ab_test / off_policy))
    return pd.DataFrame(rows)


def _check_fractions(**fractions: float) -> None:
    for name, value in fractions.items():
        # A delta of 1 asks for no confidence at all.
        if not LEAST_FRACTION <= value <= 1 or (name == "delta" and value == 1):
            raise InputError(f"{name} must be a fraction between 0 and 1, and is {value}.")
