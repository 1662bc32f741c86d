"""Talks to a running Lua balancer, over the private socket in its folder."""

import json
import os
import socket
from contextlib import closing
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import NotRequired, TypedDict

from harvest.balancing.deploy.folder import LuaFolder
from harvest.core.errors import InputError, RunError

SECONDS_TO_ANSWER = 10
# This is the control server's client_max_body_size.
MOST_POLICY_BYTES = 4 << 20


class NotRunningError(RunError):
    """No Nginx runs this upstream with the Lua balancer."""


class ServerState(TypedDict):
    """A server's open connections, and whether max_fails has taken it `out`."""

    server: str
    connections: int
    out: bool
    down: NotRequired[bool]
    # Whether the policy scores it.
    known: NotRequired[bool]


@dataclass(frozen=True)
class BalancerState:
    """The text of the policy that runs, its servers, and the end of any exploration."""

    policy: str
    servers: list[ServerState]
    exploration_ends: int | None = None


def ask(folder: LuaFolder, upstream: str, policy: str | None = None) -> BalancerState:
    """Return the balancer's state, after giving it the text of a `policy` if there is one."""
    if policy and len(policy.encode()) > MOST_POLICY_BYTES:
        raise InputError("The policy is over 4 MB, which is the balancer's limit.")
    try:
        status, answer = _request(folder, upstream, policy)
    except (FileNotFoundError, ConnectionRefusedError) as error:
        raise NotRunningError(
            f"Nginx does not answer at {folder.socket} ({error.strerror}). "
            "Include the exported file in its config, and start or reload it."
        ) from None
    except (OSError, HTTPException) as error:
        cause = getattr(error, "strerror", None) or error
        raise RunError(f"Nginx does not answer at {folder.socket} ({cause}).") from None
    if status in (HTTPStatus.NOT_FOUND, HTTPStatus.SERVICE_UNAVAILABLE):
        raise NotRunningError(
            f"Nginx does not run {upstream} with the Lua balancer. Reload it, and if that does "
            "not help, look for `harvest:` in its error log."
        )
    if status != HTTPStatus.OK:
        raise RunError(f"Nginx refused, and its policy is as it was: {answer[:300]}.")
    return BalancerState(**json.loads(answer))


def _request(folder: LuaFolder, upstream: str, policy: str | None) -> tuple[int, str]:
    with closing(HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(SECONDS_TO_ANSWER)
        # A socket's path may have only 107 bytes, so this reaches it through its open folder.
        handle = os.open(folder.socket.parent, os.O_RDONLY)
        try:
            connection.sock.connect(f"/proc/self/fd/{handle}/{folder.socket.name}")
        finally:
            os.close(handle)
        if policy:
            connection.request("PUT", f"/policy?upstream={upstream}", policy.encode())
        else:
            connection.request("GET", f"/policy?upstream={upstream}")
        response = connection.getresponse()
        return response.status, response.read().decode(errors="replace")
