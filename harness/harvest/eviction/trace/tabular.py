"""Turns a table into events, for the formats that have a row for each request.

`read_rows` takes each part of the table by itself. What a time means can depend on every other
time, as when the day may come before the month, so `join_rows` reads those from all parts at once.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from harvest.core.errors import InputError
from harvest.eviction.trace.events import (
    HIT,
    LARGEST_KEY_SIZE,
    LARGEST_SIZE,
    LONGEST_TTL,
    MISS,
    Events,
    check_count,
)
from harvest.eviction.trace.requests import READ, REMOVE, WRITE
from harvest.tables.columns import Role, find_column, likely_headings, require_column
from harvest.tables.dates import read_times
from harvest.tables.durations import read_seconds
from harvest.tables.table import Table
from harvest.tables.units import SIZE, TIME, Measure

MOST_REPEATS = 100_000
LONGEST_TRACE_SECONDS = 1e9

OPERATIONS = (
    dict.fromkeys(["get", "gets", "get_lease", "mget", "read", "r"], READ)
    | dict.fromkeys(["set", "setex", "set_lease", "put", "write", "w"], WRITE)
    | dict.fromkeys(["add", "replace", "cas", "append", "prepend", "incr", "decr"], WRITE)
    | dict.fromkeys(["delete", "del", "unlink", "remove"], REMOVE)
)


def _role(headings: str, measure: Measure | None = None, otherwise: str = "") -> Role:
    """The first heading names the role, and an earlier one is preferred to a later one."""
    usual = tuple(headings.split())
    advice = f"Give a header such as time,key,size{otherwise}."
    return Role(usual[0], usual, measure, preferred=usual, advice=advice)


_TIME = _role(
    "time timestamp op_time ts t datetime date_time clock_time request_time date",
    TIME,
    ", or --rate in requests a second",
)
_KEY = _role("key cache_key key_id obj_id object_id id object item item_id name url")
_SIZE = _role(
    "size value_size obj_size object_size item_size bytes length value_length",
    SIZE,
    ", with a size of 1 to count keys",
)
_KEY_SIZE = _role("key_size")
_TTL = _role("ttl", TIME)
_OPERATION = _role("op operation command cmd")
_REPEATS = _role("op_count")
HEADINGS = likely_headings([_TIME, _KEY, _SIZE, _TTL, _OPERATION])


@dataclass(frozen=True)
class Rows:
    """One part of a table: its `events` so far, and the columns of `times`, still unread."""

    events: pl.DataFrame
    times: Table

    def with_outcomes(self, is_hit: pl.Series | pl.Expr) -> Self:
        """Say which reads hit, for a log of a real cache, which has its fills as writes."""
        event = pl.col("event")
        outcome = pl.when(is_hit).then(HIT).otherwise(MISS).cast(pl.UInt8)
        event = pl.when(event == READ).then(outcome).otherwise(event)
        return replace(self, events=self.events.with_columns(event=event))


def read_rows(table: Table, needs_times: bool) -> Rows:
    """Read all but the times and lifetimes. With no column of operations, every row is a READ."""
    key = _keys(table)
    event = _operations(table)
    events = pl.DataFrame({"event": event, "key": key.hash(), "size": _sizes(table, event)})

    if column := find_column(table, _KEY_SIZE):
        key_size = whole_numbers(table, column.name, LARGEST_KEY_SIZE)
    else:
        key_size = key.str.len_bytes().cast(pl.Int32)
    events = events.with_columns(key_size=key_size)

    if column := find_column(table, _REPEATS):
        repeats = whole_numbers(table, column.name, MOST_REPEATS)
        events = events.with_columns(repeats=repeats.set(event != READ, 1))
    return Rows(events, _time_columns(table, needs_times))


def join_rows(parts: list[Rows]) -> Events:
    """Put a table's parts together. This empties the list, so that their memory is freed."""
    events = pl.concat(part.events for part in parts)
    times = _joined([part.times for part in parts])
    parts.clear()
    if events.is_empty():
        raise InputError(f"{times.source} has a header and no rows.")
    events = events.with_columns(time=_times(times), ttl=_lifetimes(times))
    if "repeats" in events:
        repeats = events.drop_in_place("repeats").to_numpy()
        check_count(times.source, int(repeats.sum(dtype=np.int64)))
        events = events[np.repeat(np.arange(len(events), dtype=np.uint32), repeats)]
    return Events(events)


def whole_numbers(
    table: Table, name: str, most: int, numbers: pl.Series | None = None
) -> pl.Series:
    """Return a column, or `numbers` made from it, which must be whole and from 0 to `most`."""
    if numbers is None:
        numbers = table.numbers(name)
    is_valid = numbers.is_between(0, most) & (numbers == numbers.floor())
    problem = f"is not a whole number from 0 to {most:,}. Correct it, or give --decimal"
    table.require(name, is_valid.fill_null(False), problem)
    return numbers.cast(pl.Int32)


def _keys(table: Table) -> pl.Series:
    name = require_column(table, _KEY).name
    keys = table.cells[name].cast(pl.String)
    table.require(name, keys.is_not_null(), "is not a key. Fill it in or remove the row")
    return keys


def _operations(table: Table) -> pl.Series:
    column = find_column(table, _OPERATION)
    if column is None:
        return pl.repeat(READ, len(table.cells), dtype=pl.UInt8, eager=True)
    words = table.cells[column.name].cast(pl.String).str.to_lowercase()
    event = words.replace_strict(OPERATIONS, default=None, return_dtype=pl.UInt8)
    table.require(column.name, event.is_not_null(), "is not get, set or delete. Correct it")
    return event


def _sizes(table: Table, event: pl.Series) -> pl.Series:
    column = require_column(table, _SIZE)
    sizes = table.numbers(column.name)
    unit_bytes = SIZE.size(column.unit)
    if unit_bytes > 1:
        sizes = (sizes * unit_bytes).round()
    return whole_numbers(table, column.name, LARGEST_SIZE, sizes.set(event == REMOVE, 0))


def _time_columns(table: Table, needs_times: bool) -> Table:
    """Keep the times and lifetimes, as numbers if they are, since text takes far more memory."""
    time = require_column(table, _TIME) if needs_times else None
    kept = []
    for column in filter(None, [time, find_column(table, _TTL)]):
        cells = table.cells[column.name]
        numbers = table.numbers(column.name)
        kept.append(numbers if numbers.null_count() == cells.null_count() else cells)
    return replace(table, cells=pl.DataFrame(kept), decimal=table.mark)


def _joined(tables: list[Table]) -> Table:
    """A column that is all numbers in one part may have words in another, and is then text."""
    first = tables[0]
    has_words = {name for table in tables for name in table.cells.select(pl.col(pl.String)).columns}
    numbers = pl.selectors.by_name(has_words) & pl.selectors.numeric()
    as_text = numbers.cast(pl.String).str.replace(".", first.mark or ".", literal=True)
    cells = pl.concat(table.cells.with_columns(as_text) for table in tables)
    return replace(first, cells=cells, lines=pl.concat(table.lines for table in tables))


def _times(table: Table) -> pl.Series | pl.Expr:
    column = find_column(table, _TIME)
    if column is None:
        return pl.lit(0.0)
    times = read_times(table, column, brief=True)
    is_near = (times - times[0]).abs() < LONGEST_TRACE_SECONDS
    table.require(column.name, is_near, "is decades from the first. Correct it")
    return times


def _lifetimes(table: Table) -> pl.Series | pl.Expr:
    column = find_column(table, _TTL)
    if column is None:
        return pl.lit(0.0)
    # Plain numbers may be negative, as Redis's TTL command says -1 for none.
    numbers = table.numbers(column.name)
    if (numbers.is_not_null() | table.missing(column.name)).all():
        seconds = numbers * TIME.size(column.unit)
    else:
        seconds = read_seconds(table, column)
    return seconds.fill_null(0).clip(0, LONGEST_TTL)
