"""supervisor.py SOCKET: starts, signals and stops processes for one client, and ends with it.

Every server image runs this file alone, so it uses only the standard library. Orders and
replies are lines of JSON. However the client goes away, its processes go too.
"""

import ctypes
import json
import os
import resource
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

SECONDS_FOR_CLIENT = 300
SECONDS_TO_STOP = 5
PR_SET_PDEATHSIG = 1


def end_with_parent() -> None:
    """Should the supervisor itself be killed."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


class Supervisor:
    def __init__(self) -> None:
        self.processes: dict[int, subprocess.Popen[bytes]] = {}

    def start(self, argv: list[str], folder: str, output: str, env: dict[str, str]) -> int:
        with Path(folder, output).open("ab") as sink:
            process = subprocess.Popen(
                argv,
                cwd=folder,
                env=os.environ | env,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                process_group=0,
                preexec_fn=end_with_parent,
            )
        self.processes[process.pid] = process
        return process.pid

    def poll(self, pid: int) -> int | None:
        return self.processes[pid].poll()

    def stop(self, pid: int) -> None:
        process = self.processes.pop(pid)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_STOP)
        # Nginx's workers outlive a master that was killed.
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        process.wait()

    def obey(self, client: socket.socket) -> None:
        try:
            for line in client.makefile():
                order, arguments = json.loads(line)
                try:
                    reply = {"result": getattr(self, order)(**arguments)}
                except OSError as error:
                    reply = {"error": str(error)}
                client.sendall(json.dumps(reply).encode() + b"\n")
        finally:
            for pid in reversed(list(self.processes)):
                self.stop(pid)


def accept_client(path: Path) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as listener:
        path.unlink(missing_ok=True)
        listener.bind(str(path))
        # The folder keeps strangers out. In a container, the client is another user.
        path.chmod(0o666)
        listener.listen()
        listener.settimeout(SECONDS_FOR_CLIENT)
        try:
            return listener.accept()[0]
        finally:
            path.unlink()


def become_user_of(client: socket.socket) -> None:
    """So that what the servers write belongs to whoever ran the harness."""
    credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    _, user, group = struct.unpack("iII", credentials)
    if user != os.getuid():
        os.setgroups([])
        os.setgid(group)
        os.setuid(user)


def serve(path: Path) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    with suppress(ConnectionError, TimeoutError), accept_client(path) as client:
        become_user_of(client)
        Supervisor().obey(client)


def dismiss(paths: list[str]) -> None:
    for path in paths:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.connect(path)


if __name__ == "__main__":
    if sys.argv[1] == "--dismiss":
        dismiss(sys.argv[2:])
    else:
        serve(Path(sys.argv[1]))
        # Compose's --exit-code-from stops every container when one ends, so the harness goes first.
        time.sleep(float(os.environ.get("HARVEST_LINGER", 0)))
