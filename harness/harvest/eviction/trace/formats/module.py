"""The log of Harvest's Redis module. A capture is written in the same format."""

from functools import partial

import polars as pl

from harvest.eviction.trace import module_log
from harvest.eviction.trace.events import Events, from_server_log, in_logged_order
from harvest.eviction.trace.inputs import TraceInput
from harvest.tables.sources import Block

NAME = "module log"


def recognises(trace: TraceInput) -> bool:
    return trace.first_line.startswith(module_log.TITLE)


def read(trace: TraceInput) -> Events:
    columns = module_log.column_names(trace.name, trace.first_block)
    parts = trace.parse_blocks(partial(_read_block, columns))
    rows = pl.concat(part.rows for part in parts)
    return Events(in_logged_order(rows), lost=sum(part.lost for part in parts))


def _read_block(columns: list[str], block: Block) -> Events:
    log = module_log.scan_events(columns, block).collect()
    lost = log.filter(event="lost")["size"].sum()
    return Events(from_server_log(log.lazy()), int(lost))
