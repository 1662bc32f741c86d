"""A trace from a Redis that has no module, taken through MONITOR. Nothing in Redis is changed."""

import gzip
import hashlib
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import polars as pl
import redis

from harvest.core.errors import InputError
from harvest.core.files import drafting
from harvest.core.progress import task
from harvest.eviction.deploy.address import Address, connected, parse_address
from harvest.eviction.trace import monitor

HEADER = b"# harvest module log, format 2\n"
MOST_SECONDS = 86_400
SECONDS_IN_BATCH, LINES_IN_BATCH, BYTES_IN_BATCH = 0.1, 20_000, 32 << 20
# What the capture has not read waits in the server's memory, where it would evict keys.
MOST_SECONDS_BEHIND = 1.0
SIZES_IN_BATCH = 500
# MONITOR keeps a command's case, so this spelling tells the capture's own reads apart.
OWN_STRLEN = "sTrLeN"
EARLY_ENDINGS = {
    "events": "It ended early, at --max-events.",
    "behind": "It ended early: commands came faster than they could be read, and would have "
    "piled up in the server's memory. Capture from a nearer machine, or use the module's log.",
    "closed": "It ended early: the server closed the connection.",
    "interrupt": "It was interrupted.",
}


def capture(
    server: str, out: str | Path, *, seconds: float = 60, max_events: int = 5_000_000
) -> dict[str, Any]:
    """Watch `server` for some seconds, and write a trace of keyed hashes and sizes to `out`.

    `server` is HOST:PORT, a redis:// or rediss:// URL, or a socket's path. The hashes' secret is
    drawn here and never stored. Returns counts of what was written, and why the capture `ended`.
    """
    address, out = parse_address(server), Path(out)
    if not 0 < seconds <= MOST_SECONDS or max_events < 1:
        raise InputError(f"Give --seconds from 0 to {MOST_SECONDS:,}, and --max-events above 0.")
    if not out.parent.is_dir():
        raise InputError(f"{out} cannot be written. Give a file in a folder that exists.")
    if out.exists():
        raise InputError(f"{out} exists, and a trace cannot be taken twice. Give another name.")
    with drafting(out) as draft, connected(address) as client:
        draft.touch()
        recording = _Recording(client)
        started = time.monotonic()
        ended = recording.watch(address, seconds, max_events)
        watched = time.monotonic() - started
        if not recording.events:
            raise InputError(
                f"{address.label} ran no command on a key in {watched:.1f} s. "
                "Capture from the server that the application reads, while it is in use."
            )
        trace = recording.trace(max_events)
        with gzip.open(draft, "wb", 1) if out.suffix == ".gz" else draft.open("wb") as file:
            file.write(HEADER)
            for part, rows in enumerate(trace.iter_slices(1 << 18)):
                file.write(rows.write_csv(include_header=part == 0).encode())
    return {
        "server": address.label,
        "out": str(out),
        "seconds": watched,
        "ended": ended,
        "warnings": [EARLY_ENDINGS[ended]] if ended in EARLY_ENDINGS else [],
        "events": len(trace),
        "reads": int((trace["event"] == "read").sum()),
        "keys": trace["key"].n_unique(),
        "keys_without_size": trace.group_by("key").agg(pl.max("size"))["size"].null_count(),
    }


class _Recording:
    """Values are dropped batch by batch, and a name is kept only until its size is known."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.hasher = hashlib.blake2b(key=secrets.token_bytes(32), digest_size=8)
        self.batches: list[pl.DataFrame] = []
        self.events = 0
        self.sizes: dict[int, int | None] = {}
        self.unsized: dict[int, tuple[int, str, bool]] = {}

    def watch(self, address: Address, seconds: float, max_events: int) -> str:
        connection = self.client.connection_pool.get_connection()
        try:
            connection.send_command("MONITOR")
            connection.read_response()
        except redis.ResponseError:
            raise InputError(
                f"{address.label} does not allow MONITOR. Give a user with +monitor, +select, "
                "+strlen and +memory|usage, or load the module and use its log."
            ) from None
        start, least_delay = time.monotonic(), float("inf")
        try:
            with task(f"Capturing from {address.label}") as advance:
                while (left := start + seconds - time.monotonic()) > 0:
                    advance(1 - left / seconds)
                    lines = list(_lines(connection, min(left, SECONDS_IN_BATCH)))
                    if lines:
                        # The two clocks may differ, so only the growth of the delay counts.
                        delay = time.time() - float(lines[-1].partition(b" ")[0])
                        least_delay = min(least_delay, delay)
                        self._add(lines)
                        if self.events >= max_events:
                            return "events"
                        if delay - least_delay > MOST_SECONDS_BEHIND:
                            return "behind"
                    self._ask_sizes()
        except (redis.ConnectionError, redis.TimeoutError):
            return "closed"
        except KeyboardInterrupt:
            return "interrupt"
        finally:
            connection.disconnect()
        return "time"

    def trace(self, max_events: int) -> pl.DataFrame:
        with suppress(redis.ConnectionError, redis.TimeoutError):
            while self.unsized:
                self._ask_sizes()
        events = monitor.settle(pl.concat(self.batches).head(max_events))
        schema = {"name": pl.UInt64, "asked": pl.Int64}
        asked = pl.DataFrame([list(self.sizes), list(self.sizes.values())], schema, orient="col")
        written = pl.when(~pl.col("partial")).then("size")
        nearest = written.forward_fill().backward_fill().over("name")
        is_request = pl.col("event").is_in(["read", "write"])
        return events.join(asked, "name", "left", maintain_order="left").select(
            "event",
            clock=is_request.cum_sum(),
            key="name",
            size=pl.coalesce(nearest, "asked", pl.col("size").max().over("name")),
            time_ms="time_ms",
            key_size="key_size",
            ttl_ms="ttl_ms",
        )

    def _add(self, lines: list[bytes]) -> None:
        text = pl.Series(lines, dtype=pl.Binary).cast(pl.String, strict=False)
        events = monitor.parse_lines(
            text.filter(~text.str.contains(f'] "{OWN_STRLEN}" ', literal=True))
        )
        event, whole = pl.col("event"), (pl.col("event") == "write") & ~pl.col("partial")
        keys = events.group_by("db", "name").agg(
            whole=whole.any(),
            wanted=event.is_in(["read", "write"]).any(),
            string=pl.col("string").any(),
        )
        hashes = []
        for db, name, is_whole, wanted, string in keys.iter_rows():
            hasher = self.hasher.copy()
            hasher.update(f"{db} {name}".encode())
            key = int.from_bytes(hasher.digest())
            hashes.append(key)
            if is_whole:
                self.sizes.setdefault(key, None)
                self.unsized.pop(key, None)
            elif wanted and key not in self.sizes:
                self.unsized[key] = db, name, string
        keys = keys.select("db", "name", key=pl.Series(hashes, dtype=pl.UInt64))
        events = events.join(keys, ["db", "name"], maintain_order="left")
        self.batches.append(events.with_columns(name="key").drop("key"))
        self.events += len(events)

    def _ask_sizes(self) -> None:
        """Of keys that were read and not written. A key that is absent has none."""
        waiting = sorted(
            (*about, key) for key, about in islice(self.unsized.items(), SIZES_IN_BATCH)
        )
        for db, group in groupby(waiting, itemgetter(0)):
            keys, pipeline = [], self.client.pipeline(transaction=False)
            pipeline.execute_command("SELECT", db)
            for _, name, string, key in group:
                command = [OWN_STRLEN] if string else ["MEMORY", "USAGE"]
                pipeline.execute_command(*command, monitor.unescape(name))
                keys.append(key)
            selected, *answers = pipeline.execute(raise_on_error=False)
            # A cluster has no SELECT, and one database.
            in_place = db == 0 or not isinstance(selected, Exception)
            for key, size in zip(keys, answers, strict=True):
                self.sizes[key] = size if in_place and isinstance(size, int) and size else None
                del self.unsized[key]


def _lines(connection: Any, seconds: float) -> Iterator[bytes]:
    deadline, size = time.monotonic() + seconds, 0
    for _ in range(LINES_IN_BATCH):
        left = deadline - time.monotonic()
        if left <= 0 or size > BYTES_IN_BATCH or not connection.can_read(left):
            return
        line = connection.read_response()
        size += len(line)
        yield line
