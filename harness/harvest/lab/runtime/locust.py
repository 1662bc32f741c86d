"""Runs load under Locust, and makes sure that it kept to its schedule.

Locust gets processes of its own, because importing it patches Python's standard library. The
harness and a locustfile speak through three files in the folder where it runs.
"""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harvest.core.errors import RunError
from harvest.core.progress import task
from harvest.lab.records import load_record
from harvest.lab.runtime.generator import OUTCOME_FILE, PLAN_FILE, PROGRESS_FILE
from harvest.lab.runtime.processes import Process, free_port
from harvest.lab.runtime.testbed import Testbed

SECONDS_WITHOUT_PROGRESS = 120
SECONDS_BETWEEN_POLLS = 0.2


@dataclass(frozen=True)
class _Punctuality:
    """The part of a load's outcome that says how many seconds late its steps were."""

    lag_p99: float


@contextmanager
def workload(
    testbed: Testbed, locustfile: Path, folder: Path, workers: int = 1
) -> Iterator[Process]:
    """Start a locustfile, which sends the plan in `folder` and leaves its outcome there."""
    argv = [sys.executable, "-m", "locust", "-f", str(locustfile), "--headless"]
    argv += ["--only-summary", f"--users={workers}", f"--spawn-rate={workers}"]
    if workers > 1:
        port = free_port()
        argv += [f"--processes={workers}", "--master-bind-host=127.0.0.1"]
        argv += [f"--master-bind-port={port}", f"--master-port={port}"]
    try:
        with testbed.load.running("locust", argv, folder, {}) as process:
            yield process
    finally:
        (folder / PLAN_FILE).unlink()
        (folder / PROGRESS_FILE).unlink(missing_ok=True)


def finish(label: str, loads: Sequence[Process], servers: Sequence[Process]) -> None:
    """Wait for the loads to end, and raise as soon as one of them stalls or anything dies."""
    furthest = 0.0
    last_moved = time.monotonic()
    with task(label) as advance:
        while not _all_finished(loads, servers):
            progress = sum(_progress(load) for load in loads) / len(loads)
            if progress > furthest:
                furthest = progress
                last_moved = time.monotonic()
            elif time.monotonic() - last_moved > SECONDS_WITHOUT_PROGRESS:
                raise RunError(f"{label}: the load stalled. See {loads[0].output}.")
            advance(furthest)
            time.sleep(SECONDS_BETWEEN_POLLS)


def _all_finished(loads: Sequence[Process], servers: Sequence[Process]) -> bool:
    try:
        # Every load is asked, since any of them may have failed.
        finished = [load.finished() for load in loads]
    finally:
        # A dead server explains a failed load, so its error takes precedence.
        for server in servers:
            server.check_alive()
    return all(finished)


def _progress(load: Process) -> float:
    path = load.output.with_name(PROGRESS_FILE)
    if not path.exists():
        return 0
    # The file is empty for a moment while it is rewritten.
    return float(path.read_text() or 0)


def check_kept_up(folder: Path, most_lag: float) -> None:
    """Raise if the load in `folder` ran more than `most_lag` seconds late, at p99."""
    lag = load_record(folder / OUTCOME_FILE, _Punctuality).lag_p99
    if lag > most_lag:
        raise fell_behind(f"The load generator ran {lag * 1000:.0f} ms late (p99)", folder)


def fell_behind(what: str, folder: Path) -> RunError:
    """Return the error for a run that the machine was too busy to measure."""
    return RunError(
        f"{what} in {folder}, so the figures would be wrong. "
        "Run again with two cores that nothing else is using, or with more and --load-workers."
    )
