"""A schedule of faults that were caused on purpose while a log was written."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from harvest.core.errors import InputError
from harvest.tables.reader import Source, read_table

KINDS = ("stop", "pause", "slow")
COLUMNS = ("server", "kind", "start", "end", "factor")
# Times are seconds since 1970, as $msec is. This is 2001.
EARLIEST = 1e9


def read_faults(source: Source, servers: Sequence[str]) -> pl.DataFrame:
    """A `slow` server takes `factor` times as long. Other kinds need no factor."""
    table = read_table(source, COLUMNS)
    if absent := [name for name in COLUMNS[:-1] if name not in table.cells.columns]:
        raise InputError(f"{table.source} needs the columns {', '.join(absent)}. {table.listing}")
    server, kind = table.labels("server"), table.labels("kind").str.to_lowercase()
    problem = f"is not a server in the log, such as {servers[0]}"
    table.require("server", server.is_in(servers).fill_null(False), problem)
    table.require("kind", kind.is_in(KINDS).fill_null(False), f"is not one of {', '.join(KINDS)}")
    start, end = table.every_number("start"), table.every_number("end")
    table.require("start", pl.Series(start > EARLIEST), "is not in seconds since 1970, as $msec is")
    table.require("end", pl.Series(end > start), "is not after the start")
    factor = np.ones(len(start))
    if (slow := kind == "slow").any():
        given = table.numbers(str(table.find("factor", "factor")))
        table.require("factor", (given > 0).fill_null(False) | ~slow, "is not a factor above 0")
        factor = np.where(slow, given, 1)
    return pl.DataFrame(dict(zip(COLUMNS, [server, kind, start, end, factor], strict=True)))
