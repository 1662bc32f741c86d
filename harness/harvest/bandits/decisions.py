"""Reads any system's decisions: context, action, cost and, if it was logged, probability."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from harvest.bandits.vowpal_format import OFFERED, looks_like_vowpal, parse_vowpal
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.tables.columns import Role, find_column, likely_headings, require_column
from harvest.tables.quoting import quote_path
from harvest.tables.reader import Source, Table, parse_table, read_table
from harvest.tables.sources import joined, opened

MAX_ACTIONS = 1000
MAX_CATEGORIES = 100
# A column with this share of numbers is one of numbers, and its other cells are mistakes.
LEAST_SHARE_OF_NUMBERS = 0.95

ACTION = Role("action", ("action", "arm", "treatment", "variant", "choice"), any_suffix=True)
COST = Role("cost", ("cost", "loss"), any_suffix=True)
REWARD = Role("reward", ("reward", "payoff"), any_suffix=True)
PROBABILITY = Role(
    "probability",
    ("probability", "prob", "p", "propensity", "propensity_score", "pscore"),
    any_suffix=True,
)
# These tell rows apart, and say nothing that would hold for the next row.
_BOOKKEEPING = re.compile(r"id|index|row|unnamed_\d+|(date)?_?time(stamp)?|date|ts")


@dataclass(frozen=True)
class Decisions:
    """A log of decisions, with one row for each.

    `action` is a position in `actions`, and a reward is kept as a negative `cost`. `context` has
    numbers and categories. `offered` says which actions each decision had, where that varies.
    """

    actions: list[str]
    action: np.ndarray
    cost: Floats
    context: pl.DataFrame
    propensity: Floats | None = None
    offered: np.ndarray | None = None
    is_reward: bool = False

    def __len__(self) -> int:
        return len(self.action)

    def rows(self, part: slice | np.ndarray) -> "Decisions":
        """Return the decisions that a slice, a mask or some positions select."""
        context = self.context
        # A frame with no columns has no rows to select.
        if context.width:
            context = context[part if isinstance(part, slice) else np.arange(len(self))[part]]
        return replace(
            self,
            action=self.action[part],
            cost=self.cost[part],
            context=context,
            propensity=None if self.propensity is None else self.propensity[part],
            offered=None if self.offered is None else self.offered[part],
        )


@dataclass(frozen=True)
class Columns:
    """Which column plays which part, where its name does not say. `probability` may be "none"."""

    action: str | None = None
    cost: str | None = None
    reward: str | None = None
    probability: str | None = None
    context: Sequence[str] | None = None
    decimal: str | None = None


def read_decision_table(source: Source, columns: Columns) -> Table:
    """Read a table, or Vowpal Wabbit's text as one."""
    given = [columns.action, columns.cost, columns.reward, columns.probability]
    expected = likely_headings([ACTION, COST, REWARD, PROBABILITY], given)
    if not isinstance(source, str | Path) or columns.decimal:
        return read_table(source, expected, columns.decimal)
    with opened(source, "CSV, JSON Lines or Vowpal Wabbit text in UTF-8, or Parquet") as blocks:
        content = joined(blocks)
        if looks_like_vowpal(content.first_lines()):
            return parse_vowpal(quote_path(source), content)
        return parse_table(quote_path(source), content, expected, None)


def to_decisions(table: Table, columns: Columns, not_context: Sequence[str] = ()) -> Decisions:
    """Return a table's decisions. The columns in `not_context` were not known beforehand."""
    action = require_column(table, ACTION, columns.action).name
    outcome, is_reward = _find_outcome(table, columns)
    probability = None
    if columns.probability != "none":
        probability = find_column(table, PROBABILITY, columns.probability)

    labels = table.labels(action)
    table.require(action, labels.is_not_null(), "is not an action. Fill it in or remove the row")
    offers = _offers(table)
    actions = labels.unique()
    if offers is not None:
        actions = pl.concat([actions, offers.explode().drop_nulls()]).unique()
    actions = actions.sort()
    if len(actions) > MAX_ACTIONS:
        raise InputError(
            f"{table.source}: {action} has {len(actions):,} values, and the limit is "
            f"{MAX_ACTIONS:,} actions. Group them, or give another --action."
        )
    offered = None
    if offers is not None and not offers.has_nulls():
        offered = np.column_stack([offers.list.contains(name) for name in actions])

    taken = {action, outcome, OFFERED, *not_context, *PROBABILITY.usual}
    if probability:
        taken.add(probability.name)
    outcomes = table.every_number(outcome)
    return Decisions(
        actions=actions.to_list(),
        action=labels.cast(pl.Enum(actions)).to_physical().to_numpy().astype(np.intp),
        cost=-outcomes if is_reward else outcomes.copy(),
        context=read_context(table, columns.context, taken),
        propensity=_propensities(table, probability.name) if probability else None,
        offered=offered,
        is_reward=is_reward,
    )


def read_context(table: Table, named: Sequence[str] | None, taken: Collection[str]) -> pl.DataFrame:
    """Return the named columns, or else all that are not `taken` and could describe a new row."""
    if named is None:
        free = [name for name in table.cells.columns if name not in taken]
        names = sorted(name for name in free if not _BOOKKEEPING.fullmatch(name))
        context = [_context_column(table, name) for name in names]
        return pl.DataFrame([column for column in context if _recurs(column)])
    names = [table.column(name) for name in named]
    for name in names:
        if name in taken:
            raise InputError(f"{name} was not known before the decision, so it is not context.")
    return pl.DataFrame([_context_column(table, name) for name in dict.fromkeys(names)])


def _find_outcome(table: Table, columns: Columns) -> tuple[str, bool]:
    """Return the outcome's column, and whether it is a reward. Naming one kind hides the other."""
    cost = None
    if columns.cost or not columns.reward:
        cost = find_column(table, COST, columns.cost)
    reward = None
    if columns.reward or not columns.cost:
        reward = find_column(table, REWARD, columns.reward)
    if cost and not reward:
        return cost.name, False
    if reward and not cost:
        return reward.name, True
    raise InputError(
        f"{table.source}: which column is the outcome? Give either --cost (lower is better) "
        f"or --reward (higher is better). {table.listing}"
    )


def _offers(table: Table) -> pl.Series | None:
    """Return the list of actions that each decision had, if the table says."""
    if OFFERED not in table.cells:
        return None
    return table.cells[OFFERED].cast(pl.String).str.split("\n")


def _propensities(table: Table, name: str) -> Floats:
    values = table.every_number(name)
    checks = [
        (values >= 0, "is negative: a log-probability? Give the probability itself"),
        (values > 0, "cannot be the probability of an action that was taken. Was it rounded?"),
        (values <= 1, "is above 1: a percentage or a weight? Give a fraction, or add a % sign"),
    ]
    for holds, problem in checks:
        table.require(name, pl.Series(holds), problem)
    return values


def _context_column(table: Table, name: str) -> pl.Series:
    """Return a column as numbers if nearly every cell is one, and otherwise as categories."""
    numbers = table.numbers(name)
    missing = table.missing(name)
    filled = int((~missing).sum())
    if numbers.count() == 0 or numbers.count() < LEAST_SHARE_OF_NUMBERS * filled:
        return table.labels(name).set(missing, None)
    table.require(name, numbers.is_not_null() | missing, "is not a number, as the rest are")
    return numbers


def _recurs(column: pl.Series) -> bool:
    """Say whether a column's values recur enough to learn from, as an identifier's do not."""
    if column.dtype != pl.String:
        return True
    most_categories = max(2, min(MAX_CATEGORIES, len(column) / 2))
    return column.count() > 0 and column.n_unique() <= most_categories
