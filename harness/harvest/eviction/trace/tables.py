"""A cache's trace as a table: `time,key,size` as people save it, or Meta's format."""

from dataclasses import replace

import numpy as np
import polars as pl

from harvest.core.errors import InputError
from harvest.eviction.trace.cache_aside import HIT, MISS
from harvest.eviction.trace.requests import READ, REMOVE, WRITE
from harvest.tables.columns import Column
from harvest.tables.dates import holds_dates, read_dates
from harvest.tables.durations import read_seconds
from harvest.tables.reader import Table
from harvest.tables.units import TIME

# In order of preference.
NAMES = {
    "time": "time timestamp op_time ts t datetime date_time clock_time request_time date",
    "key": "key cache_key key_id obj_id object_id id object item item_id name url",
    "size": "size value_size obj_size object_size item_size bytes length value_length",
    "ttl": "ttl",
    "op": "op operation command cmd",
}
HEADINGS = " ".join(NAMES.values()).split()
_SPANS = {"s": 1, "sec": 1, "seconds": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60, "utc": 1}
UNITS: dict[str, dict[str, float]] = {
    "time": _SPANS | {"days": 86400},
    "ttl": _SPANS,
    "size": {"b": 1, "bytes": 1, "kb": 2**10, "kib": 2**10, "mb": 2**20, "mib": 2**20},
}
OPERATIONS = (
    dict.fromkeys(["get", "gets", "get_lease", "mget", "read", "r"], READ)
    | dict.fromkeys(["set", "setex", "set_lease", "put", "write", "w"], WRITE)
    | dict.fromkeys(["add", "replace", "cas", "append", "prepend", "incr", "decr"], WRITE)
    | dict.fromkeys(["delete", "del", "unlink", "remove"], REMOVE)
)
LARGEST_SIZE = 2**30
MOST_REPEATS = 100_000
# Replay counts requests in 32 bits.
MOST_EVENTS = 1_000_000_000
# Times since 1970 above these are in nanoseconds, microseconds and milliseconds.
_EPOCHS = ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3))
# A spreadsheet's numbers for the days from 2009 to 2036.
_SERIAL_DATES = (40_000, 50_000)


def table_events(tables: list[tuple[pl.DataFrame, Table]]) -> pl.DataFrame:
    """From the `row_events` of a table's parts. Empties the list."""
    events, first = pl.concat(rows for rows, _ in tables), tables[0][1]
    # A column that is all numbers in one part may have words in another.
    words = {name for _, table in tables for name in table.cells.select(pl.col(pl.String)).columns}
    numbers = pl.selectors.by_name(words) & pl.selectors.numeric()
    spelled = numbers.cast(pl.String).str.replace(".", first.mark or ".", literal=True)
    cells = pl.concat(table.cells.with_columns(spelled) for _, table in tables)
    table = replace(first, cells=cells, lines=pl.concat(table.lines for _, table in tables))
    tables.clear()
    if events.is_empty():
        raise InputError(f"{table.source} has a header and no rows.")
    events = events.with_columns(
        time=_times(table) if _find(table, "time") else pl.lit(0.0), ttl=_lifetimes(table)
    )
    if "repeats" in events:
        repeats = events.drop_in_place("repeats").to_numpy()
        if repeats.sum(dtype=np.int64) > MOST_EVENTS:
            raise too_many_events(table.source)
        events = events[np.repeat(np.arange(len(events), dtype=np.uint32), repeats)]
    return events


def too_many_events(source: str) -> InputError:
    return InputError(f"{source} has over the limit of {MOST_EVENTS:,} events. Give a part of it.")


def row_events(table: Table, timed: bool, outcomes: bool = False) -> tuple[pl.DataFrame, Table]:
    """What each row says by itself, and the columns of times, whose reading takes all the rows.

    With `outcomes`, a read of no bytes was a miss. Otherwise every read fills on a miss.
    """
    name = _required(table, "key")[0]
    key = table.cells[name].cast(pl.String)
    table.require(name, key.is_not_null(), "is not a key. Fill it in or remove the row")
    event = pl.repeat(READ, len(key), dtype=pl.UInt8, eager=True)
    if found := _find(table, "op"):
        text = table.cells[found[0]].cast(pl.String).str.to_lowercase()
        event = text.replace_strict(OPERATIONS, default=None, return_dtype=pl.UInt8)
        table.require(found[0], event.is_not_null(), "is not get, set or delete. Correct it")
    events = pl.DataFrame({"event": event, "key": key.hash()}).with_columns(
        size=_sizes(table, event),
        key_size=_whole(table, "key_size", 2**16)
        if "key_size" in table.cells
        else key.str.len_bytes().cast(pl.Int32),
    )
    if outcomes:
        hit = (
            _whole(table, "cache_hits", 2**31 - 1)
            if "cache_hits" in table.cells
            else pl.col("size")
        )
        outcome = pl.when(hit > 0).then(HIT).otherwise(MISS).cast(pl.UInt8)
        events = events.with_columns(event=pl.when(event == READ).then(outcome).otherwise(event))
    if "op_count" in table.cells:
        events = events.with_columns(
            repeats=_whole(table, "op_count", MOST_REPEATS).set(event != READ, 1)
        )
    time = _required(table, "time", ", or --rate in requests a second") if timed else None
    left = []
    for name, _ in filter(None, (time, _find(table, "ttl"))):
        numbers = table.numbers(name)
        is_plain = numbers.null_count() == table.cells[name].null_count()
        left.append(numbers if is_plain else table.cells[name])
    return events, replace(table, cells=pl.DataFrame(left), decimal=table.mark)


def _find(table: Table, role: str) -> tuple[str, float | None] | None:
    """The column for a role, and the unit that its name gives."""
    for name in NAMES[role].split():
        spellings: dict[str, float | None] = {name: None}
        for unit, factor in UNITS.get(role, {}).items():
            spellings |= {f"{name}_{unit}": factor, f"{name}_in_{unit}": factor}
        for column in table.cells.columns:
            for spelling, factor_or_none in spellings.items():
                if column.replace("_", "") == spelling.replace("_", ""):
                    return column, factor_or_none
    return None


def _required(table: Table, role: str, otherwise: str = "") -> tuple[str, float | None]:
    if found := _find(table, role):
        return found
    raise InputError(
        f"{table.source} has no {role} column. {table.listing} "
        f"Give a header such as time,key,size{otherwise}."
    )


def _whole(table: Table, name: str, most: int, numbers: pl.Series | None = None) -> pl.Series:
    numbers = table.numbers(name) if numbers is None else numbers
    sound = numbers.is_between(0, most) & (numbers == numbers.floor())
    table.require(
        name,
        sound.fill_null(False),
        f"is not a whole number from 0 to {most:,}. Correct it, or give --decimal",
    )
    return numbers.cast(pl.Int32)


def _sizes(table: Table, event: pl.Series) -> pl.Series:
    name, unit = _required(table, "size", ", with a size of 1 to count keys")
    sizes = table.numbers(name)
    if unit and unit > 1:
        sizes = (sizes * unit).round()
    return _whole(table, name, LARGEST_SIZE, sizes.set(event == REMOVE, 0))


def _lifetimes(table: Table) -> pl.Series | pl.Expr:
    """Redis's TTL command says -1 for none."""
    if not (found := _find(table, "ttl")):
        return pl.lit(0.0)
    name, unit = found
    numbers = table.numbers(name)
    if not (numbers.is_not_null() | table.missing(name)).all():
        numbers, unit = _spelled(table, name), 1
    return (numbers * (unit or 1)).fill_null(0).clip(0, 1e10)


def _times(table: Table) -> pl.Series:
    name, unit = _required(table, "time")
    times = table.numbers(name)
    if times.has_nulls():
        times, unit = _dates(table, name) if holds_dates(table, name) else _spelled(table, name), 1
    problem = "is not a time. Write it in seconds, or as 2026-01-31 14:05:00"
    table.require(name, times.is_not_null(), problem)
    if not unit and times.is_between(*_SERIAL_DATES).all() and (times % 1 > 0).any():
        raise InputError(
            f"{table.source}: {name} could hold seconds, or a spreadsheet's dates as days. "
            "Name the column time_s or time_days."
        )
    times *= unit or next((factor for least, factor in _EPOCHS if times[0] > least), 1)
    table.require(name, (times - times[0]).abs() < 1e9, "is decades from the first. Correct it")
    return times


def _spelled(table: Table, name: str) -> pl.Series:
    return read_seconds(table, Column(name, TIME.split(name).unit))


def _dates(table: Table, name: str) -> pl.Series:
    return read_dates(table, name, brief=True)
