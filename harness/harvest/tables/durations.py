"""Lengths of time in a user's table: numbers under a heading with a unit, `90s`, or `00:01:30`."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl

from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.tables.reader import Table

SECONDS = {"ms": 0.001, "s": 1.0, "min": 60.0, "h": 3600.0}
_SPELLINGS = {
    "ms": "ms msec millis millisecond milliseconds",
    "s": "s sec secs second seconds",
    "min": "m min mins minute minutes",
    "h": "h hr hrs hour hours",
}
UNITS = {word: unit for unit, words in _SPELLINGS.items() for word in words.split()}
# What people write for the time of something that did not happen.
NEVER = ["never", "no", "false", "inf", "infinity", "∞", "—", "–", "nat"]

# A comma before three digits could mark thousands.
_PART = r"([0-9]+(?:\.[0-9]+|,[0-9]{1,2})?) *([a-z]+) *"
_CLOCK = r"(?:([0-9]+) days? )?([0-9]+):([0-5][0-9])(?::([0-5][0-9]))?([.,][0-9]+)?"


@dataclass(frozen=True)
class Durations:
    """`values` are in `unit`, which is None if the table does not say. NaN is a missing one."""

    values: Floats
    unit: str | None


def split_unit(name: str) -> tuple[str, str | None]:
    """`waited_in_minutes` and `minutes_waited` are both ("waited", "min")."""
    words = name.split("_")
    units = [UNITS[word] for word in words if word in UNITS]
    if len(units) != 1 or len(words) == 1:
        return name, None
    return "_".join(word for word in words if word not in UNITS and word != "in"), units[0]


def spelled_seconds(text: str, unit: str | None = None) -> float | None:
    """Of `5 min`, `1m30s` or `00:01:30`. Only a `unit` says what `01:30` means."""
    text = text.strip().lower()
    if clock := re.fullmatch(_CLOCK, text):
        days, first, second, third = (int(part or 0) for part in clock.groups()[:4])
        fraction = float((clock[5] or "0").replace(",", "."))
        if clock[4] or unit == "h":
            return ((days * 24 + first) * 60 + second) * 60 + third + fraction
        return first * 60 + second + fraction if unit in ("min", "s") else None
    parts = re.findall(_PART, text)
    if re.fullmatch(f"(?:{_PART})+", text) and all(word in UNITS for _, word in parts):
        return sum(float(n.replace(",", ".")) * SECONDS[UNITS[word]] for n, word in parts)
    return None


def read_durations(table: Table, name: str) -> Durations:
    column, unit = table.cells[name], split_unit(name)[1]
    text = column.cast(pl.String).str.to_lowercase()
    absent = table.missing(name) | text.is_in(NEVER)
    # The table's reader takes "yes" for 1.
    numbers = table.numbers(name).set(absent | text.is_in(["yes", "true"]), None)
    rest = text.filter(numbers.is_null() & ~absent).unique()
    if len(rest):
        seconds = pl.Series([spelled_seconds(cell, unit) for cell in rest], dtype=pl.Float64)
        spelled = text.replace_strict(rest, seconds, default=None)
        known = absent | numbers.is_not_null() | spelled.is_not_null()
        table.require(name, known, "is not a length of time. Write it as 4.5, 90s or 00:04:30")
        if unit is None:
            table.require(name, numbers.fill_null(0) == 0, "has no unit, and others do. Add it")
        unit = unit or "s"
        numbers = numbers.fill_null(spelled / SECONDS[unit])
    table.require(name, numbers.fill_null(0) >= 0, "is negative. Correct it, or leave it empty")
    return Durations(numbers.to_numpy(), unit)


def holds_dates(table: Table, name: str) -> bool:
    text = table.cells[name].head(1000).cast(pl.String)
    return bool(text.str.contains(r"[0-9]{2}.*[ T][0-9]{1,2}:[0-9]{2}").any()) and not bool(
        text.str.contains("day").any()
    )


def time_between(table: Table, start: str, end: str) -> Durations:
    """Whether the day or the month comes first matters only if it changes a length."""
    absent = table.missing(end) | table.cells[end].cast(pl.String).str.to_lowercase().is_in(NEVER)
    readings = []
    leading = table.cells[start].cast(pl.String).str.extract_groups(r"^([0-9]{1,2})\D([0-9]+)\D")
    first, second = ((part.cast(pl.Float64) > 12).any() for part in leading.struct.unnest())
    for day_first in [first] if first != second else [False, True]:
        began, ended = (read_dates(table.cells[name], day_first) for name in (start, end))
        readings.append(np.where(absent, np.nan, (ended - began).dt.total_seconds()))
    sound = [reading for reading in readings if ((reading >= 0) | absent.to_numpy()).all()]
    if not sound:
        best = max(readings, key=lambda reading: (reading >= 0).sum())
        problem = f"is not a time after {start}. Write both as 2026-01-31 14:05:00"
        table.require(end, pl.Series(best >= 0) | absent, problem)
    if not np.array_equal(sound[0], sound[-1], equal_nan=True):
        raise InputError(
            f"{table.source}: {end} could have the day or the month first. "
            "Write dates as 2026-01-31 14:05:00."
        )
    return Durations(sound[0], "s")


def read_dates(column: pl.Series, day_first: bool) -> "pd.Series[pd.Timestamp]":
    text = column.cast(pl.String)
    year_first = text.str.contains("^[0-9]{4}").any()
    iso = text.str.contains("^[0-9]{4}-[0-9]{2}-").any()
    with warnings.catch_warnings(action="ignore"):
        return pd.to_datetime(
            text.to_pandas(),
            format="ISO8601" if iso else None,
            dayfirst=day_first and not year_first,
            utc=True,
            errors="coerce",
        )
