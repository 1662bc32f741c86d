"""Reads the Redis module's log into evictions, with rewards found by looking ahead."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from harvest.arrays import Floats
from harvest.errors import InputError
from harvest.policies.eviction import COUNTERS

HEADER = "# harvest module log, format 1"
SCHEMA = pl.Schema(
    {"event": pl.Enum(["hit", "miss", "write", "remove", "evict", "spare"])}
    | dict.fromkeys(
        ["clock", "key", "size", "time_ms", "idle", "age", "hits", "frequency"], pl.UInt64()
    )
    | {"propensity": pl.Float64()}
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
    try:
        title = pl.read_csv(path, has_header=False, separator="\t", n_rows=1, glob=False).item()
        if title != HEADER:
            raise InputError(f"{path} does not start with {HEADER!r}. Give the module's log.")
        return pl.read_csv(path, skip_lines=1, schema=SCHEMA, glob=False)
    except (OSError, pl.exceptions.PolarsError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} cannot be read as the module's log: {cause}") from None


def find_evictions(events: pl.DataFrame) -> Evictions:
    """Evictions from a cache too small to fill the sample are left out."""
    event = pl.col("event")
    read_at = pl.when(event.is_in(["hit", "miss"])).then("clock")
    candidates = (
        events.with_columns(next_read=read_at.backward_fill().over("key"))
        .filter(event.is_in(["evict", "spare"]))
        .with_columns(eviction=(event == "evict").cum_sum())
        .with_columns(samples=pl.len().over("eviction"))
        .filter(pl.col("samples") == pl.col("samples").max())
    )
    if candidates.is_empty():
        raise InputError("The log has no evictions. Collect it from a cache that is full.")
    victims = candidates.filter(event == "evict")
    clock, end = victims["clock"].cast(pl.Float64), events["clock"][-1]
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
