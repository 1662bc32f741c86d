"""The harness's end of a supervisor's socket, and the processes that are started through it."""

import json
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harvest.core.errors import RunError

SECONDS_TO_START = 60
SECONDS_BETWEEN_POLLS = 0.02
# How much of a failed program's output its error message quotes.
QUOTED_LINES = 3


def wait_until(ready: Callable[[], object], failure: str) -> None:
    """Poll until `ready` returns something true. `failure` begins the message if it never does."""
    deadline = time.monotonic() + SECONDS_TO_START
    while not ready():
        if time.monotonic() > deadline:
            raise RunError(f"{failure} within {SECONDS_TO_START} s.")
        time.sleep(SECONDS_BETWEEN_POLLS)


class Service:
    """A connection to one supervisor, which runs in a container or as a local process."""

    def __init__(self, name: str, socket_path: Path) -> None:
        self.name = name
        self._socket = socket.socket(socket.AF_UNIX)
        self._replies = self._socket.makefile()
        self._awaiting_reply = False
        wait_until(
            lambda: self._socket.connect_ex(str(socket_path)) == 0,
            f"The {name} supervisor did not answer at {socket_path}",
        )

    def order(self, order: str, **arguments: object) -> Any:
        """Call the supervisor's method of this name, and return its result."""
        line = self._exchange(json.dumps([order, arguments]))
        if not line:
            raise RunError(f"The {self.name} service went away in mid-run.")
        reply = json.loads(line)
        if "error" in reply:
            raise RunError(f"The {self.name} service could not {order}: {reply['error']}.")
        return reply["result"]

    def _exchange(self, request: str) -> str:
        """Send a line, and return the reply, which is empty if the connection is of no more use."""
        # After an interrupt between an order and its reply, replies would go to the wrong order.
        if self._awaiting_reply:
            return ""
        self._awaiting_reply = True
        try:
            self._socket.sendall(request.encode() + b"\n")
            reply = self._replies.readline()
        except ConnectionError:
            return ""
        self._awaiting_reply = False
        return reply

    @contextmanager
    def running(
        self, name: str, argv: Sequence[object], folder: Path, env: Mapping[str, str]
    ) -> Iterator["Process"]:
        """Run a program in `folder` until the block ends, with its output in NAME.out there."""
        output = folder / f"{name}.out"
        words = [str(word) for word in argv]
        pid = self.order("start", argv=words, folder=str(folder), output=output.name, env=env)
        try:
            yield Process(name, self, pid, output)
        finally:
            # A supervisor that cannot be reached stops its processes when it is hung up on.
            with suppress(RunError):
                self.order("stop", pid=pid)

    def close(self) -> None:
        """Hang up, at which the supervisor stops its processes and exits."""
        self._replies.close()
        self._socket.close()


@dataclass(frozen=True)
class Process:
    """A program that a supervisor runs, and the file that has its output."""

    name: str
    service: Service
    pid: int
    output: Path

    def finished(self) -> bool:
        """Tell whether a program that is meant to end has done so. Raise if it failed."""
        status = self.service.order("poll", pid=self.pid)
        if status not in (None, 0):
            raise self._exit_error(status)
        return status is not None

    def check_alive(self) -> None:
        """Raise if a program that is meant to keep running has ended."""
        status = self.service.order("poll", pid=self.pid)
        if status is not None:
            raise self._exit_error(status)

    def wait_ready(self, ready: Callable[[], object]) -> None:
        """Wait until `ready` returns something true. Raise at once if the program ends."""

        def alive_and_ready() -> object:
            self.check_alive()
            return ready()

        wait_until(alive_and_ready, f"{self.name} did not start")

    def read_to_end(self) -> str:
        """Wait for the program to finish, and return its output."""
        wait_until(self.finished, f"{self.name} did not finish")
        return self.output.read_text(errors="replace")

    def _exit_error(self, status: int) -> RunError:
        where = f"Its output is in {self.output}"
        if status < 0:
            return RunError(f"{self.name} was killed by signal {-status}. {where}")
        # Lua's reason comes before its traceback.
        output = self.output.read_text(errors="replace").partition("stack traceback:")[0]
        last_lines = output.strip().splitlines()[-QUOTED_LINES:]
        quoted = "".join(f"\n  {line}" for line in last_lines)
        return RunError(f"{self.name} exited with status {status}. {where}{quoted}")


def free_port() -> int:
    """Reserve a loopback port for a server that is about to start.

    One connection is made and closed, which leaves the port in TIME_WAIT. For a minute the kernel
    then gives it to nobody else, such as another run, yet a server that asks for it can have it.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host, port = listener.getsockname()
        with socket.create_connection((host, port)):
            accepted, _ = listener.accept()
            accepted.close()
    return int(port)
