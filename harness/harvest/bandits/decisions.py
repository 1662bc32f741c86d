"""Any system's decisions: context, action, cost and, if it was logged, probability."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from harvest.bandits.vowpal_format import OFFERED, looks_like_vowpal, parse_vowpal
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.tables.quoting import quote_path
from harvest.tables.reader import Source, Table, parse_table, read_table
from harvest.tables.sources import joined, opened

MAX_ACTIONS = 1000
MAX_CATEGORIES = 100
USUAL_NAMES = {
    "action": ("action", "arm", "treatment", "variant", "choice"),
    "cost": ("cost", "loss"),
    "reward": ("reward", "payoff"),
    "probability": ("probability", "prob", "p", "propensity", "propensity_score", "pscore"),
}
# These tell rows apart, and say nothing that would hold for the next row.
_BOOKKEEPING = re.compile(r"id|index|row|unnamed_\d+|(date)?_?time(stamp)?|date|ts")


@dataclass(frozen=True)
class Decisions:
    """`action` indexes `actions`. A reward is kept as a negative cost.

    `context` has numbers and categories. `offered` says which actions each decision had,
    where that varies.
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
        return replace(
            self,
            action=self.action[part],
            cost=self.cost[part],
            context=self.context[part if isinstance(part, slice) else np.arange(len(self))[part]]
            if self.context.width
            else self.context,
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
    given = (columns.action, columns.cost, columns.reward, columns.probability)
    expected = [*filter(None, given), *(name for names in USUAL_NAMES.values() for name in names)]
    if not isinstance(source, str | Path) or columns.decimal:
        return read_table(source, expected, columns.decimal)
    with opened(source, "CSV, JSON Lines or Vowpal Wabbit text in UTF-8, or Parquet") as blocks:
        content = joined(blocks)
        if looks_like_vowpal(content.first_lines()):
            return parse_vowpal(quote_path(source), content)
        return parse_table(quote_path(source), content, expected, None)


def to_decisions(table: Table, columns: Columns, not_context: Sequence[str] = ()) -> Decisions:
    def column(role: str) -> str | None:
        return table.find(role, getattr(columns, role), USUAL_NAMES[role])

    action = column("action")
    cost = None if columns.reward and not columns.cost else column("cost")
    reward = None if columns.cost and not columns.reward else column("reward")
    probability = None if columns.probability == "none" else column("probability")
    if action is None:
        raise InputError(
            f"{table.source}: which column is the action? Give --action. {table.listing}"
        )
    outcome = cost or reward
    if outcome is None or (cost and reward):
        raise InputError(
            f"{table.source}: which column is the outcome? Give either --cost (lower is better) "
            f"or --reward (higher is better). {table.listing}"
        )

    labels = table.labels(action)
    table.require(action, labels.is_not_null(), "is not an action. Fill it in or remove the row")
    offers = (
        table.cells.get_column(OFFERED, default=labels.clear(1)).cast(pl.String).str.split("\n")
    )
    names = pl.concat([labels.unique(), offers.explode().drop_nulls()]).unique().sort()
    if len(names) > MAX_ACTIONS:
        raise InputError(
            f"{table.source}: {action} has {len(names):,} values, and the limit is "
            f"{MAX_ACTIONS:,} actions. Group them, or give another --action."
        )
    offered = None
    if not offers.has_nulls():
        offered = np.column_stack([offers.list.contains(name) for name in names])

    taken = {action, outcome, probability, OFFERED, *not_context, *USUAL_NAMES["probability"]}
    return Decisions(
        actions=names.to_list(),
        action=labels.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.intp),
        cost=table.every_number(outcome) * (-1 if reward else 1),
        context=read_context(table, columns.context, taken),
        propensity=_propensities(table, probability) if probability else None,
        offered=offered,
        is_reward=bool(reward),
    )


def _propensities(table: Table, name: str) -> Floats:
    values = table.every_number(name)
    for holds, problem in [
        (values >= 0, "is negative: a log-probability? Give the probability itself"),
        (values > 0, "cannot be the probability of an action that was taken. Was it rounded?"),
        (values <= 1, "is above 1: a percentage or a weight? Give a fraction, or add a % sign"),
    ]:
        table.require(name, pl.Series(holds), problem.removesuffix("."))
    return values


def read_context(table: Table, named: Sequence[str] | None, taken: set[str | None]) -> pl.DataFrame:
    """The named columns, or else all that are left and could describe a future decision."""
    if named is None:
        left = [n for n in table.cells.columns if n not in taken and not _BOOKKEEPING.fullmatch(n)]
        found = [context_column(table, name) for name in sorted(left)]
        return pl.DataFrame([column for column in found if _recurs(column)])
    found = [context_column(table, table.find("context", name) or name) for name in named]
    for column in found:
        if column.name in taken:
            raise InputError(
                f"{column.name} was not known before the decision, so it is not context."
            )
    return pl.DataFrame(found)


def context_column(table: Table, name: str) -> pl.Series:
    """Numbers where nearly every cell is one, and else categories."""
    numbers, missing = table.numbers(name), table.missing(name)
    if numbers.count() == 0 or numbers.count() < 0.95 * int((~missing).sum()):
        return table.labels(name).set(missing, None)
    table.require(name, numbers.is_not_null() | missing, "is not a number, as the rest are")
    return numbers


def _recurs(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return True
    return column.count() > 0 and column.n_unique() <= max(2, min(MAX_CATEGORIES, len(column) / 2))
