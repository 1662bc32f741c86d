"""Reads a schedule of the faults that were caused on purpose while a log was written."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from harvest.core.arrays import Floats
from harvest.tables.reader import Source, Table, read_table

KINDS = ("stop", "pause", "slow")
COLUMNS = ("server", "kind", "start", "end", "factor")
# The year 2001, in seconds since 1970. An earlier time is counted from something else.
EARLIEST = 1e9


def read_faults(source: Source, servers: Sequence[str]) -> pl.DataFrame:
    """Return the `COLUMNS` of each fault. A `slow` server takes `factor` times as long."""
    table = read_table(source, COLUMNS)
    server = table.labels(table.column("server"))
    kind = table.labels(table.column("kind")).str.to_lowercase()
    start = table.every_number(table.column("start"))
    end = table.every_number(table.column("end"))

    unknown_server = f"is not a server in the log, such as {servers[0]}"
    table.require("server", server.is_in(servers).fill_null(False), unknown_server)
    table.require("kind", kind.is_in(KINDS).fill_null(False), f"is not one of {', '.join(KINDS)}")
    table.require("start", pl.Series(start > EARLIEST), "is not in seconds since 1970, as $msec is")
    table.require("end", pl.Series(end > start), "is not after the start")
    factor = _factors(table, is_slow=kind == "slow")
    return pl.DataFrame(dict(zip(COLUMNS, [server, kind, start, end, factor], strict=True)))


def _factors(table: Table, is_slow: pl.Series) -> Floats:
    if not is_slow.any():
        return np.ones(len(is_slow))
    factors = table.numbers(table.column("factor"))
    table.require("factor", (factors > 0).fill_null(False) | ~is_slow, "is not a factor above 0")
    return np.where(is_slow, factors, 1)
