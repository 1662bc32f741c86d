"""Reads traces in any known format, and merges their events into one `Trace`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl

from harvest.core.errors import InputError
from harvest.eviction.trace.cache_aside import without_fills
from harvest.eviction.trace.events import HIT, READS, SCHEMA, Events, check_count
from harvest.eviction.trace.inputs import name_of, open_input
from harvest.eviction.trace.registry import format_of
from harvest.eviction.trace.requests import Trace
from harvest.tables.reader import Source, check_decimal

Traces = Source | Sequence[Source] | Trace

LEAST_RATE = 0.001


class _File(NamedTuple):
    format: str
    events: Events


def read_trace(traces: Traces, rate: float | None = None, decimal: str | None = None) -> Trace:
    """Read traces, and merge them by time. A `rate`, in requests a second, replaces their times."""
    if rate is not None and not LEAST_RATE <= rate < math.inf:
        raise InputError(f"--rate is {rate:g}. Give requests a second, from {LEAST_RATE} up.")
    check_decimal(decimal)
    if isinstance(traces, Trace):
        trace = traces
    else:
        sources = [traces] if isinstance(traces, str | Path | pd.DataFrame) else list(traces)
        trace = _read_sources(sources, needs_times=rate is None, decimal=decimal)
    if rate is None:
        return trace
    return replace(trace, time=np.cumsum(trace.is_request) / rate)


def _read_sources(sources: list[Source], needs_times: bool, decimal: str | None) -> Trace:
    label = ", ".join(map(name_of, sources)) or "The list of traces"
    files = [_read_source(source, needs_times, decimal) for source in sources]
    formats = {file.format for file in files}
    if len(formats) > 1:
        raise InputError(f"{label} mix {' and '.join(sorted(formats))}. Give traces of one format.")
    if not any(file.events.rows["event"].is_in(READS).any() for file in files):
        raise InputError(f"{label} has no reads. Give a trace of a cache that is in use.")
    check_count(label, sum(len(file.events.rows) for file in files))

    lost = sum(file.events.lost for file in files)
    trace = _numbered(_merged(files), formats.pop())
    is_log_of_a_cache = trace.event.max() >= HIT
    return without_fills(trace, lost) if is_log_of_a_cache else trace


def _read_source(source: Source, needs_times: bool, decimal: str | None) -> _File:
    with open_input(source, needs_times, decimal) as opened:
        found = format_of(opened)
        return _File(found.NAME, found.read(opened))


def _merged(files: list[_File]) -> pl.DataFrame:
    """Return all rows in order of time. This empties the list, so that its memory is freed."""
    rows = pl.concat(file.events.rows.select(SCHEMA.names()).cast(SCHEMA) for file in files)
    files.clear()
    if rows["time"].is_sorted():
        return rows
    # A table that is listed newest first has its ties in that order too.
    if rows["time"].is_sorted(descending=True):
        return rows.reverse()
    return rows.sort("time", maintain_order=True)


def _numbered(rows: pl.DataFrame, format_name: str) -> Trace:
    """Number the keys from 0, and count time from the start. This empties the table."""

    def take(column: str) -> np.ndarray:
        return rows.drop_in_place(column).to_numpy(writable=True)

    key = pd.factorize(rows.drop_in_place("key").to_numpy())[0].astype(np.int32)
    key_size = np.zeros(key.max() + 1, np.int32)
    np.maximum.at(key_size, key, take("key_size"))

    time = take("time")
    # Only whole seconds are taken off, since Redis's clock ticks on them.
    start = float(np.floor(time[0]))
    time -= start
    return Trace(take("event"), key, take("size"), time, take("ttl"), key_size, start, format_name)
