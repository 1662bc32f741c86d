"""A table with a header such as `time,key,size`: CSV, Parquet, JSON Lines or a data frame."""

from functools import partial

from harvest.core.errors import InputError
from harvest.eviction.trace.events import Events
from harvest.eviction.trace.inputs import TraceInput
from harvest.eviction.trace.tabular import join_rows, read_rows

NAME = "table"

_MODULE_LOG_COLUMNS = {"event", "clock", "key", "size", "time_ms"}


def recognises(trace: TraceInput) -> bool:
    """Anything may be a table. If it is not, reading says which column it lacks."""
    return True


def read(trace: TraceInput) -> Events:
    # As a table, its every write and eviction would pass for a read.
    if _MODULE_LOG_COLUMNS.issubset(trace.columns):
        raise InputError(
            f"{trace.name} has the columns of the module's log, but not its first line. "
            "Give the file as the module or the capture wrote it."
        )
    return join_rows(trace.parse_table(partial(read_rows, needs_times=trace.needs_times)))
