"""The neutral table of a cache's events. Every format yields it, and nothing else sees a format.

A format says only what its rows say, in their order. Merging files, numbering keys and telling
fills from updates come later, and are the same for all.
"""

from dataclasses import dataclass

import polars as pl

from harvest.core.errors import InputError
from harvest.eviction.trace.requests import READ, REMOVE, SET_TTL, WRITE

# A READ stands for its fill too, should it miss. A log of a real cache has fills as writes of
# their own, so its reads are of these kinds: a HIT, a MISS, or ASKED with no outcome shown.
# FOUND is a key that was in the cache before the log began.
HIT, MISS, ASKED, FOUND = range(SET_TTL + 1, SET_TTL + 5)
READS = (READ, HIT, MISS, ASKED)

SCHEMA = pl.Schema(
    {
        "event": pl.UInt8(),  # READ, WRITE, REMOVE, SET_TTL or one of the kinds above
        "key": pl.UInt64(),  # any number that stands for the key, such as a hash
        "size": pl.Int32(),  # the value's bytes, or 0 if the row does not show them
        "time": pl.Float64(),  # seconds
        "ttl": pl.Float32(),  # seconds, or 0 for none
        "key_size": pl.Int32(),  # the name's bytes
    }
)
LARGEST_SIZE = 2**30
LARGEST_KEY_SIZE = 2**16
LONGEST_TTL = 10**10
# Replay counts requests in 32 bits.
MOST_EVENTS = 1_000_000_000

_LOGGED_EVENTS = {
    "hit": HIT,
    "miss": MISS,
    "read": ASKED,
    "found": FOUND,
    "write": WRITE,
    "remove": REMOVE,
    "ttl": SET_TTL,
}


@dataclass(frozen=True)
class Events:
    """The `rows` of one file, in the columns of SCHEMA, and how many more it says were `lost`."""

    rows: pl.DataFrame
    lost: int = 0


def check_count(source: str, events: int) -> None:
    """Refuse more events than replay can count."""
    if events > MOST_EVENTS:
        raise InputError(
            f"{source} has over the limit of {MOST_EVENTS:,} events. Give a part of it."
        )


def from_server_log(log: pl.LazyFrame) -> pl.DataFrame:
    """Convert rows in the columns of the module's log. Its evictions and expiries are left out."""
    ttl_ms = pl.col("ttl_ms").clip(1, 1000 * LONGEST_TTL)
    rows = log.select(
        event=pl.col("event").replace_strict(_LOGGED_EVENTS, default=None, return_dtype=pl.UInt8),
        key="key",
        size=pl.col("size").fill_null(0).clip(0, LARGEST_SIZE),
        time=pl.col("time_ms") / 1000,
        ttl=(ttl_ms / 1000).fill_null(0),
        key_size=pl.col("key_size").fill_null(0).clip(0, LARGEST_KEY_SIZE),
    )
    return rows.drop_nulls(["event", "key", "time"]).cast(SCHEMA).collect()


def in_logged_order(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep a server's rows from being sorted out of order, should its clock have stepped back."""
    return rows.with_columns(pl.col("time").cum_max())
