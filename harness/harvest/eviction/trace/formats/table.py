"""A table with a header such as `time,key,size`: CSV, Parquet, JSON Lines or a data frame."""

from functools import partial

from harvest.eviction.trace.events import Events
from harvest.eviction.trace.inputs import TraceInput
from harvest.eviction.trace.tabular import join_rows, read_rows

NAME = "table"


def recognises(trace: TraceInput) -> bool:
    """Anything may be a table. If it is not, reading says which column it lacks."""
    return True


def read(trace: TraceInput) -> Events:
    return join_rows(trace.parse_table(partial(read_rows, needs_times=trace.needs_times)))
