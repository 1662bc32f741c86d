"""A target policy's chance of each action, for each row of a table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl

from harvest.arrays import Floats
from harvest.errors import InputError
from harvest.logs.decisions import Decisions
from harvest.logs.tables import Table
from harvest.policies.formats.table import FittedTo, TablePolicy
from harvest.policies.specs import parse_weights, policy_file
from harvest.policies.table import scores

TargetSpec = str | TablePolicy | pd.Series | pd.DataFrame

CHOICES = "only:ACTION, random, random:A=3,B=1, column:NAME, columns:PREFIX"


@dataclass(frozen=True)
class Target:
    """`unlogged` is an action that the policy takes and the log does not have."""

    chances: Floats
    unlogged: str | None = None
    fitted_to: FittedTo | None = None


def read_target(spec: TargetSpec, table: Table, decisions: Decisions) -> Target:
    if isinstance(spec, str):
        return _from_text(spec, table, decisions)
    if isinstance(spec, TablePolicy):
        score = scored(spec, table)
        if decisions.offered is not None:
            offered = dict(zip(decisions.actions, decisions.offered.T, strict=True))
            for column, action in enumerate(spec.actions):
                score[:, column] = np.where(offered.get(action, False), score[:, column], np.inf)
        lowest = score.min(axis=1) == score.T
        target = _aligned(
            dict(zip(spec.actions, lowest / lowest.sum(axis=0), strict=True)), decisions
        )
        return Target(target.chances, target.unlogged, spec.fitted_to)
    if len(spec) != len(decisions):
        raise InputError(f"A policy has {len(spec):,} rows, and the log has {len(decisions):,}.")
    if isinstance(spec, pd.Series):
        return _deterministic(pl.Series(spec.astype("string").fillna("(nothing)")), decisions)
    return _aligned({str(name): spec[name].to_numpy(float) for name in spec}, decisions)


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
    kind, colon, rest = spec.partition(":")
    if spec in ("random", "uniform"):
        mass = (
            np.ones((1, len(decisions.actions))) if decisions.offered is None else decisions.offered
        )
        return _aligned(
            dict(zip(decisions.actions, (mass / mass.sum(1, keepdims=True)).T, strict=True)),
            decisions,
        )
    if colon and kind in ("only", "always"):
        return _aligned({rest: 1.0}, decisions)
    if colon and kind == "random":
        weights = parse_weights(spec)
        return _aligned(
            {a: w / (sum(weights.values()) or 1) for a, w in weights.items()}, decisions
        )
    if colon and kind == "column":
        name = str(table.find("policy", rest))
        table.require(name, table.cells[name].is_not_null(), "is not an action. Fill it in")
        return _deterministic(table.labels(name), decisions)
    if colon and kind == "columns":
        names = {action: str(table.find("policy", rest + action)) for action in decisions.actions}
        return _aligned({action: table.every_number(n) for action, n in names.items()}, decisions)
    return read_target(policy_file(spec, TablePolicy, CHOICES), table, decisions)


def _deterministic(choices: pl.Series, decisions: Decisions) -> Target:
    # One more name than the log has is enough to find one that it lacks.
    names = choices.unique().sort().head(2 * len(decisions.actions) + 1)
    if choices.n_unique() > len(names):
        raise InputError(f"{choices.name or 'A policy'} has many values that are not actions.")
    return _aligned({name: (choices == name).to_numpy() for name in names}, decisions)


def _aligned(chances: dict[str, Floats] | dict[str, float], decisions: Decisions) -> Target:
    places = {action.casefold(): place for place, action in enumerate(decisions.actions)}
    rows = max(np.size(chance) for chance in chances.values())
    table, total, unlogged = np.zeros((rows, len(places))), np.zeros(rows), None
    for action, chance in chances.items():
        total += chance
        if (place := places.get(action.strip().casefold())) is not None:
            table[:, place] += chance
        elif np.any(chance):
            unlogged = action
    if (table < 0).any() or not np.allclose(total, 1, atol=0.011):
        raise InputError("A policy's probabilities must be 0 or more, and add up to 1 in each row.")
    return Target(np.broadcast_to(table / total[:, None], (len(decisions), len(places))), unlogged)
