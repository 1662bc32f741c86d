"""Chooses which policy to recommend, if any."""

from collections.abc import Sequence
from dataclasses import dataclass

from harvest.balancing.estimate.baseline import Baseline
from harvest.balancing.estimate.replayed import Prediction
from harvest.core.estimates import NEAR_TIE, Estimate


@dataclass(frozen=True)
class Advice:
    """What to do about an upstream. With no `change`, keep what runs."""

    # The estimate of what runs today, if that could be replayed.
    current: Estimate | None = None
    # The estimate of the policy to export, and what that policy is like.
    change: Estimate | None = None
    in_lua: bool = False
    unguarded: bool = False
    # The policy that won among those asked for. The change is that, or the same with a guard.
    winner: str | None = None
    # The best stock directive that beats what runs, unless it is the change itself.
    without_lua: Estimate | None = None
    without_lua_is_unguarded: bool = False
    # The directive that stands in the way of any change.
    stickiness: str = ""


def best_change(baseline: Baseline, policies: Sequence[Prediction]) -> Prediction | None:
    """Return the cheapest policy that beats what runs.

    A near tie goes to a policy that is safe from failing servers, and then to the first.
    """
    better = [policy for policy in policies if baseline.is_beaten_by(policy)]
    if not better:
        return None
    enough = (1 + NEAR_TIE) * min(map(baseline.cost, better))
    near_best = [policy for policy in better if baseline.cost(policy) <= enough]
    return min(near_best, key=lambda policy: policy.candidate.unguarded)


def advise(
    baseline: Baseline,
    policies: Sequence[Prediction],
    winner: Prediction | None,
    change: Prediction | None,
) -> Advice:
    """Describe a change, and look among `policies` for an alternative that needs no Lua."""
    current = baseline.replayed.estimate if baseline.replayed else None
    stock = best_change(baseline, [policy for policy in policies if not policy.candidate.in_lua])
    if stock is change:
        stock = None
    return Advice(
        current=current,
        change=change.estimate if change else None,
        winner=winner.name if winner else None,
        in_lua=change is not None and change.candidate.in_lua,
        unguarded=change is not None and change.candidate.unguarded,
        without_lua=stock.estimate if stock else None,
        without_lua_is_unguarded=stock is not None and stock.candidate.unguarded,
        stickiness=baseline.stickiness,
    )
