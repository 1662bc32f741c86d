"""The testbed: a supervisor for each service. Runtimes differ only in who starts those."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harvest.lab.runtime import containers
from harvest.lab.runtime.processes import Service
from harvest.lab.runtime.programs import SUPERVISOR, Programs, native_programs

Runtime = Literal["docker", "native"]
# Compose starts the servers' supervisors itself, and names the folder of their sockets here.
COMPOSE_SOCKETS = "HARVEST_SUPERVISORS"


@dataclass(frozen=True)
class Testbed:
    """The services in which a suite runs its programs, and the paths of those programs.

    `load` runs Locust, and is always on the harness's own machine.
    """

    runtime: str
    programs: Programs
    backends: Service
    nginx: Service
    redis: Service
    load: Service
    load_workers: int = 1

    def versions(self, folder: Path) -> dict[str, str]:
        """Ask Nginx and Redis for their versions, working in `folder`."""
        return {
            "nginx": self._version(self.nginx, self.programs.nginx, folder),
            "redis": self._version(self.redis, self.programs.redis, folder),
        }

    def _version(self, service: Service, program: Path, folder: Path) -> str:
        with service.running(service.name, [program, "-v"], folder, self.programs.env) as process:
            version = process.read_to_end().strip()
        process.output.unlink()
        return version


@contextmanager
def open_testbed(
    folder: Path, runtime: Runtime | None = None, load_workers: int = 1
) -> Iterator[Testbed]:
    """Start the supervisors. Their processes work under `folder`, an absolute path."""
    with ExitStack() as stack:
        private = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="harvest-")))
        chosen = _choose_runtime(runtime)
        programs = native_programs() if chosen == "native" else Programs()
        server_sockets = Path(os.environ[COMPOSE_SOCKETS]) if chosen == "compose" else private

        if chosen == "docker":
            stack.enter_context(containers.supervisors(server_sockets, folder))
        elif chosen == "native":
            for name in containers.SERVERS:
                stack.enter_context(_local_supervisor(server_sockets / f"{name}.sock"))
        stack.enter_context(_local_supervisor(private / "load.sock"))

        def connect(name: str, sockets: Path) -> Service:
            return stack.enter_context(closing(Service(name, sockets / f"{name}.sock")))

        yield Testbed(
            runtime=chosen,
            programs=programs,
            backends=connect("backends", server_sockets),
            nginx=connect("nginx", server_sockets),
            redis=connect("redis", server_sockets),
            load=connect("load", private),
            load_workers=load_workers,
        )


def _choose_runtime(asked: Runtime | None) -> Runtime | Literal["compose"]:
    if os.environ.get(COMPOSE_SOCKETS):
        return "compose"
    if asked:
        return asked
    return "native" if containers.engine_problem() else "docker"


@contextmanager
def _local_supervisor(socket: Path) -> Iterator[None]:
    # A session of its own keeps Ctrl-C from reaching the servers before the harness.
    process = subprocess.Popen([sys.executable, "-I", SUPERVISOR, socket], start_new_session=True)
    try:
        yield
    finally:
        # A supervisor that has had a client ends by itself, and has removed its socket.
        if socket.exists():
            process.terminate()
        process.wait()
