"""The supervisor: a program that starts and stops processes for one client, and ends with it.

    supervisor.py SOCKET               serves the first client that connects
    supervisor.py --dismiss SOCKET...  ends supervisors that are still waiting for one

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
MOST_OPEN_FILES = 65536
PR_SET_PDEATHSIG = 1
# The layout of Linux's `struct ucred`: a process, a user and a group.
CREDENTIALS = struct.Struct("iII")


def end_with_parent() -> None:
    """Have the kernel end this child process if the supervisor itself is killed."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


class Supervisor:
    """The processes of one client. Its orders are the methods `start`, `poll` and `stop`."""

    def __init__(self) -> None:
        self.processes: dict[int, subprocess.Popen[bytes]] = {}

    def start(self, argv: list[str], folder: str, output: str, env: dict[str, str]) -> int:
        """Start a program in `folder`, writing to the file `output` there, and return its id."""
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
        """Return the process's exit status, or None while it runs."""
        return self.processes[pid].poll()

    def stop(self, pid: int) -> None:
        """Ask the process to end, and then kill whatever is left of its group."""
        process = self.processes.pop(pid)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_STOP)
        # Nginx's workers outlive a master that was killed.
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        process.wait()

    def obey(self, client: socket.socket) -> None:
        """Carry out orders until the client hangs up, and then stop every process."""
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
    """Wait for one client at a Unix socket, and remove the socket's file."""
    with socket.socket(socket.AF_UNIX) as listener:
        path.unlink(missing_ok=True)
        listener.bind(str(path))
        # The folder keeps strangers out. In a container, the client is another user.
        path.chmod(0o666)
        listener.listen()
        listener.settimeout(SECONDS_FOR_CLIENT)
        try:
            client, _ = listener.accept()
            return client
        finally:
            path.unlink()


def become_user_of(client: socket.socket) -> None:
    """Take on the client's identity, so that it owns whatever the servers write."""
    credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    _, user, group = CREDENTIALS.unpack(credentials)
    if user != os.getuid():
        os.setgroups([])
        os.setgid(group)
        os.setuid(user)


def serve(path: Path) -> None:
    """Serve one client at the socket, from its connection to its hanging up."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, MOST_OPEN_FILES), hard_limit))
    with suppress(ConnectionError, TimeoutError), accept_client(path) as client:
        become_user_of(client)
        Supervisor().obey(client)


def dismiss(paths: list[str]) -> None:
    """Connect to each socket and hang up, which ends the supervisor behind it."""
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
