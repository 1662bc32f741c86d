"""How much data K policies need: Equation 1 of "Harvesting Randomness to Optimize Distributed
Systems", and its bound for A/B testing. Outcomes are scaled to lie from 0 to 1."""

import math
from collections.abc import Sequence

import pandas as pd

from harvest.core.errors import InputError

# The paper says only "a small constant". This is the leading one of Bernstein's inequality.
CONSTANT = 2.0
USUAL_COUNTS = (1, 10, 100, 10_000, 1_000_000)


def plan(
    policies: Sequence[int] = (),
    *,
    epsilon: float = 0.1,
    error: float = 0.05,
    decisions: int | None = None,
    delta: float = 0.05,
    constant: float = CONSTANT,
) -> pd.DataFrame:
    """The decisions needed for `error`; or, given `decisions`, the error that they reach.

    `epsilon` is the least probability of any action, and 1 − `delta` the confidence.
    """
    for name, value in {"epsilon": epsilon, "error": error, "delta": delta}.items():
        if not 1e-12 <= value <= 1 or (name == "delta" and value == 1):
            raise InputError(f"{name} must be a fraction between 0 and 1, and is {value}.")
    if not all(1 <= count <= 1e100 for count in [*policies, 1 if decisions is None else decisions]):
        raise InputError("The numbers of policies and decisions must be at least 1.")
    if not 0 < constant <= 1e6:
        raise InputError(f"The constant must be positive, and is {constant}.")
    rows = []
    for count in policies or USUAL_COUNTS:
        confidence = math.log(count / delta)
        # Each is the squared error times the number of decisions.
        budgets = {
            "off_policy": constant / epsilon * confidence,
            "ab_test": constant**2 * count * confidence,
        }
        rows.append(
            {"policies": count}
            | {
                name: math.sqrt(budget / decisions) if decisions else math.ceil(budget / error**2)
                for name, budget in budgets.items()
            }
            | {"data_ratio": budgets["ab_test"] / budgets["off_policy"]}
        )
    return pd.DataFrame(rows)
