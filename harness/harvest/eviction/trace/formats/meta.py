"""Meta's `kvcache` traces, from CacheLib. One row stands for `op_count` reads."""

from functools import partial

import polars as pl

from harvest.eviction.trace.events import Events
from harvest.eviction.trace.inputs import TraceInput
from harvest.eviction.trace.tabular import Rows, join_rows, read_rows, whole_numbers
from harvest.tables.table import Table

NAME = "Meta"

_MOST_HITS = 2**31 - 1


def recognises(trace: TraceInput) -> bool:
    return {"op", "op_count", "key_size"} <= set(trace.columns)


def read(trace: TraceInput) -> Events:
    return join_rows(trace.parse_table(partial(_read_part, needs_times=trace.needs_times)))


def _read_part(table: Table, needs_times: bool) -> Rows:
    """In a trace that does not count its hits, a read of no bytes was a miss."""
    rows = read_rows(table, needs_times)
    if "cache_hits" in table.cells:
        return rows.with_outcomes(is_hit=whole_numbers(table, "cache_hits", _MOST_HITS) > 0)
    return rows.with_outcomes(is_hit=pl.col("size") > 0)
