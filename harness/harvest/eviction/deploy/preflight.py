"""This module decides whether it is safe to run MONITOR on a server.

What a monitor has not read waits in the server's memory and counts toward `maxmemory`, so it
evicts keys. On the server's own machine the relay always reads. Over a network, a link can stall
or a laptop sleep, and then only a limit in the server's own config bounds that buffer.
"""

import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import redis

from harvest.core.errors import InputError
from harvest.eviction.deploy.address import Address

# A buffer may take this share of the server's memory before the server closes it.
LARGEST_BUFFER_SHARE = 0.1
SUGGESTED_BUFFER_SHARE = 0.05
LARGEST_SUGGESTED_BUFFER = 256 << 20
# Other clients' commands may come before our own is shown.
MOST_PROBE_REPLIES = 100

_OWN_COMMAND = re.compile(rb'[0-9.]+ \[[0-9]+ (?P<client>.+)\] "sElEcT" "0"')


def check_monitor(client: Any, address: Address, accept_buffer_risk: bool) -> None:
    """Refuse a server that does not allow MONITOR, or that a stalled one could harm."""
    if _is_on_this_machine(client, address) or accept_buffer_risk:
        return
    try:
        settings = client.config_get("client-output-buffer-limit")
        settings |= client.config_get("maxmemory-clients")
        memory = client.info("memory")
    except redis.ResponseError:
        raise _refusal(
            address,
            "It does not say whether it limits that buffer. Give a user with +config|get +info",
        ) from None

    limit = _buffer_limit(settings, memory["maxmemory"])
    total = memory["maxmemory"] or memory.get("total_system_memory", 0)
    tolerable = int(total * LARGEST_BUFFER_SHARE)
    if memory["maxmemory_policy"] == "noeviction":
        # Such a server makes no room, and refuses writes once the buffer has taken what is free.
        tolerable = min(tolerable, total - memory["used_memory"])
    if limit is not None and limit <= tolerable:
        return

    if limit is None:
        problem = "It has no limit on that buffer"
    else:
        problem = f"Its limit on that buffer, {limit:,} bytes, is more than it can spare"
    suggested = min(int(total * SUGGESTED_BUFFER_SHARE), tolerable, LARGEST_SUGGESTED_BUFFER)
    if suggested <= 0:
        raise _refusal(address, f"{problem}. Give the server more memory")
    raise _refusal(
        address,
        f"{problem}. Set one above your largest reply, as in CONFIG SET client-output-buffer-limit "
        f'"normal {suggested} 0 0"',
    )


def _refusal(address: Address, finding: str) -> InputError:
    return InputError(
        f"{address.label} is reached over a network, a tunnel or a proxy. If that stalls, "
        f"MONITOR's output piles up in the server's memory and evicts its keys. {finding}, or "
        "capture on the server's own machine, or give --accept-buffer-risk."
    )


def _is_on_this_machine(client: Any, address: Address) -> bool:
    """Tell whether the server itself is at the other end of a local socket.

    A loopback address may be a tunnel's. The server then sees the tunnel's socket and not ours.
    """
    connection = client.connection_pool.get_connection()
    try:
        seen_as = _address_as_seen(connection, address)
        own: socket.socket = connection._sock
        if own.family == socket.AF_UNIX:
            return seen_as == f"unix:{own.getpeername()}"
        host, port = own.getsockname()[:2]
        peer = own.getpeername()[0]
    finally:
        connection.disconnect()
        client.connection_pool.release(connection)
    is_local = peer == host or peer.startswith("127.")
    return is_local and seen_as in (f"{host}:{port}", f"[{host}]:{port}")


def _address_as_seen(connection: Any, address: Address) -> str | None:
    """Return the address that the server has for this connection, from a MONITOR of one command.

    CLIENT INFO would need a further permission. The commands go in one write, so that the server
    has ended the MONITOR before it serves anybody else.
    """
    commands = connection.pack_commands([("MONITOR",), ("sElEcT", 0), ("RESET",)])
    connection.send_packed_command([b"".join(commands)])
    try:
        connection.read_response()
    except redis.ResponseError:
        raise InputError(
            f"{address.label} does not allow MONITOR. Give a user with +monitor, +select, "
            "+strlen and +memory|usage, or load the module and use its log."
        ) from None
    # A server before 6.2 has no RESET, and answers it with an error.
    with suppress(redis.ResponseError):
        for _ in range(MOST_PROBE_REPLIES):
            reply = connection.read_response()
            if found := _OWN_COMMAND.fullmatch(reply):
                return found["client"].decode(errors="replace")
            if reply == b"RESET":
                break
    return None


def _buffer_limit(settings: Mapping[str, str], maxmemory: int) -> int | None:
    """Return the most bytes that the server lets a monitor's buffer take, if it has a limit.

    A monitor is in the class `normal`, although it is flagged as a replica. Only the hard limit
    counts, since a buffer may be any size for the seconds that the soft one allows.
    """
    limits = []
    if normal := re.search(r"normal (\d+)", settings.get("client-output-buffer-limit", "")):
        limits.append(int(normal[1]))
    all_clients = settings.get("maxmemory-clients", "0")
    if all_clients.endswith("%"):
        limits.append(maxmemory * int(all_clients.removesuffix("%")) // 100)
    else:
        limits.append(int(all_clients))
    return min((limit for limit in limits if limit > 0), default=None)
