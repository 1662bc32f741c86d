"""The harness's end of a supervisor's socket, and the processes started through it."""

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


def wait_until(ready: Callable[[], object], failure: str) -> None:
    deadline = time.monotonic() + SECONDS_TO_START
    while not ready():
        if time.monotonic() > deadline:
            raise RunError(f"{failure} within {SECONDS_TO_START} s.")
        time.sleep(0.02)


class Service:
    """One supervisor: a container, or a local process."""

    def __init__(self, name: str, socket_path: Path) -> None:
        self.name = name
        self._socket = socket.socket(socket.AF_UNIX)
        self._replies = self._socket.makefile()
        self._in_step = True
        wait_until(
            lambda: self._socket.connect_ex(str(socket_path)) == 0,
            f"The {name} supervisor did not answer at {socket_path}",
        )

    def order(self, order: str, **arguments: object) -> Any:
        reply = ""
        # After an interrupt between an order and its reply, replies would go to the wrong order.
        if self._in_step:
            self._in_step = False
            with suppress(ConnectionError):
                self._socket.sendall(json.dumps([order, arguments]).encode() + b"\n")
                reply = self._replies.readline()
        if not reply:
            raise RunError(f"The {self.name} service went away in mid-run.")
        self._in_step = True
        answer = json.loads(reply)
        if "error" in answer:
            raise RunError(f"The {self.name} service could not {order}: {answer['error']}.")
        return answer["result"]

    @contextmanager
    def running(
        self, name: str, argv: Sequence[object], folder: Path, env: Mapping[str, str]
    ) -> Iterator["Process"]:
        """Run a program in `folder`, with its output in NAME.out there."""
        output = folder / f"{name}.out"
        pid = self.order(
            "start", argv=list(map(str, argv)), folder=str(folder), output=output.name, env=env
        )
        try:
            yield Process(name, self, pid, output)
        finally:
            # A supervisor that cannot be reached stops its processes when it is hung up on.
            with suppress(RunError):
                self.order("stop", pid=pid)

    def close(self) -> None:
        self._replies.close()
        self._socket.close()


@dataclass(frozen=True)
class Process:
    name: str
    service: Service
    pid: int
    output: Path

    def finished(self) -> bool:
        """Whether a program that is meant to end has. Raises if it failed."""
        code = self.service.order("poll", pid=self.pid)
        if code not in (None, 0):
            raise self._died(code)
        return code is not None

    def check_alive(self) -> None:
        code = self.service.order("poll", pid=self.pid)
        if code is not None:
            raise self._died(code)

    def wait_ready(self, ready: Callable[[], object]) -> None:
        def alive_and_ready() -> object:
            self.check_alive()
            return ready()

        wait_until(alive_and_ready, f"{self.name} did not start")

    def read_to_end(self) -> str:
        wait_until(self.finished, f"{self.name} did not finish")
        return self.output.read_text(errors="replace")

    def _died(self, code: int) -> RunError:
        output = self.output.read_text(errors="replace")
        # Lua's reason comes before its traceback.
        lines = output.partition("stack traceback:")[0].strip().splitlines()
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        last_words = "".join(f"\n  {line}" for line in lines[-3:] if code >= 0)
        return RunError(f"{self.name} {how}. Its output is in {self.output}{last_words}")


def free_port() -> int:
    """It is left in TIME_WAIT. For a minute the kernel gives it to nobody else, such as another
    run, and a server that asks for it can still have it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
        with socket.create_connection(address):
            probe.accept()[0].close()
    return int(address[1])
