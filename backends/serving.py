"""Puts many servers behind HTTP ports in one process, and reports how well it kept time."""

import asyncio
import json
import signal
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Protocol

from models import lateness

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
FAILED = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n"
FULL = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n"

Write = Callable[[bytes], None]


class Served(Protocol):
    """A server. While it is `stopped`, a request gets its connection reset."""

    stopped: bool

    def begin(self) -> None:
        """Start the server's clock. This is called when any server gets its first connection."""

    def answer(self, target: str, write: Write) -> None:
        """Write the response to a request, now or later."""


class Connection(asyncio.Protocol):
    """Just enough HTTP for Nginx's bodiless requests; a framework would cost ten times the CPU."""

    transport: asyncio.Transport

    def __init__(self, server: Served, connected: asyncio.Event) -> None:
        self.server = server
        self.connected = connected
        self.unread = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport
        self.connected.set()

    def data_received(self, data: bytes) -> None:
        *requests, self.unread = (self.unread + data).split(b"\r\n\r\n")
        for request in requests:
            if self.server.stopped:
                self.transport.abort()
            else:
                target = request.split(b" ", 2)[1].decode()
                self.server.answer(target, self.transport.write)


def publish(name: str, value: object) -> None:
    """Write a JSON file in one step, since the harness reads it as soon as it exists."""
    draft = Path(f"{name}.draft")
    draft.write_text(json.dumps(value))
    draft.rename(name)


async def serve(servers: Sequence[Served]) -> None:
    """Serve until SIGTERM.

    ports.json gets the servers' ports once they listen. At the end, timing.json gets how late
    their timers fired, and the Unix time at which their clocks started.
    """
    loop = asyncio.get_running_loop()
    connected = asyncio.Event()
    listeners = [
        await loop.create_server(partial(Connection, server, connected), "127.0.0.1", 0)
        for server in servers
    ]
    publish("ports.json", [listener.sockets[0].getsockname()[1] for listener in listeners])
    await connected.wait()

    ended = asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, ended.set)
    origin = time.time()
    for server in servers:
        server.begin()
    await ended.wait()
    publish("timing.json", {"origin": origin, "mean_lateness": fmean(lateness or [0])})
