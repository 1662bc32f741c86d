"""Reads incidents: how long a machine was given, and whether it came back or was rebooted."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from harvest.bandits.decisions import read_context
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.tables.columns import Column, find_column, require_column
from harvest.tables.dates import SPREADSHEET_DAYS, holds_dates, time_between
from harvest.tables.durations import Durations, read_durations, spelled_seconds
from harvest.tables.reader import Table, plain_name
from harvest.tables.units import TIME
from harvest.waiting.columns import (
    OUTCOMES,
    REBOOT_COST,
    RECOVERY,
    STARTED,
    WAITED,
    WEIGHT,
    WaitColumns,
    find_flag,
    known_afterwards,
)

# Times are rounded to microseconds, so that one time in two units compares as equal.
DECIMALS = 6
# A bare number above this is a moment since 1970, for no machine was down so long.
LEAST_SINCE_1970 = 1e9
# Waits that were spelled out are shown in minutes if the longest has this many seconds.
LEAST_TO_SHOW_MINUTES = 120
# A column that follows an outcome this closely, over this many values, is that outcome.
GIVEAWAY_CORRELATION = 0.999
GIVEAWAY_VALUES = 10

_ANSWERS = {
    **dict.fromkeys(["yes", "y", "true", "t", "1"], True),
    **dict.fromkeys(["no", "n", "false", "f", "0"], False),
}


@dataclass(frozen=True)
class Waits:
    """Incidents. A wait `ended` when the machine came back, or else when its reboot began.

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
        """What each incident cost: the time that its machine was down, times its weight."""
        return self.weight * np.where(self.came_back, self.ended, self.ended + self.reboot)

    def rows(self, part: np.ndarray) -> "Waits":
        """Return the incidents at these positions."""
        return replace(
            self,
            ended=self.ended[part],
            came_back=self.came_back[part],
            reboot=self.reboot[part],
            weight=self.weight[part],
            # A frame with no columns has no rows to select.
            context=self.context[part] if self.context.width else self.context,
        )

    def label(self, wait: float) -> str:
        """Write a wait in the table's unit, as in `4min`."""
        return f"{wait / TIME.size(self.unit):.10g}{self.unit or ''}"

    def parse(self, wait: str | float) -> float:
        """Return the seconds in a wait that the user gave. A bare number is in the table's unit."""
        given = _one_time(str(wait), 1)
        if given is None:
            raise InputError(f"{wait!r} is not a wait. Write it as 5, 90s or 4.5min.")
        if given.unit and not self.unit:
            raise InputError(f"The table's times have no unit to compare {wait} with. Give --unit.")
        return round(float(given.values[0]) * TIME.size(given.unit or self.unit), DECIMALS)


class _Written(NamedTuple):
    """One of an incident's times, as the table has it."""

    column: Column
    durations: Durations


class _Time(NamedTuple):
    """One of an incident's times in seconds, which are NaN where it has none."""

    name: str
    seconds: Floats

    @property
    def known(self) -> np.ndarray:
        return ~np.isnan(self.seconds)


class _Times(NamedTuple):
    """The three times of each incident, and the unit to show them in."""

    waited: _Time
    recovery: _Time
    reboot: _Time
    unit: str | None


def to_waits(table: Table, columns: WaitColumns) -> Waits:
    """Return a table's incidents."""
    times = _read_times(table, columns)
    flag = find_flag(table, columns.came_back)
    came_back = _came_back(table, flag, times)
    ended = np.where(came_back, times.recovery.seconds, times.waited.seconds)
    longest = float(np.fmax(times.waited.seconds, ended).max())
    waits = Waits(
        ended=ended,
        came_back=came_back,
        reboot=_reboot_costs(table, times.reboot, came_back),
        weight=_weights(table, columns),
        context=pl.DataFrame(),
        longest=longest,
        unit=times.unit,
    )
    if longest == 0:
        raise InputError(
            f"{table.source}: {times.waited.name} is always 0, so no wait can be known."
        )

    taken = {times.waited.name, times.recovery.name}
    if flag:
        taken.add(flag.name)
    if columns.started:
        taken.add(plain_name(columns.started))
    # Costs were known beforehand only if they are there even where no reboot happened.
    if np.isnan(waits.reboot).any() or len(np.unique(waits.reboot[came_back])) < 2:
        taken.add(times.reboot.name)
    if columns.context is not None:
        return replace(waits, context=read_context(table, columns.context, taken))
    context = read_context(table, None, taken.union(known_afterwards(table)))
    giveaways = [column.name for column in context if _gives_away(column, waits)]
    return replace(waits, context=context.drop(giveaways))


def _read_times(table: Table, columns: WaitColumns) -> _Times:
    waited = _read_lengths(table, require_column(table, WAITED, columns.waited))
    recovery = _read_recoveries(table, columns)
    if constant := _one_time(str(columns.reboot_cost or ""), len(table.cells)):
        reboot = _Written(Column("--reboot-cost"), constant)
    else:
        reboot = _read_lengths(table, require_column(table, REBOOT_COST, columns.reboot_cost))
    default_unit = _default_unit(table, [waited, recovery, reboot], columns.unit)

    def in_seconds(time: _Written) -> _Time:
        seconds = time.durations.values * TIME.size(time.durations.unit or default_unit)
        return _Time(time.column.name, np.round(seconds, DECIMALS))

    waits = in_seconds(waited)
    if waited.column.unit or waited.durations.unit is None:
        unit = waited.column.unit or default_unit
    else:
        unit = "min" if np.nanmax(waits.seconds, initial=0) >= LEAST_TO_SHOW_MINUTES else "s"
    return _Times(waits, in_seconds(recovery), in_seconds(reboot), unit)


def _read_lengths(table: Table, column: Column) -> _Written:
    return _Written(column, read_durations(table, column))


def _read_recoveries(table: Table, columns: WaitColumns) -> _Written:
    column = require_column(table, RECOVERY, columns.recovery)
    if not holds_dates(table, column.name) and not _counts_as_moments(table, column, columns):
        return _read_lengths(table, column)
    started = require_column(table, STARTED, columns.started)
    # Whatever unit the heading gives is that of the moments, and says nothing of other columns.
    return _Written(Column(column.name), time_between(table, started, column))


def _counts_as_moments(table: Table, recovery: Column, columns: WaitColumns) -> bool:
    """Say whether recoveries are a count since 1970 or a spreadsheet's days, and not lengths."""
    ends = table.numbers(recovery.name)
    if not ends.count() or (ends < SPREADSHEET_DAYS[0]).any():
        return False
    if recovery.unit is None and (ends > LEAST_SINCE_1970).all():
        return True
    started = find_column(table, STARTED, columns.started)
    if started is None:
        return False
    starts = table.numbers(started.name)
    return ((starts >= SPREADSHEET_DAYS[0]) & (starts <= ends)).any()


def _one_time(text: str, count: int) -> Durations | None:
    """Return `count` copies of a time that the user gave, or None if the text is no time."""
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text.strip()):
        return Durations(np.full(count, float(text)), None)
    seconds = spelled_seconds(text)
    return None if seconds is None else Durations(np.full(count, float(seconds)), "s")


def _default_unit(table: Table, times: list[_Written], given: str | None) -> str | None:
    """Return the unit of the times that have none: the user's, or the one that headings share."""
    if given:
        return TIME.symbols[given.lower()]
    # None stands for a column whose unit is in its cells.
    headed = {time.column.unit for time in times if time.durations.unit}
    bare = [time.column.name for time in times if time.durations.unit is None]
    shared = next(iter(headed)) if len(headed) == 1 else None
    if bare and headed and shared is None:
        raise InputError(
            f"{table.source}: {bare[0]} has no unit, and other times do. Give it, as in --unit min."
        )
    return shared


def _came_back(table: Table, flag: Column | None, times: _Times) -> np.ndarray:
    """Say which machines came back, and refuse rows whose times say otherwise."""
    waited, recovery, reboot, _ = times
    in_time = recovery.known & ~(recovery.seconds > waited.seconds)
    if flag is None and in_time.all():
        raise InputError(
            f"{table.source}: every row has a time in {recovery.name}, so none shows a reboot. "
            f"Give --came-back, a column of yes and no. {table.listing}"
        )
    came_back = _read_flags(table, flag.name) if flag else in_time
    rebooted = ~came_back
    too_late = f"is after {waited.name}, yet it came back. Check the units"
    checks = [
        (recovery, rebooted | recovery.known, "is no time, yet the machine came back. Add it"),
        (recovery, rebooted | in_time, too_late),
        (waited, came_back | waited.known, "is no time, yet it was rebooted. Add it"),
        (reboot, came_back | reboot.known, "is no time, yet it was rebooted. Add it"),
    ]
    for time, holds, problem in checks:
        table.require(time.name, pl.Series(holds), problem)
    return came_back


def _read_flags(table: Table, name: str) -> np.ndarray:
    meanings = _ANSWERS
    if re.search("reboot|restart", name):
        meanings = {word: not answer for word, answer in _ANSWERS.items()}
    words = table.labels(name).str.to_lowercase()
    flags = words.replace_strict(meanings | OUTCOMES, default=None, return_dtype=pl.Boolean)
    table.require(name, flags.is_not_null(), "does not say if it came back. Write yes or no")
    return flags.to_numpy()


def _reboot_costs(table: Table, reboot: _Time, came_back: np.ndarray) -> Floats:
    costs = reboot.seconds
    # Beside a machine that came back, a cost of 0 says only that no reboot was needed.
    if (costs[~came_back] > 0).any():
        costs = np.where(came_back & (costs == 0), np.nan, costs)
    if reboot.name in table.cells and not (costs > 0).any():
        raise InputError(
            f"{table.source}: {reboot.name} never says what a reboot costs. "
            "Give a time, as in --reboot-cost 8min."
        )
    return costs


def _weights(table: Table, columns: WaitColumns) -> Floats:
    column = find_column(table, WEIGHT, columns.weight)
    if column is None:
        return np.ones(len(table.cells))
    weights = table.every_number(column.name)
    table.require(column.name, pl.Series((weights >= 0) & weights.any()), "is not a number of VMs")
    return weights


def _gives_away(column: pl.Series, waits: Waits) -> bool:
    """Say whether a column is the outcome under another name, which no policy could have read."""
    filled = column.is_not_null().to_numpy()
    filled_for_one_outcome = len(np.unique(filled == waits.came_back)) == 1
    if filled_for_one_outcome and not filled.all():
        return True
    if column.dtype == pl.String or column.n_unique() < GIVEAWAY_VALUES:
        return False
    values = column.to_numpy()[filled]
    time_down = waits.ended + np.where(waits.came_back, 0, waits.reboot)
    with np.errstate(invalid="ignore", divide="ignore"):
        return any(
            np.corrcoef(values, outcome[filled])[0, 1] > GIVEAWAY_CORRELATION
            for outcome in (waits.ended, time_down, waits.downtime)
        )
