"""The Redis module's log, with all its columns: the requests, and the evictions that it made.

A trace needs only the requests. The evictions, with their propensities, are the data of a
contextual bandit.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.eviction.policy.format import COUNTERS
from harvest.tables.quoting import quote_path
from harvest.tables.sources import Block, joined, opened

TITLE = "# harvest module log, format "
FORMATS = ("1", "2")
EVENTS = pl.Enum(
    ["hit", "miss", "read", "write", "found", "ttl", "remove", "expired", "evict", "spare", "lost"]
)
_WHOLE_NUMBERS = ("clock", "key", "size", "time_ms", "key_size", "ttl_ms", *COUNTERS)
SCHEMA = pl.Schema(
    {
        "event": pl.String(),
        **dict.fromkeys(_WHOLE_NUMBERS, pl.UInt64()),
        "propensity": pl.Float64(),
    }
)


@dataclass(frozen=True)
class Evictions:
    """A row for each eviction. `counters` have a column for each candidate, the victim first.

    `gap` counts requests until the victim was next read. Where it never was, the gap is
    `censored`: it is at least `observed`, the number of requests left in the log.
    """

    counters: dict[str, Floats]
    propensity: Floats
    gap: Floats
    observed: Floats
    censored: np.ndarray


def read_events(path: str | Path) -> pl.DataFrame:
    """Read a whole log."""
    with opened(path, "the module's log") as blocks:
        whole = joined(blocks)
        return scan_events(column_names(quote_path(path), whole), whole).collect()


def column_names(source: str, first: Block) -> list[str]:
    """Check a log's title and header, and return the names in the header."""
    title, header, *_ = [*first.first_lines(), "", ""]
    if not title.startswith(TITLE):
        raise InputError(f"{source} does not start with {TITLE + 'N'!r}. Give the module's log.")
    if title.removeprefix(TITLE).strip(" ,") not in FORMATS:
        raise InputError(f"{source} is a module log of a later format. Upgrade Harvest.")
    names = header.strip().split(",")
    if not {"event", "key", "size", "time_ms"} <= set(names):
        raise InputError(f"{source}, line 2 is not the header of a module log. Give the whole log.")
    return names


def scan_events(names: list[str], block: Block) -> pl.LazyFrame:
    """Read a block of a log in either format, into all of SCHEMA's columns."""
    schema = {name: SCHEMA.get(name, pl.String()) for name in names}
    if block.first_line == 1:
        events = pl.scan_csv(block.text, skip_lines=1, schema=schema)
    else:
        header = ",".join(names).encode()
        events = pl.scan_csv(header + b"\n" + block.text, schema=schema)
    # Redis may be killed in mid-line. Each event but a candidate's has a time after its size.
    is_whole = (
        pl.col("time_ms").is_not_null()
        | pl.col("frequency").is_not_null()
        | (pl.col("event") == "lost")
    )
    absent = {name: pl.lit(None, kind) for name, kind in SCHEMA.items() if name not in names}
    events = events.with_columns(**absent).filter(is_whole)
    return events.with_columns(pl.col("event").cast(EVENTS))


def find_evictions(events: pl.DataFrame) -> Evictions:
    """Return the module's evictions, but for those from a cache too small to fill the sample."""
    event = pl.col("event")
    read_at = pl.when(event.is_in(["hit", "miss"])).then("clock")
    candidates = (
        events.with_columns(next_read=read_at.backward_fill().over("key"))
        # Redis's own evictions have no propensity.
        .filter((event == "spare") | ((event == "evict") & pl.col("propensity").is_not_null()))
        .with_columns(eviction=(event == "evict").cum_sum())
        .with_columns(samples=pl.len().over("eviction"))
        .filter(pl.col("samples") == pl.col("samples").max())
    )
    if candidates.is_empty():
        raise InputError("The log has no evictions. Collect it from a cache that is full.")
    victims = candidates.filter(event == "evict")
    clock = victims["clock"].cast(pl.Float64)
    end = events["clock"][-1]
    return Evictions(
        counters={
            name: candidates[name].to_numpy().astype(np.float64).reshape(len(victims), -1)
            for name in COUNTERS
        },
        propensity=victims["propensity"].to_numpy(),
        gap=(victims["next_read"].fill_null(end) - clock).to_numpy(),
        observed=(end - clock).to_numpy(),
        censored=victims["next_read"].is_null().to_numpy(),
    )
