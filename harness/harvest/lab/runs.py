"""Runs suites one after another, and keeps what each found as soon as it ends."""

import os
import platform
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Protocol, runtime_checkable

from harvest.core.errors import HarvestError, InputError, RunError
from harvest.core.progress import console
from harvest.lab.balancing.scenario import load_scenario
from harvest.lab.folders import Manifest, Run, new_folder, point_latest, publish
from harvest.lab.registry import DEFAULT, Options, find_suite
from harvest.lab.runtime.testbed import Runtime, open_testbed
from harvest.report.findings import Findings

MOST_LOAD_WORKERS = 64
# A failed step frees some of what it wrote, so a full disk may have this much left.
NEARLY_FULL = 8 << 20


@runtime_checkable
class Offline(Protocol):
    """A suite that needs no servers has this in place of `run`."""

    def compute(self, folder: Path, options: Options) -> None: ...


def run(
    suites: Sequence[str] = DEFAULT,
    *,
    quick: bool = False,
    runtime: Runtime | None = None,
    out: str | Path = "results",
    seed: int = 0,
    scenarios: Sequence[str | Path] = (),
    inputs: Sequence[str | Path] = (),
    load_workers: int = 1,
) -> Run:
    """Run suites. Each one's results are stored as soon as it ends.

    `inputs` are files of your own, for a suite to use in place of its generated data.
    `load_workers` is how many Locust processes share the HTTP load.
    """
    chosen = {name: find_suite(name) for name in suites}
    if scenarios and not any(hasattr(suite, "TAKES_SCENARIOS") for suite in chosen.values()):
        raise InputError(
            f"{' and '.join(chosen)} cannot take a scenario. "
            "Try: harvest run accuracy --scenario FILE"
        )
    loaded = {Path(name).stem: load_scenario(name) for name in scenarios}
    options = Options(seed, quick, loaded, _checked_inputs(inputs, list(chosen)))
    if len(options.scenarios) < len(scenarios):
        raise InputError("Two scenarios have the same name. Rename one of the files.")
    if not 1 <= load_workers <= MOST_LOAD_WORKERS:
        raise InputError(f"--load-workers is a count from 1 to {MOST_LOAD_WORKERS}.")
    started = datetime.now(UTC)
    folder = new_folder(Path(out).resolve() / "runs", f"{started:%Y%m%d-%H%M%S}")
    findings: dict[str, Findings] = {}
    try:
        offline = all(isinstance(suite, Offline) for suite in chosen.values())
        with nullcontext() if offline else open_testbed(folder, runtime, load_workers) as testbed:
            manifest = Manifest(
                started=f"{started:%Y-%m-%d %H:%M:%S} UTC",
                seed=seed,
                quick=quick,
                runtime=testbed.runtime if testbed else "no servers",
                versions=(testbed.versions(folder) if testbed else {}) | _own_versions(),
                suites=list(chosen),
            )
            with _recording_failure(folder, findings, manifest):
                manifest.save(folder)
                for name, suite in chosen.items():
                    console.print(f"Running {name} ({manifest.runtime})")
                    (folder / name).mkdir()
                    if isinstance(suite, Offline):
                        suite.compute(folder / name, options)
                    else:
                        assert testbed is not None
                        suite.run(testbed, folder / name, options)
                    findings[name] = suite.analyse(folder / name, quick)
                    manifest.finished.append(name)
                    publish(folder, findings, manifest)
                    point_latest(folder.parents[1] / name, folder)
    finally:
        if not any(folder.iterdir()):
            folder.rmdir()
        elif findings:
            console.print(f"{', '.join(findings)}: see {folder / 'report.html'}", soft_wrap=True)
    return Run(folder, findings)


@contextmanager
def _recording_failure(
    folder: Path, findings: dict[str, Findings], manifest: Manifest
) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        interrupted = not isinstance(error, Exception)
        # A full disk shows as whatever failed next: a server, or the reading of an empty file.
        full = not interrupted and shutil.disk_usage(folder).free < NEARLY_FULL
        manifest.error = (
            f"The disk that holds {folder} is full. Free some, or give another --out."
            if full
            else "The run was interrupted."
            if interrupted
            else str(error if isinstance(error, HarvestError) else repr(error))
        )
        with suppress(OSError):
            manifest.save(folder)
            if findings:
                publish(folder, findings, manifest)
        if full:
            raise RunError(manifest.error) from None
        raise


def _checked_inputs(inputs: Sequence[str | Path], suites: Sequence[str]) -> list[Path]:
    """A suite that takes files says what they are in its `INPUT`."""
    takers = [name for name in suites if hasattr(find_suite(name), "INPUT")]
    if inputs and not takers:
        raise InputError(f"{' and '.join(suites)} cannot take --input. Leave it out.")
    if inputs and len(takers) > 1:
        raise InputError(f"--input could be for {' or '.join(takers)}. Run one of them at a time.")
    for path in map(Path, inputs):
        if not path.is_file():
            wanted = vars(find_suite(takers[0]))["INPUT"]
            raise InputError(f"{path} is not a file. For {takers[0]}, --input is {wanted}.")
    return [Path(path).resolve() for path in inputs]


def _own_versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("harvest", "locust", "vowpalwabbit")}
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    return packages | {"python": platform.python_version(), "machine": machine}
