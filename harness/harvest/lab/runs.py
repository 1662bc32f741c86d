"""Runs suites one after another, and keeps what each found as soon as it ends."""

import os
import platform
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from harvest.core.errors import HarvestError, InputError, RunError
from harvest.core.progress import console
from harvest.lab.balancing.scenario import Scenario, load_scenario
from harvest.lab.folders import REPORT, Manifest, Run, new_folder, point_latest, publish
from harvest.lab.registry import DEFAULT, find_suite
from harvest.lab.runtime.testbed import Runtime, Testbed, open_testbed
from harvest.lab.suite import LiveSuite, OfflineSuite, Options, Suite
from harvest.report.findings import Findings

MOST_LOAD_WORKERS = 64
# A failed step frees some of what it wrote, so a full disk may have this many bytes left.
NEARLY_FULL = 8 << 20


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
    options = Options(
        seed, quick, _load_scenarios(scenarios, chosen), _check_inputs(inputs, chosen)
    )
    if not 1 <= load_workers <= MOST_LOAD_WORKERS:
        raise InputError(f"--load-workers is a count from 1 to {MOST_LOAD_WORKERS}.")

    started = datetime.now(UTC)
    folder = new_folder(Path(out).resolve() / "runs", f"{started:%Y%m%d-%H%M%S}")
    findings: dict[str, Findings] = {}
    with ExitStack() as stack:
        stack.callback(_conclude, folder, findings)
        testbed = None
        if any(isinstance(suite, LiveSuite) for suite in chosen.values()):
            testbed = stack.enter_context(open_testbed(folder, runtime, load_workers))
        manifest = _new_manifest(started, list(chosen), options, testbed, folder)
        stack.enter_context(_recording_failure(folder, findings, manifest))
        manifest.save(folder)
        for name, suite in chosen.items():
            console.print(f"Running {name} ({manifest.runtime})")
            findings[name] = _run_suite(suite, testbed, folder / name, options)
            manifest.finished.append(name)
            publish(folder, findings, manifest)
            point_latest(folder.parents[1] / name, folder)
    return Run(folder, findings)


def _run_suite(suite: Suite, testbed: Testbed | None, folder: Path, options: Options) -> Findings:
    folder.mkdir()
    if isinstance(suite, OfflineSuite):
        suite.run(folder, options)
    else:
        assert testbed is not None
        suite.run(testbed, folder, options)
    return suite.analyse(folder, options.quick)


def _load_scenarios(
    names: Sequence[str | Path], suites: Mapping[str, Suite]
) -> dict[str, Scenario]:
    if names and not any(suite.takes_scenarios for suite in suites.values()):
        raise InputError(
            f"{' and '.join(suites)} cannot take a scenario. "
            "Try: harvest run accuracy --scenario FILE"
        )
    scenarios = {Path(name).stem: load_scenario(name) for name in names}
    if len(scenarios) < len(names):
        raise InputError("Two scenarios have the same name. Rename one of the files.")
    return scenarios


def _check_inputs(inputs: Sequence[str | Path], suites: Mapping[str, Suite]) -> list[Path]:
    """Return the files' absolute paths, if they exist and exactly one suite takes files."""
    if not inputs:
        return []
    takers = [name for name, suite in suites.items() if suite.input_kind]
    if not takers:
        raise InputError(f"{' and '.join(suites)} cannot take --input. Leave it out.")
    if len(takers) > 1:
        raise InputError(f"--input could be for {' or '.join(takers)}. Run one of them at a time.")
    (taker,) = takers
    for path in map(Path, inputs):
        if not path.is_file():
            wanted = suites[taker].input_kind
            raise InputError(f"{path} is not a file. For {taker}, --input is {wanted}.")
    return [Path(path).resolve() for path in inputs]


def _new_manifest(
    started: datetime, suites: list[str], options: Options, testbed: Testbed | None, folder: Path
) -> Manifest:
    versions = testbed.versions(folder) if testbed else {}
    for package in ("harvest", "locust", "vowpalwabbit"):
        versions[package] = version(package)
    versions["python"] = platform.python_version()
    versions["machine"] = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    return Manifest(
        started=f"{started:%Y-%m-%d %H:%M:%S} UTC",
        seed=options.seed,
        quick=options.quick,
        runtime=testbed.runtime if testbed else "no servers",
        versions=versions,
        suites=suites,
    )


@contextmanager
def _recording_failure(
    folder: Path, findings: Mapping[str, Findings], manifest: Manifest
) -> Iterator[None]:
    """Put the cause of any failure in the manifest and the report, as far as the disk allows."""
    try:
        yield
    except BaseException as error:
        # A full disk shows as whatever failed next: a server, or the reading of an empty file.
        disk_full = isinstance(error, Exception) and shutil.disk_usage(folder).free < NEARLY_FULL
        if disk_full:
            cause = f"The disk that holds {folder} is full. Free some, or give another --out."
        else:
            cause = _describe(error)
        manifest.error = cause
        with suppress(OSError):
            manifest.save(folder)
            if findings:
                publish(folder, findings, manifest)
        if disk_full:
            raise RunError(cause) from None
        raise


def _describe(error: BaseException) -> str:
    if isinstance(error, HarvestError):
        return str(error)
    if isinstance(error, Exception):
        return repr(error)
    return "The run was interrupted."


def _conclude(folder: Path, findings: Mapping[str, Findings]) -> None:
    """Say where the report is, or remove the folder of a run that never began."""
    if not any(folder.iterdir()):
        folder.rmdir()
    elif findings:
        console.print(f"{', '.join(findings)}: see {folder / REPORT}", soft_wrap=True)
