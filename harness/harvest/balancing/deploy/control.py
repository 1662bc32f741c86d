"""Swaps the policy of a running Lua balancer, over its private socket."""

import fcntl
import json
import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from harvest.balancing.deploy.export import Spec, policy_for
from harvest.balancing.deploy.include import LuaFolder, read_include
from harvest.balancing.policy.format import BalancingPolicy
from harvest.balancing.policy.programs import known_servers
from harvest.core.errors import InputError, RunError
from harvest.core.files import write_whole

SECONDS_TO_ANSWER = 10
# As in the control server's client_max_body_size.
MOST_POLICY_BYTES = 4 << 20


def deploy(
    policy: Spec | None = None,
    *,
    to: str | Path,
    upstream: str | None = None,
    rollback: bool = False,
) -> dict[str, Any]:
    """Swap the policy of the Nginx that runs the include `to`, or go back to the one before.

    With neither, only report its state. A swap outlasts reloads and restarts.
    """
    blocks = {name: b for name, b in read_include(Path(to)).items() if b.method == "lua"}
    if not blocks:
        raise InputError(f"{to} has no Lua balancer. Export with --lua, and reload Nginx.")
    name = upstream or (next(iter(blocks)) if len(blocks) == 1 else "")
    if name not in blocks:
        raise InputError(f"Give --upstream one of those in {to}: {', '.join(blocks)}.")
    if policy is not None and rollback:
        raise InputError("Give a policy or --rollback, not both.")
    folder = LuaFolder.beside(Path(to))
    if rollback:
        if not folder.previous(name).exists():
            raise InputError(f"The upstream {name} has had only one policy, so none to go back to.")
        policy = folder.previous(name)
    return swap(folder, name, None if policy is None else policy_for(policy, blocks[name].weights))


def swap(folder: LuaFolder, upstream: str, policy: BalancingPolicy | None) -> dict[str, Any]:
    """Nginx is asked first, so the files never hold a policy that it refused."""
    with _locked(folder.socket.parent) as control:
        state = before = _ask(control, folder, upstream)
        if policy:
            known_servers(policy, [server["server"] for server in state["servers"]])
            if len(text := policy.text()) > MOST_POLICY_BYTES:
                raise InputError("The policy is over 4 MB, which is the balancer's limit.")
            state = _ask(control, folder, upstream, text)
            try:
                if text != before["policy"]:
                    write_whole(folder.previous(upstream), before["policy"])
                write_whole(folder.policy(upstream), text)
            except OSError:
                _ask(control, folder, upstream, before["policy"])
                raise
    running = json.loads(state["policy"])
    for server in state["servers"]:
        server["known"] = server["server"] in running.get("servers", [server["server"]])
    changed = state["policy"] != before["policy"]
    return {
        "upstream": upstream,
        "changed": changed,
        "policy": running,
        "servers": state["servers"],
    }


@contextmanager
def _locked(directory: Path) -> Iterator[int]:
    handle = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield handle
    finally:
        os.close(handle)


def _ask(control: int, folder: LuaFolder, upstream: str, policy: str | None = None) -> Any:
    with closing(HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(SECONDS_TO_ANSWER)
        try:
            # By the open folder, since a socket's path may have only 107 bytes.
            connection.sock.connect(f"/proc/self/fd/{control}/{folder.socket.name}")
            method, body = ("PUT", policy.encode()) if policy else ("GET", None)
            connection.request(method, f"/policy?upstream={upstream}", body)
            response = connection.getresponse()
            answer = response.read().decode(errors="replace")
        except (OSError, HTTPException) as error:
            raise RunError(
                f"Nginx does not answer at {folder.socket} ({getattr(error, 'strerror', error)}). "
                "Include the exported file in its config, and start or reload it."
            ) from None
    if response.status != 200:
        raise RunError(f"Nginx refused, and its policy is as it was: {answer[:300]}.")
    return json.loads(answer)
