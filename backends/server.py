"""server.py SPEC: many timer-driven HTTP servers in one process.

SPEC is a JSON list of servers. Their ports go to ports.json once they listen. On SIGTERM,
timing.json gets how late their timers fired, and the time that faults were counted from.
"""

import asyncio
import json
import random
import signal
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

from models import Machine, lateness
from reporter import Reporter

# Past this, a server answers 503. That bounds an overloaded run, and marks it.
MOST_OPEN = 100
OK, FAILED, FULL = (
    b"HTTP/1.1 %s\r\nContent-Length: 0\r\n\r\n" % status
    for status in (b"200 OK", b"502 Bad Gateway", b"503 Service Unavailable")
)


class Served(Protocol):
    stopped: bool

    def begin(self) -> None:
        """Called when the first connection comes, to any server."""

    def answer(self, target: str, write: Callable[[bytes], None]) -> None: ...


class Server:
    def __init__(self, spec: dict[str, Any], databases: dict[str, Machine], seed: int) -> None:
        self.spec, self.stopped, self.random = spec, False, random.Random(seed)
        self.hang_luck = random.Random(f"{spec.get('seed')} {seed}")
        self.machine = Machine(
            *(spec[key] for key in ("workers", "cores", "slope", "knee", "curve"))
        )
        if database := spec["database"]:
            shared = Machine(workers=database["connections"])
            self.machine.database = databases.setdefault(spec["group"], shared)
            self.machine.query = database["query"]
        self.reporter = Reporter(**spec["reports"]) if spec.get("reports") else None

    def answer(self, target: str, write: Callable[[bytes], None]) -> None:
        """`target` is /GROUP/CLASS?size=FACTOR."""
        path, _, size = target.partition("?size=")
        work = self.spec["work"] * float(size or 1)
        work *= self.spec["affinity"].get(path.rpartition("/")[2], 1)
        if (hangs := self.spec.get("hangs")) and self.hang_luck.random() < hangs["chance"]:
            work += hangs["seconds"] * self.hang_luck.lognormvariate(0, hangs["spread"])
        if self.machine.open >= MOST_OPEN:
            write(FULL)
        elif self.random.random() < self.spec["fails"]:
            write(FAILED)
        else:
            self.machine.serve(work, partial(self._respond, write))
            self._report()

    def _respond(self, write: Callable[[bytes], None]) -> None:
        write(OK)
        self._report()

    def _report(self) -> None:
        if self.reporter:
            self.reporter.send(self.machine.open / (self.machine.workers or 1))

    def begin(self) -> None:
        later = asyncio.get_running_loop().call_later
        if slows := self.spec["slows"]:
            later(slows["at"], self.machine.set_speed, 1 / slows["factor"])
        for fault in self.spec["faults"]:
            if fault["kind"] == "stop":
                later(fault["start"], setattr, self, "stopped", True)
                later(fault["end"], setattr, self, "stopped", False)
            else:
                speed = 0 if fault["kind"] == "pause" else 1 / fault["factor"]
                later(fault["start"], self.machine.set_speed, speed)
                later(fault["end"], self.machine.set_speed, 1)


class Connection(asyncio.Protocol):
    """Just enough HTTP for Nginx's bodiless requests; a framework would cost ten times the CPU."""

    transport: asyncio.Transport

    def __init__(self, server: Served, loaded: asyncio.Event) -> None:
        self.server, self.loaded, self.unread = server, loaded, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport
        self.loaded.set()

    def data_received(self, data: bytes) -> None:
        *requests, self.unread = (self.unread + data).split(b"\r\n\r\n")
        for request in requests:
            if self.server.stopped:
                self.transport.abort()
            else:
                self.server.answer(request.split(b" ", 2)[1].decode(), self.transport.write)


def publish(name: str, value: object) -> None:
    draft = Path(f"{name}.draft")
    draft.write_text(json.dumps(value))
    draft.rename(name)


async def serve(servers: Sequence[Served]) -> None:
    loop, loaded, ended = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    listeners = [
        await loop.create_server(partial(Connection, server, loaded), "127.0.0.1", 0)
        for server in servers
    ]
    publish("ports.json", [listener.sockets[0].getsockname()[1] for listener in listeners])
    await loaded.wait()
    loop.add_signal_handler(signal.SIGTERM, ended.set)
    origin = time.time()
    for server in servers:
        server.begin()
    await ended.wait()
    publish("timing.json", {"origin": origin, "mean_lateness": fmean(lateness or [0])})


async def main(specs: list[dict[str, Any]]) -> None:
    databases: dict[str, Machine] = {}
    await serve([Server(spec, databases, seed) for seed, spec in enumerate(specs)])


if __name__ == "__main__":
    asyncio.run(main(json.loads(Path(sys.argv[1]).read_text())))
