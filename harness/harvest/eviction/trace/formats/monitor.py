"""What `redis-cli monitor` prints."""

import polars as pl

from harvest.core.errors import InputError
from harvest.eviction.trace import monitor
from harvest.eviction.trace.events import Events, from_server_log, in_logged_order
from harvest.eviction.trace.inputs import TraceInput
from harvest.tables.sources import Block

NAME = "MONITOR"


def recognises(trace: TraceInput) -> bool:
    """Lines with a prefix count too, so that they are refused here and never quoted as cells."""
    return any(
        monitor.is_monitor_line(line) or monitor.mentions_client(line) for line in trace.first_lines
    )


def read(trace: TraceInput) -> Events:
    if not any(map(monitor.is_monitor_line, trace.first_lines)):
        raise InputError(
            f"{trace.name} has MONITOR's lines among other text. "
            "Give them alone, as `redis-cli monitor` prints them."
        )
    log = monitor.settle(pl.concat(trace.parse_blocks(_read_block)))
    keyed = log.lazy().with_columns(key=pl.struct("db", "name").hash())
    return Events(in_logged_order(from_server_log(keyed)))


def _read_block(block: Block) -> pl.DataFrame:
    return monitor.parse_lines(block.lines()["text"])
