"""server.py SPEC: many HTTP servers in one process, which wait on timers instead of working.

SPEC is a JSON list of servers. Their ports go to ports.json once they listen, and how late
their timers fired goes to lateness.json on SIGTERM.
"""

import asyncio
import json
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean

RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok\n"

lateness: list[float] = []


class LinearServer:
    """Answers after base + slope × the requests that were open when this one arrived."""

    def __init__(self, base: float, slope: float) -> None:
        self.base = base
        self.slope = slope
        self.open = 0

    def serve(self, respond: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        due = loop.time() + self.base + self.slope * self.open
        self.open += 1

        def finish() -> None:
            lateness.append(loop.time() - due)
            self.open -= 1
            respond()

        loop.call_at(due, finish)


class Connection(asyncio.Protocol):
    """Just enough HTTP for Nginx's bodiless requests; a framework would cost ten times the CPU."""

    transport: asyncio.Transport

    def __init__(self, server: LinearServer) -> None:
        self.server = server
        self.unread = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        *requests, self.unread = (self.unread + data).split(b"\r\n\r\n")
        for _ in requests:
            self.server.serve(partial(self.transport.write, RESPONSE))


def publish(name: str, value: object) -> None:
    draft = Path(f"{name}.draft")
    draft.write_text(json.dumps(value))
    draft.rename(name)


async def main(spec: Path) -> None:
    loop = asyncio.get_running_loop()
    stopped = asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stopped.set)
    listeners = [
        await loop.create_server(partial(Connection, LinearServer(**server)), "127.0.0.1", 0)
        for server in json.loads(spec.read_text())
    ]
    publish("ports.json", [listener.sockets[0].getsockname()[1] for listener in listeners])
    await stopped.wait()
    publish("lateness.json", {"mean": fmean(lateness or [0]), "max": max(lateness, default=0)})


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
