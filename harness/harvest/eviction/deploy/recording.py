"""A recording turns MONITOR's lines into events that hold no key's name and no value."""

import hashlib
import secrets
from itertools import groupby, islice
from operator import attrgetter
from typing import Any, NamedTuple

import polars as pl

from harvest.eviction.trace import monitor

SECRET_BYTES = 32
HASH_BYTES = 8
SIZES_IN_BATCH = 500
# MONITOR keeps a command's case, so this spelling tells the capture's own reads apart.
OWN_STRLEN = "sTrLeN"


class _Unsized(NamedTuple):
    """This is a key that was used and not written whole, so that its size has to be asked for."""

    db: int
    name: str
    is_string: bool
    hashed: int


class Recording:
    """A recording drops values batch by batch, and keeps a name only until its size is known."""

    def __init__(self, client: Any) -> None:
        self.events = 0
        self._client = client
        secret = secrets.token_bytes(SECRET_BYTES)
        self._hasher = hashlib.blake2b(key=secret, digest_size=HASH_BYTES)
        self._batches: list[pl.DataFrame] = []
        self._asked_sizes: dict[int, int | None] = {}
        self._unsized: dict[int, _Unsized] = {}

    @property
    def lacks_sizes(self) -> bool:
        """Whether `ask_sizes` has anything left to ask."""
        return bool(self._unsized)

    def add(self, lines: list[bytes]) -> None:
        """Record a batch of MONITOR's lines."""
        text = pl.Series(lines, dtype=pl.Binary).cast(pl.String, strict=False)
        is_own = text.str.contains(f'] "{OWN_STRLEN}" ', literal=True)
        events = monitor.parse_lines(text.filter(~is_own))
        event = pl.col("event")
        keys = events.group_by("db", "name").agg(
            written_whole=((event == "write") & ~pl.col("partial")).any(),
            requested=event.is_in(["read", "write"]).any(),
            string=pl.col("string").any(),
        )
        hashes = []
        for db, name, written_whole, requested, is_string in keys.iter_rows():
            hashed = self._hash(db, name)
            hashes.append(hashed)
            if written_whole:
                self._asked_sizes.setdefault(hashed, None)
                self._unsized.pop(hashed, None)
            elif requested and hashed not in self._asked_sizes:
                self._unsized[hashed] = _Unsized(db, name, is_string, hashed)
        keys = keys.select("db", "name", hashed=pl.Series(hashes, dtype=pl.UInt64))
        events = events.join(keys, ["db", "name"], maintain_order="left")
        self._batches.append(events.with_columns(name="hashed").drop("hashed"))
        self.events += len(events)

    def ask_sizes(self) -> None:
        """Ask the server for a batch of the sizes that are not known. An absent key has none."""
        waiting = sorted(islice(self._unsized.values(), SIZES_IN_BATCH))
        for db, keys in groupby(waiting, attrgetter("db")):
            self._ask_sizes_in(db, list(keys))

    def trace(self, max_events: int) -> pl.DataFrame:
        """Return the first events in the columns of the module's log."""
        events = monitor.settle(pl.concat(self._batches).head(max_events))
        asked = pl.DataFrame(
            {"name": list(self._asked_sizes), "asked": list(self._asked_sizes.values())},
            schema={"name": pl.UInt64, "asked": pl.Int64},
        )
        written = pl.when(~pl.col("partial")).then("size")
        nearest_written = written.forward_fill().backward_fill().over("name")
        largest_part = pl.col("size").max().over("name")
        is_request = pl.col("event").is_in(["read", "write"])
        return events.join(asked, "name", "left", maintain_order="left").select(
            "event",
            clock=is_request.cum_sum(),
            key="name",
            size=pl.coalesce(nearest_written, "asked", largest_part),
            time_ms="time_ms",
            key_size="key_size",
            ttl_ms="ttl_ms",
        )

    def _hash(self, db: int, name: str) -> int:
        hasher = self._hasher.copy()
        hasher.update(f"{db} {name}".encode())
        return int.from_bytes(hasher.digest())

    def _ask_sizes_in(self, db: int, keys: list[_Unsized]) -> None:
        pipeline = self._client.pipeline(transaction=False)
        pipeline.execute_command("SELECT", db)
        for key in keys:
            command = [OWN_STRLEN] if key.is_string else ["MEMORY", "USAGE"]
            pipeline.execute_command(*command, monitor.unescape(key.name))
        selected, *answers = pipeline.execute(raise_on_error=False)
        # A cluster has no SELECT, and one database.
        is_right_db = db == 0 or not isinstance(selected, Exception)
        for key, answer in zip(keys, answers, strict=True):
            is_size = is_right_db and isinstance(answer, int) and answer > 0
            self._asked_sizes[key.hashed] = answer if is_size else None
            del self._unsized[key.hashed]
