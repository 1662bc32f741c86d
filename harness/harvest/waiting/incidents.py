"""Incidents: how long a machine was given, and whether it came back or was rebooted."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from harvest.bandits.decisions import read_context
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.tables.durations import (
    SECONDS,
    UNITS,
    Durations,
    holds_dates,
    read_durations,
    spelled_seconds,
    split_unit,
    time_between,
)
from harvest.tables.reader import Table, plain_name
from harvest.waiting.columns import OUTCOMES, WaitColumns, find_role, known_afterwards

_ANSWERS = dict.fromkeys(["yes", "y", "true", "t", "1"], True) | dict.fromkeys(
    ["no", "n", "false", "f", "0"], False
)


@dataclass(frozen=True)
class Waits:
    """The wait `ended` when the machine came back, or else when its reboot began.

    Times are seconds, and `unit` is the one to show them in. If it is None, the table named no
    unit and they are as it had them. `reboot` is NaN where none was needed and none is given.
    """

    ended: Floats
    came_back: np.ndarray
    reboot: Floats
    weight: Floats
    context: pl.DataFrame
    longest: float
    unit: str | None = None

    def __len__(self) -> int:
        return len(self.ended)

    @property
    def downtime(self) -> Floats:
        return self.weight * np.where(self.came_back, self.ended, self.ended + self.reboot)

    def rows(self, part: np.ndarray) -> "Waits":
        columns = [
            "ended",
            "came_back",
            "reboot",
            "weight",
            *["context"] * bool(self.context.width),
        ]
        return replace(self, **{name: getattr(self, name)[part] for name in columns})

    def label(self, wait: float) -> str:
        return f"{wait / SECONDS[self.unit or 's']:.10g}{self.unit or ''}"

    def parse(self, wait: str | float) -> float:
        """A bare number is in the table's unit."""
        given = _one_time(str(wait), 1)
        if given is None:
            raise InputError(f"{wait!r} is not a wait. Write it as 5, 90s or 4.5min.")
        if given.unit and not self.unit:
            raise InputError(f"The table's times have no unit to compare {wait} with. Give --unit.")
        return round(float(given.values[0]) * SECONDS[given.unit or self.unit or "s"], 6)


def to_waits(table: Table, columns: WaitColumns) -> Waits:
    waited, recovery = (_required(table, columns, role) for role in ("waited", "recovery"))
    flag, weight = (find_role(table, columns, role) for role in ("came-back", "weight"))
    constant = _constant_reboot(table, columns)
    reboot = "--reboot-cost" if constant else _required(table, columns, "reboot-cost")
    times = {
        waited: read_durations(table, waited),
        recovery: _recoveries(table, columns, recovery),
        reboot: constant or read_durations(table, reboot),
    }
    seconds, unit = _in_one_unit(table, times, columns.unit, waited)
    limit, back, cost = (seconds[name] for name in (waited, recovery, reboot))

    in_time = ~np.isnan(back) & ~(back > limit)
    came_back = _flags(table, flag) if flag else in_time
    if not flag and in_time.all():
        raise InputError(
            f"{table.source}: every row has a time in {recovery}, so none shows a reboot. "
            f"Give --came-back, a column of yes and no. {table.listing}"
        )
    for name, holds, problem in [
        (recovery, ~came_back | ~np.isnan(back), "is no time, yet the machine came back. Add it"),
        (recovery, ~came_back | in_time, f"is after {waited}, yet it came back. Check the units"),
        (waited, came_back | ~np.isnan(limit), "is no time, yet it was rebooted. Add it"),
        (reboot, came_back | ~np.isnan(cost), "is no time, yet it was rebooted. Add it"),
    ]:
        table.require(name, pl.Series(holds), problem)
    # Beside a machine that came back, a cost of 0 says only that no reboot was needed.
    cost = np.where(came_back & (cost == 0) & (cost[~came_back] > 0).any(), np.nan, cost)
    if not (cost > 0).any() and not constant:
        raise InputError(
            f"{table.source}: {reboot} never says what a reboot costs. "
            "Give a time, as in --reboot-cost 8min."
        )
    weights = table.every_number(weight) if weight else np.ones(len(limit))
    if weight:
        table.require(weight, pl.Series((weights >= 0) & weights.any()), "is not a number of VMs")

    ended = np.where(came_back, back, limit)
    taken = {waited, recovery, flag, columns.started and plain_name(columns.started)}
    # Costs that are there even where no reboot happened were known beforehand.
    if np.isnan(cost).any() or len(np.unique(cost[came_back])) < 2:
        taken.add(reboot)
    if columns.context is None:
        taken.update(known_afterwards(table))
    downtime = ended + np.where(came_back, 0, cost)
    context = read_context(table, columns.context, taken)
    if columns.context is None:
        outcomes = [ended, downtime, downtime * weights]
        context = context.drop(c.name for c in context if _gives_away(c, came_back, outcomes))
    longest = float(np.fmax(limit, ended).max())
    if longest == 0:
        raise InputError(f"{table.source}: {waited} is always 0, so no wait can be known.")
    return Waits(ended, came_back, cost, weights, context, longest, unit)


def _required(table: Table, columns: WaitColumns, role: str) -> str:
    asked = {
        "waited": "how long each machine was given",
        "recovery": "when a machine came back (it may be the same as --waited)",
        "reboot-cost": "how long a reboot takes (or give one time, such as 8min)",
    }
    if (name := find_role(table, columns, role)) is None:
        raise InputError(
            f"{table.source}: which column says {asked[role]}? Give --{role}. {table.listing}"
        )
    return name


def _one_time(text: str, count: int) -> Durations | None:
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text.strip()):
        return Durations(np.full(count, float(text)), None)
    seconds = spelled_seconds(text)
    return None if seconds is None else Durations(np.full(count, float(seconds)), "s")


def _constant_reboot(table: Table, columns: WaitColumns) -> Durations | None:
    return _one_time(str(columns.reboot_cost or ""), len(table.cells))


def _recoveries(table: Table, columns: WaitColumns, name: str) -> Durations:
    if not holds_dates(table, name):
        return read_durations(table, name)
    if (started := find_role(table, columns, "started")) is None:
        raise InputError(
            f"{table.source}: {name} has dates. Give --started, the column that says when each "
            f"machine went down. {table.listing}"
        )
    return time_between(table, started, name)


def _in_one_unit(
    table: Table, times: dict[str, Durations], given: str | None, waited: str
) -> tuple[dict[str, Floats], str | None]:
    """A column with no unit takes the one that the other headings agree on."""
    headed = {name: split_unit(name)[1] for name in times}
    stated = {headed[name] or "?" for name, column in times.items() if column.unit}
    usual = UNITS[given.lower()] if given else min(stated) if len(stated) == 1 else None
    bare = [name for name, column in times.items() if column.unit is None]
    if bare and stated and usual not in SECONDS:
        raise InputError(
            f"{table.source}: {bare[0]} has no unit, and other times do. Give it, as in --unit min."
        )
    seconds = {
        name: np.round(column.values * SECONDS[column.unit or usual or "s"], 6)
        for name, column in times.items()
    }
    if waited in bare or headed[waited]:
        return seconds, headed[waited] or usual
    return seconds, "min" if np.nanmax(seconds[waited], initial=0) >= 120 else "s"


def _flags(table: Table, name: str) -> np.ndarray:
    inverted = bool(re.search("reboot|restart", name))
    meanings = {word: answer != inverted for word, answer in _ANSWERS.items()} | OUTCOMES
    words = table.labels(name).str.to_lowercase()
    flags = words.replace_strict(meanings, default=None, return_dtype=pl.Boolean)
    table.require(name, flags.is_not_null(), "does not say if it came back. Write yes or no")
    return flags.to_numpy()


def _gives_away(column: pl.Series, came_back: np.ndarray, outcomes: list[Floats]) -> bool:
    """Whether a column is the outcome under another name, which no policy could have read."""
    filled = column.is_not_null().to_numpy()
    if not filled.all() and len(np.unique(filled == came_back)) == 1:
        return True
    if column.dtype == pl.String or column.n_unique() < 10:
        return False
    values = column.to_numpy()[filled]
    with np.errstate(invalid="ignore", divide="ignore"):
        return any(np.corrcoef(values, outcome[filled])[0, 1] > 0.999 for outcome in outcomes)
