"""Reads a cache's trace in any format that Harvest knows."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from harvest.core.errors import InputError
from harvest.core.parallel import in_parallel
from harvest.eviction.trace import module_log as module
from harvest.eviction.trace import monitor
from harvest.eviction.trace.cache_aside import ASKED, FOUND, HIT, MISS, NO_SIZE, fold_fills
from harvest.eviction.trace.requests import READ, REMOVE, SET_TTL, WRITE, Trace
from harvest.eviction.trace.tables import (
    HEADINGS,
    LARGEST_SIZE,
    MOST_EVENTS,
    OPERATIONS,
    row_events,
    table_events,
    too_many_events,
)
from harvest.tables.reader import (
    Source,
    Table,
    check_decimal,
    find_layout,
    parse_table,
    read_table,
    whole_rows,
)
from harvest.tables.sources import Block, joined, opened

Traces = Source | Sequence[Source] | Trace

# For a log that shows no value at all.
USUAL_SIZE = 100

_COLUMNS = pl.Schema(
    {"event": pl.UInt8(), "key": pl.UInt64(), "size": pl.Int32()}
    | {"time": pl.Float64(), "ttl": pl.Float32(), "key_size": pl.Int32()}
)
_EVENTS = {"hit": HIT, "miss": MISS, "read": ASKED, "found": FOUND}
_EVENTS |= {"write": WRITE, "remove": REMOVE, "ttl": SET_TTL}
# Formats with no header. Twitter's keys may hold commas.
_TWITTER = (
    r"^(?P<time>[0-9.]+),(?P<key>.+),(?P<key_size>[0-9]+),(?P<size>[0-9]+),[0-9]+,"
    rf"(?P<op>{'|'.join(OPERATIONS)}),(?P<ttl>[0-9]+)$"
)
_BARE = r"^(?P<time>[0-9][0-9.]*)[ \t,;]+(?P<key>[^ \t,;]+)[ \t,;]+(?P<size>[0-9]+)$"


@dataclass(frozen=True)
class _Part:
    format: str
    events: pl.DataFrame
    lost: int = 0


def read_trace(traces: Traces, rate: float | None = None, decimal: str | None = None) -> Trace:
    """Files are merged by time. A `rate`, in requests a second, replaces their times."""
    if rate is not None and not 1e-3 <= rate < math.inf:
        raise InputError(f"--rate is {rate:g}. Give requests a second, from 0.001 up.")
    check_decimal(decimal)
    if not isinstance(traces, Trace):
        sources = [traces] if isinstance(traces, str | Path | pd.DataFrame) else list(traces)
        label = ", ".join(
            "The data frame" if isinstance(s, pd.DataFrame) else str(s) for s in sources
        )
        traces = _assemble(
            label or "The list of traces", [_read(s, rate is None, decimal) for s in sources]
        )
    if rate is None:
        return traces
    return replace(traces, time=np.cumsum(traces.event <= WRITE) / rate)


def _read(source: Source, timed: bool, decimal: str | None) -> _Part:
    if isinstance(source, pd.DataFrame):
        return _of_table(read_table(source, HEADINGS, decimal), timed)
    with opened(source, "a trace as docs/reference/eviction.md describes") as rest:
        first = next(rest)
        head = [line.strip() for line in first.first_lines() if line.strip()]
        try:
            return _read_blocks(str(source), head, first, rest, timed, decimal)
        except InputError as error:
            # A message about a table quotes its cells, and these would be clients' data.
            if not any(monitor.mentions_client(text) for text in [str(error), *head]):
                raise
            raise InputError(
                f"{source} has MONITOR's lines among other text. "
                "Give them alone, as `redis-cli monitor` prints them."
            ) from None


def _read_blocks(
    name: str,
    head: list[str],
    first: Block,
    rest: Iterator[Block],
    timed: bool,
    decimal: str | None,
) -> _Part:
    blocks = chain([first], rest)
    if head and head[0].startswith(module.TITLE):
        parts = in_parallel(partial(_of_module, module.column_names(name, first)), blocks)
        events, lost = zip(*parts, strict=True)
        return _Part("module log", _steady(pl.concat(events)), sum(lost))
    if any(monitor.is_monitor_line(line) for line in head):
        parsed = in_parallel(lambda block: monitor.parse_lines(block.lines()["text"]), blocks)
        found = monitor.settle(pl.concat(parsed))
        keyed = found.lazy().with_columns(key=pl.struct("db", "name").hash())
        return _Part("MONITOR", _steady(_of_log(keyed).collect()))
    if head and re.match(_TWITTER, head[0]):
        kind, read = "Twitter", partial(_headless, name, _TWITTER, decimal)
    elif head and re.match(_BARE, head[0]) and not any(_is_header(line) for line in head):
        kind, read = "table", partial(_headless, name, _BARE, decimal)
    elif layout := find_layout(name, first, HEADINGS, decimal):
        rest = whole_rows(blocks)
        first = next(rest)
        start, blocks = layout.table(first), chain([first], rest)
        kind, read = _kind(start), partial(replace(layout, decimal=start.mark).table)
    else:
        return _of_table(parse_table(name, joined(blocks), HEADINGS, decimal), timed)
    rows = in_parallel(lambda block: row_events(read(block), timed, kind != "table"), blocks)
    return _Part(kind, table_events(rows))


def _is_header(line: str) -> bool:
    return {"key", "size"} <= set(re.split(r"\W+", line.lower()))


def _kind(table: Table) -> str:
    return "Meta" if {"op", "op_count", "key_size"} <= set(table.cells.columns) else "table"


def _of_table(table: Table, timed: bool) -> _Part:
    return _Part(_kind(table), table_events([row_events(table, timed, _kind(table) == "Meta")]))


def _of_module(names: list[str], block: Block) -> tuple[pl.DataFrame, int]:
    """The events, and how many rows the log lost."""
    try:
        events = module.scan_events(names, block).collect()
    except pl.exceptions.PolarsError:
        # The library's message would quote the line, which may be anything.
        raise OSError(f"a line from {block.first_line} on is not the module's") from None
    return _of_log(events.lazy()).collect(), int(events.filter(event="lost")["size"].sum())


def _steady(events: pl.DataFrame) -> pl.DataFrame:
    """A server's clock may have stepped back."""
    return events.with_columns(pl.col("time").cum_max())


def _of_log(events: pl.LazyFrame) -> pl.LazyFrame:
    """The logged cache's own evictions and expiries are left out."""
    event = pl.col("event").replace_strict(_EVENTS, default=None, return_dtype=pl.UInt8)
    return (
        events.select(
            event,
            "key",
            pl.col("size").fill_null(0).clip(0, LARGEST_SIZE),
            time=pl.col("time_ms") / 1000,
            ttl=(pl.col("ttl_ms").clip(1, 10**13) / 1000).fill_null(0),
            key_size=pl.col("key_size").fill_null(0).clip(0, 2**16),
        )
        .drop_nulls(["event", "key", "time"])
        .cast(_COLUMNS)
    )


def _headless(source: str, pattern: str, decimal: str | None, block: Block) -> Table:
    text = pl.col("text").str.strip_chars()
    lines = block.lines().select("line", text).filter(text != "")
    cells = lines["text"].str.extract_groups(pattern).struct.unnest()
    problem = "is not laid out as the first line is. Correct it or remove it"
    Table(source, lines, lines["line"]).require("text", cells["key"].is_not_null(), problem)
    return Table(source, cells, lines["line"], decimal or ".")


def _assemble(label: str, parts: list[_Part]) -> Trace:
    formats, lost = sorted({part.format for part in parts}), sum(part.lost for part in parts)
    if len(formats) > 1:
        raise InputError(f"{label} mix {' and '.join(formats)}. Give traces of one format.")
    if not any(part.events["event"].is_in([READ, HIT, MISS, ASKED]).any() for part in parts):
        raise InputError(f"{label} has no reads. Give a trace of a cache that is in use.")
    events = pl.concat(
        parts.pop(0).events[_COLUMNS.names()].cast(_COLUMNS) for _ in range(len(parts))
    )
    if len(events) > MOST_EVENTS:
        raise too_many_events(label)
    if not events["time"].is_sorted():
        # A table that is listed newest first has its ties in that order too.
        backwards = events["time"].is_sorted(descending=True)
        events = events.reverse() if backwards else events.sort("time", maintain_order=True)

    key = pd.factorize(events.drop_in_place("key").to_numpy())[0].astype(np.int32)
    event, size, time, ttl, lengths = (
        events.drop_in_place(name).to_numpy(writable=True) for name in list(events.columns)
    )
    key_size = np.zeros(key.max() + 1, np.int32)
    np.maximum.at(key_size, key, lengths)
    # Whole seconds are taken off, since Redis's clock ticks on them.
    start = float(np.floor(time[0]))
    time -= start
    trace = Trace(event, key, size, time, ttl, key_size, start, formats[0])
    return _without_fills(trace, lost) if event.max() >= HIT else trace


def _without_fills(log: Trace, lost: int) -> Trace:
    hits, misses = (int((log.event == outcome).sum()) for outcome in (HIT, MISS))
    columns = log.event, log.key, log.size, log.time, log.ttl
    remain = fold_fills(*columns)
    event, key, size, time, ttl = (column[remain] for column in columns)
    notes, unknown = [], size == NO_SIZE
    if unknown.any():
        size[unknown] = usual = int(np.median(size[size > 0])) if (size > 0).any() else USUAL_SIZE
        notes.append(
            f"{unknown.sum():,} reads are of keys whose size the trace does not show, and were "
            f"given {usual:,} bytes. `harvest redis capture` asks Redis for sizes."
        )
    if lost:
        notes.append(f"The log lost {lost:,} rows, when the disk could not keep up.")
    return Trace(
        event, key, size, time, ttl, log.key_size, log.start, log.format,
        logged_hit_rate=hits / (hits + misses) if hits + misses else None,
        guessed=float(unknown.sum() + lost) / (len(event) + lost),
        notes=tuple(notes),
    )  # fmt: skip
