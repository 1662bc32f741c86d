"""A capture takes a trace through MONITOR, from a Redis that has no module. It changes nothing."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict

import polars as pl
import redis

from harvest.core.errors import InputError, RunError
from harvest.core.files import drafting
from harvest.core.progress import task
from harvest.eviction.deploy.address import Address, connected, parse_address
from harvest.eviction.deploy.capture_file import CaptureFile
from harvest.eviction.deploy.preflight import check_monitor
from harvest.eviction.deploy.recording import Recording
from harvest.eviction.deploy.relay import Ending, Relay, relayed

MOST_SECONDS = 86_400
SECONDS_IN_BATCH = 0.1
EARLY_ENDINGS = {
    "events": "It ended early, at --max-events.",
    "behind": "It ended early: it was paused, or commands came faster than it could read them, "
    "and they would have piled up in the server's memory. The module's log has no such limit.",
    "closed": "It ended early: the connection was closed.",
    "interrupt": "It was interrupted.",
    "disk": "It ended early: the disk had no room for more.",
}


class Captured(TypedDict):
    """This is what a capture wrote. It `ended` on time, or for one of the EARLY_ENDINGS."""

    server: str
    out: str
    seconds: float
    ended: str
    warnings: list[str]
    events: int
    reads: int
    keys: int
    keys_without_size: int


def capture(
    server: str,
    out: str | Path,
    *,
    seconds: float = 60,
    max_events: int = 5_000_000,
    accept_buffer_risk: bool = False,
) -> Captured:
    """Watch `server` for some seconds, and write a trace of keyed hashes and sizes to `out`.

    `server` is HOST:PORT, a redis:// or rediss:// URL, or a socket's path. The hashes' secret is
    drawn here and never stored. A server on another machine must limit its clients' buffers,
    unless you `accept_buffer_risk`: that a stalled link fills its memory and evicts its keys.
    """
    address = parse_address(server)
    out = Path(out)
    _check_options(out, seconds, max_events)
    with connected(address) as client:
        check_monitor(client, address, accept_buffer_risk)
        with _interrupts() as interrupted, drafting(out) as draft, draft.open("wb", 0) as opened:
            file = CaptureFile(opened, compressed=out.suffix == ".gz")
            watch = _Watch(Recording(client), file, interrupted, max_events)
            watch.run(address, seconds)
            trace = watch.finish(out)
    largest_sizes = trace.group_by("key").agg(pl.max("size"))["size"]
    return Captured(
        server=address.label,
        out=str(out),
        seconds=watch.seconds,
        ended=watch.ended,
        warnings=[EARLY_ENDINGS[watch.ended]] if watch.ended in EARLY_ENDINGS else [],
        events=len(trace),
        reads=int((trace["event"] == "read").sum()),
        keys=len(largest_sizes),
        keys_without_size=largest_sizes.null_count(),
    )


def _check_options(out: Path, seconds: float, max_events: int) -> None:
    if not 0 < seconds <= MOST_SECONDS or max_events < 1:
        raise InputError(f"Give --seconds from 0 to {MOST_SECONDS:,}, and --max-events above 0.")
    if not out.parent.is_dir():
        raise InputError(f"{out} cannot be written. Give a file in a folder that exists.")
    if out.exists():
        raise InputError(f"{out} exists, and a trace cannot be taken twice. Give another name.")


class _Watch:
    """A watch feeds a recording from a relay, and knows for how long it did and why it ended."""

    def __init__(
        self, recording: Recording, file: CaptureFile, interrupted: threading.Event, max_events: int
    ) -> None:
        self._recording = recording
        self._file = file
        self._interrupted = interrupted
        self._max_events = max_events
        self.seconds = 0.0
        self.ended = "time"

    def run(self, address: Address, seconds: float) -> None:
        with relayed(address, seconds) as relay:
            started = time.monotonic()
            try:
                with task(f"Capturing from {address.label}") as advance:
                    while not self._take_batch(relay):
                        advance((time.monotonic() - started) / seconds)
            except OSError:
                # Progress cannot be shown on a terminal that has hung up, or on a full disk.
                self.ended = "interrupt"
            self.seconds = min(time.monotonic() - started, seconds)
        if relay.ending is Ending.UNREACHED:
            raise RunError(f"{address.label} took no further connection, so nothing was captured.")
        if not self._recording.events:
            raise InputError(
                f"{address.label} ran no command on a key in {self.seconds:.1f} s. "
                "Capture from the server that the application reads, while it is in use."
            )

    def finish(self, out: Path) -> pl.DataFrame:
        """Ask for the last sizes, which another interrupt cuts short, and write the trace."""
        self._interrupted.clear()
        with suppress(redis.RedisError):
            while self._recording.lacks_sizes and not self._interrupted.is_set():
                self._recording.ask_sizes()
        trace = self._recording.trace(self._max_events)
        written = self._file.write(trace)
        if written < len(trace):
            self.ended = "disk"
        if not written and self._file.error:
            raise RunError(f"{out}: {self._file.error.strerror}. Nothing could be written.")
        return trace.head(written)

    def _take_batch(self, relay: Relay) -> bool:
        """Record the next batch of lines, and tell whether it was the last."""
        if self._interrupted.is_set():
            self.ended = "interrupt"
            relay.stop()
        if lines := relay.read_lines(SECONDS_IN_BATCH):
            self._recording.add(lines)
        if not self._file.reserve(min(self._recording.events, self._max_events)):
            self.ended = "disk"
            return True
        if self._recording.events >= self._max_events:
            self.ended = "events"
            return True
        if relay.ending is not None:
            if relay.ending is not Ending.TIME:
                self.ended = relay.ending.name.lower()
            return True
        try:
            self._recording.ask_sizes()
        except redis.RedisError:
            self.ended = "closed"
            return True
        return False


@contextmanager
def _interrupts() -> Iterator[threading.Event]:
    """Turn the signals that ask a process to stop into a flag, so that none strikes in mid-step."""
    interrupted = threading.Event()

    def note(number: int, frame: object) -> None:
        # A closing terminal sends two hang-ups, and the second is no further request.
        if number == signal.SIGHUP:
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
        interrupted.set()

    usual = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Under nohup, the user has asked that a hang-up stop nothing.
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                usual[number] = signal.signal(number, note)
    try:
        yield interrupted
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
