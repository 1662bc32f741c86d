"""The policy that wrote the log stays, unless the log shows that another is better."""

from pathlib import Path

from harvest.bandits.policy import TablePolicy
from harvest.core.estimates import Estimate

# An evaluation gives this name to the policy that was just trained.
LEARNED = "learned"


def beats_the_log(estimate: Estimate, is_reward: bool = False) -> bool:
    """Say whether the log supports an estimate, and its whole interval is an improvement."""
    if estimate.verdict != "supported":
        return False
    if is_reward:
        return estimate.difference_low is not None and estimate.difference_low > 0
    return estimate.difference_high is not None and estimate.difference_high < 0


def save_if_better(policy: TablePolicy, better: bool, path: Path) -> str:
    """Write a learned policy's file if it is `better` than the log, and say what was done."""
    if not better:
        return (
            "The log does not show that the learned policy is better than the one that runs, "
            f"so {path} was not written."
        )
    policy.save(path)
    return f"The learned policy is in {path}."
