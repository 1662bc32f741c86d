"""Lengths of time in a user's table: numbers under a heading with a unit, `90s`, or `00:01:30`."""

import re
from dataclasses import dataclass

import polars as pl

from harvest.core.arrays import Floats
from harvest.tables.columns import Column
from harvest.tables.table import MISSING, Table
from harvest.tables.units import SECONDS, TIME

# What people write for the time of something that did not happen.
NEVER = ["never", "no", "false", "inf", "infinity", "∞", "—", "–", "nat"]

# One number and its unit. A comma before three digits could mark thousands, so it is not read.
_PART = r"([0-9]+(?:\.[0-9]+|,[0-9]{1,2})?) *([a-zµμ]+) *"
_CLOCK = re.compile(
    r"(?:(?P<days>[0-9]+) days?,? )?(?P<first>[0-9]+):(?P<second>[0-5][0-9])"
    r"(?::(?P<third>[0-5][0-9]))?(?P<fraction>[.,][0-9]+)?"
)


@dataclass(frozen=True)
class Durations:
    """`values` are in `unit`, which is None if the table does not say. NaN is a missing one."""

    values: Floats
    unit: str | None


def read_durations(table: Table, column: Column) -> Durations:
    """Read a column of lengths of time, in the heading's unit if it has one."""
    name = column.name
    text = table.cells[name].cast(pl.String).str.to_lowercase()
    absent = never_happened(text)
    # `Table.numbers` takes these words for 1.
    numbers = table.numbers(name).set(absent | text.is_in(["yes", "true"]), None)

    unit = column.unit
    spellings = text.filter(numbers.is_null() & ~absent).unique()
    if len(spellings):
        seconds = pl.Series([spelled_seconds(cell, unit) for cell in spellings], dtype=pl.Float64)
        spelled = text.replace_strict(spellings, seconds, default=None)
        known = absent | numbers.is_not_null() | spelled.is_not_null()
        table.require(name, known, "is not a length of time. Write it as 4.5, 90s or 00:04:30")
        if unit is None:
            table.require(name, numbers.fill_null(0) == 0, "has no unit, and others do. Add it")
            unit = "s"
        numbers = numbers.fill_null(spelled / SECONDS[unit])
    table.require(name, numbers.fill_null(0) >= 0, "is negative. Correct it, or leave it empty")
    return Durations(numbers.to_numpy(), unit)


def read_seconds(table: Table, column: Column) -> pl.Series:
    """Read lengths of time as seconds, which bare numbers are taken to be. Null is missing."""
    durations = read_durations(table, column)
    return pl.Series(column.name, durations.values * TIME.size(durations.unit), nan_to_null=True)


def never_happened(lower_case: pl.Series) -> pl.Series:
    """Say which cells of a column of times are missing, or hold a word such as `never`."""
    return lower_case.is_in(MISSING + NEVER).fill_null(True)


def spelled_seconds(text: str, unit: str | None = None) -> float | None:
    """Return the seconds in `5 min`, `1m30s` or `00:01:30`, or None for other text.

    Only a `unit` can say whether `01:30` is hours and minutes, or minutes and seconds.
    """
    text = text.strip().lower()
    if clock := _CLOCK.fullmatch(text):
        return _clock_seconds(clock, unit)
    if not re.fullmatch(f"(?:{_PART})+", text):
        return None
    parts = re.findall(_PART, text)
    if any(word not in TIME.symbols for _, word in parts):
        return None
    return sum(_number(amount) * SECONDS[TIME.symbols[word]] for amount, word in parts)


def _clock_seconds(clock: re.Match[str], unit: str | None) -> float | None:
    first = int(clock["first"])
    second = int(clock["second"])
    fraction = _number(clock["fraction"] or "0")
    if clock["third"] or unit == "h":
        hours = int(clock["days"] or 0) * 24 + first
        return (hours * 60 + second) * 60 + int(clock["third"] or 0) + fraction
    if unit in ("min", "s") and not clock["days"]:
        return first * 60 + second + fraction
    return None


def _number(text: str) -> float:
    return float(text.replace(",", "."))
