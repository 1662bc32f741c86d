"""The relay is a process that reads MONITOR for a capture, and goes on when the capture is paused.

What a monitor has not read waits in the server's memory, where it evicts keys. A paused process
reads nothing, and can do nothing about it. So the connection belongs to a child in a session of
its own, which neither Ctrl-Z nor a signal to the capture's process group reaches. The child keeps
a bounded backlog for the capture, and hangs up on the server when that is full.

    Redis ──MONITOR──▶ relay ──its stdout──▶ capture

The relay also hangs up when its time is over, and when its stdin closes, as it does if the capture
dies. Its exit status says why it ended.
"""

import math
import os
import pickle
import queue
import re
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum

from harvest.core.errors import HarvestError
from harvest.eviction.deploy.address import Address, connected

MOST_BACKLOG_BYTES = 64 << 20
MOST_SECONDS_BEHIND = 1.0
READ_BYTES = 1 << 20
BATCH_BYTES = 4 << 20

# Values are escaped, so a line break always starts a line.
_LINE_TIME = re.compile(rb"(?:^|\n)\+([0-9]+\.[0-9]+) \[")


class Ending(IntEnum):
    """An ending is the relay's exit status. Python takes 1 and 2 for its own failures."""

    TIME = 0
    BEHIND = 3
    CLOSED = 4
    UNREACHED = 5


class Relay:
    """This is the capture's end of a relay. `ending` is set once all its lines have been read."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        self._process = process
        self._orders = process.stdin
        self._output = process.stdout
        self._unfinished = bytearray()
        self.ending: Ending | None = None

    def start(self, address: Address, seconds: float) -> None:
        """Tell the relay what to watch. An argument would show the password in `ps`."""
        self._orders.write(pickle.dumps((address, seconds)))

    def stop(self) -> None:
        """Make the relay hang up. What it has received can still be read."""
        self._orders.close()

    def read_lines(self, seconds: float) -> list[bytes]:
        """Return the whole lines that come within some seconds, up to a batch of them."""
        deadline = time.monotonic() + seconds
        received = 0
        while received < BATCH_BYTES and (left := deadline - time.monotonic()) > 0:
            if not select.select([self._output], [], [], left)[0]:
                break
            chunk = self._output.read(READ_BYTES)
            if not chunk:
                status = self._process.wait()
                self.ending = Ending(status) if status in list(Ending) else Ending.CLOSED
                break
            self._unfinished += chunk
            received += len(chunk)
        end = self._unfinished.rfind(b"\n") + 1
        lines = bytes(self._unfinished[:end]).splitlines()
        del self._unfinished[:end]
        return lines


@contextmanager
def relayed(address: Address, seconds: float) -> Iterator[Relay]:
    """Start a relay that watches a server for some seconds, and end it with the block."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
        # It must find Harvest wherever this process did.
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    ) as process:
        try:
            relay = Relay(process)
            relay.start(address, seconds)
            yield relay
        finally:
            process.kill()


class _Backlog:
    """The backlog holds what the capture has yet to read. A thread writes it to stdout."""

    def __init__(self) -> None:
        self._chunks: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._bytes_added = 0
        self._bytes_written = 0
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    @property
    def is_full(self) -> bool:
        return self._bytes_added - self._bytes_written > MOST_BACKLOG_BYTES

    def add(self, chunk: bytes) -> None:
        self._bytes_added += len(chunk)
        self._chunks.put(chunk)

    def drain(self) -> None:
        """Wait until the capture has read everything, or has gone."""
        self._chunks.put(None)
        self._writer.join()

    def _write(self) -> None:
        with suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as output:
            for chunk in iter(self._chunks.get, None):
                output.write(chunk)
                output.flush()
                self._bytes_written += len(chunk)


def _receive(server: socket.socket, seconds: float, backlog: _Backlog) -> Ending:
    """Move bytes from the server to the backlog, unparsed, until there is a reason to hang up."""
    deadline = time.monotonic() + seconds
    least_delay = math.inf
    while (left := deadline - time.monotonic()) > 0:
        ready = select.select([server.fileno(), sys.stdin.fileno()], [], [], left)[0]
        if not ready or sys.stdin.fileno() in ready:
            break
        try:
            chunk = server.recv(READ_BYTES)
        except OSError:
            return Ending.CLOSED
        if not chunk:
            return Ending.CLOSED
        backlog.add(chunk)
        if backlog.is_full:
            return Ending.BEHIND
        if line := _LINE_TIME.search(chunk):
            # The two clocks may differ, so only the growth of the delay counts.
            delay = time.time() - float(line[1])
            least_delay = min(least_delay, delay)
            if delay - least_delay > MOST_SECONDS_BEHIND:
                return Ending.BEHIND
    return Ending.TIME


def _main() -> Ending:
    address, seconds = pickle.load(sys.stdin.buffer)
    backlog = _Backlog()
    try:
        with connected(address) as client:
            connection = client.connection_pool.get_connection()
            connection.send_command("MONITOR")
            ending = _receive(connection._sock, seconds, backlog)
    except HarvestError:
        ending = Ending.UNREACHED
    backlog.drain()
    return ending


if __name__ == "__main__":
    sys.exit(_main())
