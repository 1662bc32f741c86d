"""Gathers the batches of one or more access logs, and puts them in order of arrival.

A log may be a large part of memory. Each step frees what it replaces, so none is held twice.
"""

from collections import Counter
from functools import partial, reduce
from itertools import chain
from operator import add
from pathlib import Path

import numpy as np
import polars as pl

from harvest.balancing.log.batches import Batch, read_batch
from harvest.balancing.log.reader import ReadOptions
from harvest.balancing.log.registry import choose_reader
from harvest.balancing.log.schema import feature_column, milliseconds
from harvest.core.errors import InputError
from harvest.core.parallel import Spread
from harvest.tables.quoting import quote_path
from harvest.tables.sources import BLOCK_BYTES, opened

MOST_ADDRESSES = 20_000


class History:
    """The requests and attempts of the files that have been read so far.

    `finer_times` is a reader's advice if some file has only whole seconds, and otherwise empty.
    """

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.request_count = 0
        self.skipped = Counter[str]()
        self.finer_times = ""
        self._requests: list[pl.DataFrame] = []
        self._attempts: list[pl.DataFrame] = []
        self._addresses = set[str]()

    def read(self, path: str | Path) -> None:
        """Add one file."""
        source = quote_path(path)
        censuses = []
        parts = []
        with opened(path, "an access log, plain or gzipped", BLOCK_BYTES) as blocks:
            first = next(blocks)
            reader = choose_reader(self.options, first.first_lines())
            # Nothing may hold on to the first block while the rest are read.
            every_block = chain(iter([first]), blocks)
            del first
            for batch in Spread(partial(read_batch, source, reader))(every_block):
                censuses.append(batch.census)
                if batch.census.fits:
                    parts.append(batch.requests)
                    self._add_attempts(source, batch)
        census = reduce(add, censuses)
        census.check(source, reader)
        self.skipped += census.skipped()
        if not parts:
            return
        requests = pl.concat(parts, how="diagonal")
        for name in self.options.features:
            if feature_column(name) not in requests:
                raise InputError(f"{source} does not record ${name}. Add it to the log format.")
        if requests["whole_seconds"].any():
            self.finer_times = reader.finer_times
            requests = _spread_within_seconds(requests)
        self._requests.append(requests.drop("whole_seconds"))

    def take_in_order(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Hand over the requests and the attempts, with all times in milliseconds since 1970."""
        requests = pl.concat(self._requests, how="diagonal")
        attempts = pl.concat(self._attempts, how="diagonal")
        self._requests.clear()
        self._attempts.clear()

        order = _sorting_order(requests["arrival"])
        requests = take_rows(requests, order).with_row_index("request")
        new_number = np.empty(len(order), np.uint32)
        new_number[order] = requests["request"]
        request = pl.Series("request", new_number).gather(attempts.drop_in_place("request"))
        del new_number
        order = _sorting_order(request)
        attempts = take_rows(attempts.insert_column(0, request), order)
        del order, request

        arrival = requests["arrival"].gather(attempts["request"])
        for edge in ("start", "end"):
            attempts = attempts.with_columns(attempts[edge] + arrival)
        return requests.with_columns(pl.col("sent") + pl.col("arrival")), attempts

    def _add_attempts(self, source: str, batch: Batch) -> None:
        self._attempts.append(batch.attempts.with_columns(pl.col("request") + self.request_count))
        self.request_count += len(batch.requests)
        self._addresses.update(batch.attempts["address"].unique())
        if len(self._addresses) > MOST_ADDRESSES:
            raise InputError(
                f"{source} names more than the limit of {MOST_ADDRESSES:,} upstream addresses. "
                "Give a shorter log, or only one upstream's lines."
            )


def take_rows(frame: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
    """Return the rows at these places, or where these are true, emptying the frame on the way."""
    take = pl.Series.filter if rows.dtype == pl.Boolean else pl.Series.gather
    columns = [take(frame.drop_in_place(name).rechunk(), rows) for name in list(frame.columns)]
    return pl.DataFrame(columns)


def _spread_within_seconds(requests: pl.DataFrame) -> pl.DataFrame:
    """Spread the requests that ended in each second evenly over it.

    Lines are written as requests end, so their order says roughly when in the second that was.
    A log service may export them newest first.
    """
    second = (pl.col("arrival") + milliseconds(pl.col("latency"))) // 1000
    step = second.diff().sign()
    newest_first = requests.select(step.sum() < 0).item()
    place = pl.int_range(pl.len())
    if newest_first:
        place = place.reverse()
    within = ((1000 * place + 500) // pl.len()).over(second)
    shift = pl.when("whole_seconds").then(within).otherwise(0)
    return requests.with_columns(pl.col("arrival") + shift)


def _sorting_order(values: pl.Series) -> pl.Series:
    # numpy's stable sort is quick on what is nearly in order.
    return pl.Series(values.to_numpy().argsort(kind="stable").astype(np.uint32))
