"""Moments in a user's table: dates with a time of day, or numbers that count from some start.

`01/02/2026` has two meanings. Unless some cell settles which comes first, the day or the month,
a column is read both ways, and refused if that changes what was asked of it.
"""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
import polars as pl

from harvest.core.errors import InputError
from harvest.tables.columns import Column
from harvest.tables.durations import Durations, never_happened, read_seconds
from harvest.tables.table import Table
from harvest.tables.units import TIME

ROWS_TO_FIND_DATES = 1000
MONTHS = 12
# A bare count since 1970 that is above one of these can only be in that unit.
EPOCH_UNITS = {"ns": 1e17, "us": 1e14, "ms": 1e11}
# A spreadsheet counts days since 1900. These are about the years 2000 and 2036.
SPREADSHEET_DAYS = (36_500, 50_000)

_EXAMPLE = "2026-01-31 14:05:00"
_NOT_A_TIME = f"is not a time. Write it in seconds, or as {_EXAMPLE}"
_DATE_AND_TIME = r"[0-9]{2}.*[ T][0-9]{1,2}:[0-9]{2}"
_LENGTH_IN_DAYS = r"[0-9] days?\b"
_DAY_AND_MONTH = r"^(?P<first>[0-9]{1,2})\D(?P<second>[0-9]+)\D"


def read_times(table: Table, column: Column, brief: bool = False) -> pl.Series:
    """Read when each row happened, in seconds. Dates count from 1970, and are UTC unless they say.

    If the table is known to be `brief`, dates with two meanings take the one that spans less time.
    """
    name = column.name
    numbers = table.numbers(name)
    if not numbers.has_nulls():
        return numbers * TIME.size(column.unit or _unit_of_count(table, name, numbers))
    if holds_dates(table, name):
        return _read_dates(table, name, brief)
    seconds = read_seconds(table, column)
    table.require(name, seconds.is_not_null(), _NOT_A_TIME)
    return seconds


def holds_dates(table: Table, name: str) -> bool:
    """Say whether a column has dates, as opposed to numbers or lengths of time."""
    text = table.cells[name].drop_nulls().head(ROWS_TO_FIND_DATES).cast(pl.String)
    return text.str.contains(_DATE_AND_TIME).any() and not text.str.contains(_LENGTH_IN_DAYS).any()


def time_between(table: Table, start: Column, end: Column) -> Durations:
    """Return the time from one column's moments to another's. It is missing where none ended."""
    absent = never_happened(table.cells[end.name].cast(pl.String).str.to_lowercase())
    if holds_dates(table, end.name):
        lengths = _between_dates(table, start.name, end.name, absent)
    else:
        lengths = [_between_counts(table, start, end)]
    readings = [length.set(length < 0, None).set(absent, 0) for length in lengths]
    problem = f"is not a time after {start.name}. Write both as {_EXAMPLE}"
    readings = _complete(table, end.name, readings, problem)
    _require_agreement(table, end.name, readings)
    return Durations(readings[0].set(absent, None).to_numpy(), "s")


def _read_dates(table: Table, name: str, brief: bool) -> pl.Series:
    text = table.cells[name].cast(pl.String)
    readings = [_microseconds(text, day_first) for day_first in _possible_orders(text)]
    readings = _complete(table, name, readings, _NOT_A_TIME)
    if brief:
        return min(readings, key=lambda times: np.ptp(times.to_numpy())) / 1e6
    _require_agreement(table, name, [times - times[0] for times in readings])
    return readings[0] / 1e6


def _between_dates(table: Table, start: str, end: str, absent: pl.Series) -> list[pl.Series]:
    began = table.cells[start].cast(pl.String)
    ended = table.cells[end].cast(pl.String).set(absent, None)
    return [
        (_microseconds(ended, day_first) - _microseconds(began, day_first)) / 1e6
        for day_first in _possible_orders(pl.concat([began, ended]))
    ]


def _between_counts(table: Table, start: Column, end: Column) -> pl.Series:
    began = table.numbers(start.name)
    ended = table.numbers(end.name)
    both = pl.concat([ended, began]).drop_nulls()
    unit = end.unit or start.unit or _unit_of_count(table, end.name, both)
    # A spreadsheet's days have no more precision than this.
    return ((ended - began) * TIME.size(unit)).round(3)


def _unit_of_count(table: Table, name: str, numbers: pl.Series) -> str:
    """Return the unit of times whose heading names none."""
    if numbers.is_between(*SPREADSHEET_DAYS).all() and (numbers % 1 > 0).any():
        raise InputError(
            f"{table.source}: {name} could hold seconds, or a spreadsheet's dates as days. "
            f"Name the column {name}_s or {name}_days."
        )
    return next((unit for unit, least in EPOCH_UNITS.items() if numbers[0] > least), "s")


def _possible_orders(text: pl.Series) -> list[bool]:
    """Return the values of `day_first` that these dates leave open."""
    if text.str.contains("^[0-9]{4}").all():
        return [False]
    leading = text.str.extract_groups(_DAY_AND_MONTH).struct.unnest().cast(pl.Float64)
    day_is_first = (leading["first"] > MONTHS).any()
    day_is_second = (leading["second"] > MONTHS).any()
    return [False, True] if day_is_first == day_is_second else [day_is_first]


def _microseconds(text: pl.Series, day_first: bool) -> pl.Series:
    """Return the microseconds since 1970, or null where a cell is not a date like the others."""
    year_first = text.str.contains("^[0-9]{4}").any()
    iso = text.str.contains("^[0-9]{4}-[0-9]{2}-").any()
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(
            text.to_pandas(),
            format="ISO8601" if iso else None,
            dayfirst=day_first and not year_first,
            utc=True,
            errors="coerce",
        )
    return pl.from_pandas(dates).dt.epoch("us")


def _complete(
    table: Table, name: str, readings: Sequence[pl.Series], problem: str
) -> list[pl.Series]:
    """Return the readings that make sense of every row, or refuse the row that spoils the best."""
    best = min(readings, key=pl.Series.null_count)
    table.require(name, best.is_not_null(), problem)
    return [reading for reading in readings if not reading.has_nulls()]


def _require_agreement(table: Table, name: str, readings: Sequence[pl.Series]) -> None:
    if not readings[0].equals(readings[-1]):
        raise InputError(
            f"{table.source}: {name} could have the day or the month first. "
            f"Write dates as {_EXAMPLE}."
        )
