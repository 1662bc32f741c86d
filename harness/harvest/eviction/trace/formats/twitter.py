"""Twitter's cache traces: time, key, key size, value size, client, operation and TTL."""

import re
from functools import partial

import polars as pl

from harvest.eviction.trace.events import Events
from harvest.eviction.trace.inputs import TraceInput
from harvest.eviction.trace.tabular import OPERATIONS, Rows, join_rows, read_rows
from harvest.tables.table import Table

NAME = "Twitter"

# There is no header, and a key may hold commas.
_LINE = (
    r"^(?P<time>[0-9.]+),(?P<key>.+),(?P<key_size>[0-9]+),(?P<size>[0-9]+),[0-9]+,"
    rf"(?P<op>{'|'.join(OPERATIONS)}),(?P<ttl>[0-9]+)$"
)


def recognises(trace: TraceInput) -> bool:
    return bool(re.match(_LINE, trace.first_line))


def read(trace: TraceInput) -> Events:
    return join_rows(trace.parse_lines(_LINE, partial(_read_part, needs_times=trace.needs_times)))


def _read_part(table: Table, needs_times: bool) -> Rows:
    """A read of no bytes was a miss."""
    return read_rows(table, needs_times).with_outcomes(is_hit=pl.col("size") > 0)
