"""Starts the backends of a scenario: timer-driven ones in one process, and any under gunicorn."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from harvest.core.policy_file import Part
from harvest.lab.balancing import servers
from harvest.lab.balancing.scenario import Database, Fault, Scenario, Server
from harvest.lab.records import load_record
from harvest.lab.runtime import locust
from harvest.lab.runtime.processes import Process
from harvest.lab.runtime.testbed import Testbed

# Each deployment's folder gets its Nginx's port in this file, for the backends that report to it.
PORT_FILE = "port"
TIMING_FILE = "timing.json"
MOST_LATENESS = 0.005


class Reports(Part):
    """Where a backend reports its load, and how many seconds late."""

    port_file: str
    query: str
    delay: float


class Backend(Server):
    """One server of one replica, as backends/server.py takes it. A `group` shares a database."""

    group: str
    seed: int
    reports: Reports | None
    database: Database | None
    faults: list[Fault]


@dataclass(frozen=True)
class Timing:
    """How many seconds late the timers fired, and the Unix time of the first request."""

    mean_lateness: float
    origin: float = 0


def group_name(deployment: str, replica: int) -> str:
    """Name the group of backends that is one replica of a deployment."""
    return f"{deployment} {replica}"


def backends_of(name: str, scenario: Scenario, seed: int) -> list[Backend]:
    """List the backends that the deployment of this name needs, replica by replica."""
    faults = scenario.fault_schedule(seed)
    backends = []
    for replica in range(scenario.replicas):
        for position, server in zip(scenario.server_names, scenario.servers, strict=True):
            reports = None
            if scenario.report_delay is not None:
                reports = Reports(
                    port_file=f"{name}/{PORT_FILE}",
                    query=f"upstream=group{replica}&server={position}",
                    delay=scenario.report_delay,
                )
            backend = Backend(
                **server.model_dump(),
                group=group_name(name, replica),
                seed=seed,
                reports=reports,
                database=scenario.database,
                faults=[fault for fault in faults if fault.server == position],
            )
            backends.append(backend)
    return backends


def start_backends(
    testbed: Testbed, folder: Path, backends: Sequence[Backend], stack: ExitStack
) -> tuple[list[Process], dict[str, list[int]]]:
    """Run the backends until the stack closes. Return their processes, and each group's ports."""
    processes = []
    timer_driven = [backend.model_dump() for backend in backends if not backend.gunicorn]
    timer_ports: list[int] = []
    if timer_driven:
        process, timer_ports = stack.enter_context(servers.backends(testbed, folder, timer_driven))
        processes.append(process)

    ports: dict[str, list[int]] = {}
    for number, backend in enumerate(backends):
        if backend.gunicorn:
            name = f"gunicorn-{number}"
            application = servers.gunicorn(
                testbed, folder, name, backend.workers or 1, backend.work
            )
            process, port = stack.enter_context(application)
            processes.append(process)
        else:
            port = timer_ports.pop(0)
        ports.setdefault(backend.group, []).append(port)
    return processes, ports


def read_timing(folder: Path) -> Timing:
    """Read what the timer-driven backends wrote as they ended."""
    return load_record(folder / TIMING_FILE, Timing)


def check_backends_kept_up(folder: Path) -> None:
    """Raise if any timer-driven backends in `folder` answered too late to be measured."""
    if not (folder / TIMING_FILE).exists():
        return
    lateness = read_timing(folder).mean_lateness
    if lateness > MOST_LATENESS:
        raise locust.fell_behind(f"The backends answered {lateness * 1000:.0f} ms late", folder)
