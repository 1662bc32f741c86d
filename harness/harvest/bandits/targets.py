"""A target policy's chance of each action, for each row of a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl

from harvest.bandits.decisions import Decisions
from harvest.bandits.interpreter import scores
from harvest.bandits.policy import TablePolicy
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.core.specs import parse_weights, policy_file
from harvest.tables.reader import Table

TargetSpec = str | TablePolicy | pd.Series | pd.DataFrame

CHOICES = "only:ACTION, random, random:A=3,B=1, column:NAME, columns:PREFIX"
_NAMED = "(random|uniform)$|(only|always|random|columns?):"
# A row of probabilities may miss 1 by this much.
ROUNDING = 0.011


@dataclass(frozen=True)
class Target:
    """`unlogged` is an action that the policy takes and the log does not have."""

    chances: Floats
    unlogged: str | None = None


def resolved(spec: TargetSpec) -> TargetSpec:
    """With a policy in place of its file's name."""
    if isinstance(spec, str) and not re.match(_NAMED, spec):
        return policy_file(spec, TablePolicy, CHOICES)
    return spec


def read_target(spec: TargetSpec, table: Table, decisions: Decisions) -> Target:
    """Of a `resolved` SPEC."""
    if isinstance(spec, str):
        return _from_text(spec, table, decisions)
    if isinstance(spec, TablePolicy):
        score = scored(spec, table)
        if decisions.offered is not None:
            offered = dict(zip(decisions.actions, decisions.offered.T, strict=True))
            for column, action in enumerate(spec.actions):
                score[:, column] = np.where(offered.get(action, False), score[:, column], np.inf)
        lowest = score.min(axis=1) == score.T
        return _aligned(spec.actions, (lowest / lowest.sum(axis=0)).T, decisions)
    if len(spec) != len(decisions):
        raise InputError(f"A policy has {len(spec):,} rows, and the log has {len(decisions):,}.")
    if isinstance(spec, pd.Series):
        return _deterministic(spec, decisions)
    return _aligned(list(map(str, spec.columns)), spec.to_numpy(float), decisions)


def scored(policy: TablePolicy, table: Table) -> Floats:
    is_category = {term.feature: term.equals is not None for term in policy.score if term.feature}
    context = []
    for feature, category in is_category.items():
        name = str(table.find("context", feature))
        if not category:
            known = table.numbers(name).is_not_null() | table.missing(name)
            table.require(name, known, "is not a number, and the policy needs one")
        context.append((table.labels(name) if category else table.numbers(name)).alias(feature))
    return scores(policy, pl.DataFrame(context), len(table.cells))


def _from_text(spec: str, table: Table, decisions: Decisions) -> Target:
    kind, _, rest = spec.partition(":")
    if spec in ("random", "uniform"):
        everything = np.ones((1, len(decisions.actions)))
        mass = everything if decisions.offered is None else decisions.offered
        return _aligned(decisions.actions, mass / mass.sum(1, keepdims=True), decisions)
    if kind in ("only", "always"):
        return _aligned([rest], np.ones((1, 1)), decisions)
    if kind == "random":
        weights = parse_weights(spec)
        shares = np.array([[*weights.values()]]) / (sum(weights.values()) or 1)
        return _aligned(list(weights), shares, decisions)
    if kind == "column":
        name = str(table.find("policy", rest))
        table.require(name, table.cells[name].is_not_null(), "is not an action. Fill it in")
        return _deterministic(table.labels(name).to_pandas(), decisions)
    names = [str(table.find("policy", rest + action)) for action in decisions.actions]
    return _aligned(decisions.actions, np.array([*map(table.every_number, names)]).T, decisions)


def _deterministic(choices: pd.Series, decisions: Decisions) -> Target:
    codes, values = pd.factorize(choices, use_na_sentinel=False)
    # One more name than the log has is enough to find one that it lacks.
    if len(values) > 2 * len(decisions.actions) + 1:
        raise InputError(f"{choices.name or 'A policy'} has many values that are not actions.")
    names = pd.Series(values).astype("string").fillna("(nothing)").tolist()
    return _aligned(names, (np.arange(len(names))[:, None] == codes).T, decisions)


def _aligned(names: Sequence[str], chances: np.ndarray, decisions: Decisions) -> Target:
    """`chances` has a column for each name, and a row for each decision or one for all."""
    known = {action.casefold(): place for place, action in enumerate(decisions.actions)}
    places, unlogged = [known.get(name.strip().casefold()) for name in names], None
    total = chances.sum(axis=1) if chances.flags.f_contiguous else chances @ np.ones(len(names))
    off = max(1 - total.min(), total.max() - 1)
    if not (chances.min(initial=0) >= 0 and off <= ROUNDING):
        raise InputError("A policy's probabilities must be 0 or more, and add up to 1 in each row.")
    table = chances
    if places != list(range(len(known))):
        table = np.zeros((len(chances), len(known)), order="F")
        for name, place, column in zip(names, places, chances.T, strict=True):
            if place is not None:
                table[:, place] += column
            elif column.any():
                unlogged = name
    table = table / total[:, None] if off > 1e-14 else table.astype(float, copy=False)
    return Target(np.broadcast_to(table, (len(decisions), len(known))), unlogged)
