"""A testbed is a supervisor for each service. Runtimes differ only in who starts them."""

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


@dataclass(frozen=True)
class Testbed:
    runtime: str
    programs: Programs
    backends: Service
    nginx: Service
    redis: Service
    load: Service
    load_workers: int = 1

    def versions(self, folder: Path) -> dict[str, str]:
        versions = {}
        programs = self.programs
        for service, program in [(self.nginx, programs.nginx), (self.redis, programs.redis)]:
            with service.running(service.name, [program, "-v"], folder, programs.env) as process:
                versions[service.name] = process.read_to_end().strip()
            process.output.unlink()
        return versions


@contextmanager
def open_testbed(
    folder: Path, runtime: Runtime | None = None, load_workers: int = 1
) -> Iterator[Testbed]:
    """Start the supervisors. Their processes work under `folder`, an absolute path."""
    with ExitStack() as stack:
        private = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="harvest-")))
        sockets, programs, local = private, Programs(), ["load"]
        if from_compose := os.environ.get("HARVEST_SUPERVISORS"):
            name, sockets = "compose", Path(from_compose)
        elif runtime == "docker" or (runtime is None and not containers.engine_problem()):
            name = "docker"
            stack.enter_context(containers.supervisors(sockets, folder))
        else:
            name, programs = "native", native_programs()
            local += containers.SERVERS

        for service in local:
            stack.enter_context(_local_supervisor(private / f"{service}.sock"))
        services = {
            service: stack.enter_context(closing(Service(service, place / f"{service}.sock")))
            for service, place in (
                dict.fromkeys(containers.SERVERS, sockets) | {"load": private}
            ).items()
        }
        yield Testbed(name, programs, **services, load_workers=load_workers)


@contextmanager
def _local_supervisor(socket: Path) -> Iterator[None]:
    # A session of its own keeps Ctrl-C from reaching the servers before the harness.
    process = subprocess.Popen([sys.executable, "-I", SUPERVISOR, socket], start_new_session=True)
    try:
        yield
    finally:
        if socket.exists():
            process.terminate()
        process.wait()
