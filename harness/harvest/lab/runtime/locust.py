"""Runs workloads under Locust, in processes of their own: importing Locust patches Python."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harvest.core.errors import RunError
from harvest.core.progress import task
from harvest.lab.runtime.processes import Process, free_port
from harvest.lab.runtime.testbed import Testbed

WORKLOADS = Path(__file__).parent / "workloads"
SECONDS_WITHOUT_PROGRESS = 120


@contextmanager
def workload(testbed: Testbed, name: str, folder: Path, workers: int = 1) -> Iterator[Process]:
    """Start the workload, which reads plan.npz in `folder` and writes load.json there."""
    argv = [sys.executable, "-m", "locust", "-f", str(WORKLOADS / f"{name}.py"), "--headless"]
    argv += ["--only-summary", f"--users={workers}", f"--spawn-rate={workers}"]
    if workers > 1:
        port = free_port()
        argv += [f"--processes={workers}", "--master-bind-host=127.0.0.1"]
        argv += [f"--master-bind-port={port}", f"--master-port={port}"]
    try:
        with testbed.load.running("locust", argv, folder, {}) as process:
            yield process
    finally:
        (folder / "plan.npz").unlink()
        (folder / "progress").unlink(missing_ok=True)


def finish(label: str, loads: Sequence[Process], servers: Sequence[Process]) -> None:
    """Wait for the workloads, and fail as soon as one of them or a server does."""
    marks = [load.output.with_name("progress") for load in loads]
    last_done, last_moved = 0.0, time.monotonic()
    with task(label) as advance:
        while True:
            try:
                if all([load.finished() for load in loads]):  # noqa: C419 (each may raise)
                    return
            finally:
                # A dead server explains a failed workload, so its error takes precedence.
                for server in servers:
                    server.check_alive()
            done = sum(float(mark.read_text() or 0) for mark in marks if mark.exists()) / len(marks)
            if done > last_done:
                last_done, last_moved = done, time.monotonic()
            elif time.monotonic() - last_moved > SECONDS_WITHOUT_PROGRESS:
                raise RunError(f"{label}: the load stalled. See {loads[0].output}.")
            advance(last_done)
            time.sleep(0.2)


def check_kept_up(folder: Path, most_lag: float) -> None:
    lag = json.loads((folder / "load.json").read_text())["lag_p99"]
    if lag > most_lag:
        raise fell_behind(f"The load generator ran {lag * 1000:.0f} ms late (p99)", folder)


def fell_behind(what: str, folder: Path) -> RunError:
    return RunError(
        f"{what} in {folder}, so the figures would be wrong. "
        "Run again with two cores that nothing else is using, or with more and --load-workers."
    )
