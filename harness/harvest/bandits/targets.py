"""A target is a policy to be estimated, as its chance of each action at each logged decision.

This module makes one from each of the ways in which a user can give a policy.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harvest.bandits.decisions import Decisions
from harvest.bandits.interpreter import scores
from harvest.bandits.policy import TablePolicy
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.core.specs import parse_weights, policy_file
from harvest.tables.reader import Table

TargetSpec = str | TablePolicy | pd.Series | pd.DataFrame

CHOICES = "only:ACTION, random, random:A=3,B=1, column:NAME, columns:PREFIX"
# Any other SPEC is the name of a policy file.
_BUILT_IN = re.compile(r"(random|uniform)$|(only|always|random|columns?):")
# A row of probabilities may miss 1 by this much, as it does when they have two decimals.
ROUNDING = 0.011
# A row that misses 1 by less than this needs no rescaling.
FLOAT_ERROR = 1e-14


@dataclass(frozen=True)
class Target:
    """A target has a chance for each decision (a row) and each of the log's actions (a column).

    `unlogged` names an action that the policy takes and the log does not have, if there is one.
    """

    chances: Floats
    unlogged: str | None = None


def with_file_loaded(spec: TargetSpec) -> TargetSpec:
    """Return the policy in the file that a SPEC names, or any other SPEC as it is."""
    if isinstance(spec, str) and not _BUILT_IN.match(spec):
        return policy_file(spec, TablePolicy, CHOICES)
    return spec


def read_target(spec: TargetSpec, table: Table, decisions: Decisions) -> Target:
    """Make the target for a SPEC, whose file, if it names one, has been loaded."""
    if isinstance(spec, str):
        return _from_text(spec, table, decisions)
    if isinstance(spec, TablePolicy):
        return _from_policy(spec, table, decisions)
    if len(spec) != len(decisions):
        raise InputError(f"A policy has {len(spec):,} rows, and the log has {len(decisions):,}.")
    if isinstance(spec, pd.Series):
        return _from_choices(spec, decisions)
    names = [str(name) for name in spec.columns]
    return _from_chances(names, spec.to_numpy(float), decisions)


def numbers_by_action(table: Table, prefix: str, actions: Sequence[str]) -> Floats:
    """Read the columns that are named by a prefix and an action, in the order of the actions."""
    names = [table.column(prefix + action) for action in actions]
    return np.array([table.every_number(name) for name in names]).T


def _from_text(spec: str, table: Table, decisions: Decisions) -> Target:
    if spec in ("random", "uniform"):
        return _uniform(decisions)
    kind, _, argument = spec.partition(":")
    if kind in ("only", "always"):
        return _from_chances([argument], np.ones((1, 1)), decisions)
    if kind == "random":
        weights = parse_weights(spec)
        shares = np.array([list(weights.values())]) / (sum(weights.values()) or 1)
        return _from_chances(list(weights), shares, decisions)
    if kind == "column":
        name = table.column(argument)
        table.require(name, table.cells[name].is_not_null(), "is not an action. Fill it in")
        return _from_choices(table.labels(name).to_pandas(), decisions)
    chances = numbers_by_action(table, argument, decisions.actions)
    return _from_chances(decisions.actions, chances, decisions)


def _uniform(decisions: Decisions) -> Target:
    offered = decisions.offered
    if offered is None:
        offered = np.ones((1, len(decisions.actions)))
    chances = offered / offered.sum(axis=1, keepdims=True)
    return _from_chances(decisions.actions, chances, decisions)


def _from_policy(policy: TablePolicy, table: Table, decisions: Decisions) -> Target:
    """The policy takes the offered action with the lowest score, and splits ties evenly."""
    score = scores(policy, table)
    if decisions.offered is not None:
        offered = dict(zip(decisions.actions, decisions.offered.T, strict=True))
        for column, action in enumerate(policy.actions):
            score[:, column] = np.where(offered.get(action, False), score[:, column], np.inf)
    is_lowest = score.min(axis=1) == score.T
    chances = (is_lowest / is_lowest.sum(axis=0)).T
    return _from_chances(policy.actions, chances, decisions)


def _from_choices(choices: pd.Series, decisions: Decisions) -> Target:
    """The policy is sure to take the action that each row names."""
    codes, values = pd.factorize(choices, use_na_sentinel=False)
    # Each value takes a column. This leaves room for two spellings of each action, and one more.
    if len(values) > 2 * len(decisions.actions) + 1:
        raise InputError(f"{choices.name or 'A policy'} has many values that are not actions.")
    names = pd.Series(values).astype("string").fillna("(nothing)").tolist()
    is_chosen = np.arange(len(names))[:, None] == codes
    return _from_chances(names, is_chosen.T, decisions)


def _from_chances(names: Sequence[str], chances: np.ndarray, decisions: Decisions) -> Target:
    """`chances` has a column for each name, and a row for each decision or one row for all."""
    totals = _row_totals(chances)
    worst_miss = max(1 - totals.min(), totals.max() - 1)
    if not (chances.min(initial=0) >= 0 and worst_miss <= ROUNDING):
        raise InputError("A policy's probabilities must be 0 or more, and add up to 1 in each row.")
    aligned, unlogged = _in_order_of_actions(names, chances, decisions.actions)
    if worst_miss > FLOAT_ERROR:
        aligned = aligned / totals[:, None]
    shape = (len(decisions), len(decisions.actions))
    return Target(np.broadcast_to(aligned.astype(float, copy=False), shape), unlogged)


def _row_totals(chances: np.ndarray) -> np.ndarray:
    if chances.flags.f_contiguous:
        return np.asarray(chances.sum(axis=1))
    # numpy is slow to add along short rows, and a product is not.
    return np.asarray(chances @ np.ones(chances.shape[1]))


def _in_order_of_actions(
    names: Sequence[str], chances: np.ndarray, actions: Sequence[str]
) -> tuple[np.ndarray, str | None]:
    """Return a column for each of the log's actions, and a name with a chance that is not one."""
    place_of = {action.casefold(): place for place, action in enumerate(actions)}
    places = [place_of.get(name.strip().casefold()) for name in names]
    if places == list(range(len(actions))):
        return chances, None
    aligned = np.zeros((len(chances), len(actions)), order="F")
    unlogged = None
    for name, place, column in zip(names, places, chances.T, strict=True):
        if place is not None:
            aligned[:, place] += column
        elif column.any():
            unlogged = name
    return aligned, unlogged
