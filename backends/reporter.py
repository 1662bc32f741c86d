"""Tells Nginx a server's load, some time after it was true."""

import asyncio
import socket
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


@dataclass
class Reporter:
    """One server's line to Nginx, which starts later, and so gives its port in a file."""

    port_file: str
    query: str
    delay: float

    def send(self, load: float) -> None:
        """Report a load after the delay."""
        request = f"POST /harvest/report?{self.query}&load={load} HTTP/1.1\r\nHost: nginx\r\n\r\n"
        asyncio.get_running_loop().call_later(self.delay, self._link.sendall, request.encode())

    @cached_property
    def _link(self) -> socket.socket:
        link = socket.create_connection(("127.0.0.1", int(Path(self.port_file).read_text())))
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        loop = asyncio.get_running_loop()

        def discard_replies() -> None:
            if not link.recv(65536):
                loop.remove_reader(link)

        loop.add_reader(link, discard_replies)
        return link
