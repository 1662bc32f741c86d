"""A run is a folder. This makes one, fills it suite by suite, and reads it back."""

import json
import os
import platform
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

import pandas as pd
from pydantic import BaseModel, TypeAdapter, ValidationError

from harvest.errors import InputError
from harvest.progress import console
from harvest.report.findings import Check, Findings, Table
from harvest.report.page import write_page
from harvest.suites.registry import DEFAULT, Options, find_suite
from harvest.testbed.runtime import Runtime, open_testbed
from harvest.testbed.scenario import load_scenario

MOST_COLUMNS = 9


@runtime_checkable
class Offline(Protocol):
    """A suite that needs no servers has this in place of `run`."""

    def compute(self, folder: Path, options: Options) -> None: ...


class Manifest(BaseModel):
    """run.json. A suite that was asked for and is not `finished` failed or was interrupted."""

    format: Literal[1] = 1
    started: str
    seed: int
    quick: bool
    runtime: str
    versions: dict[str, str]
    suites: list[str]
    finished: list[str] = []


class Summary(BaseModel):
    """One suite's part of summary.json."""

    rows: list[dict[str, Any]]
    checks: list[Check]


@dataclass(frozen=True)
class Run:
    folder: Path
    findings: Mapping[str, Findings]

    @property
    def passed(self) -> bool:
        return all(check.passed for found in self.findings.values() for check in found.checks)

    def table(self, suite: str) -> pd.DataFrame:
        return pd.DataFrame(self.findings[suite].rows)

    def summary(self) -> dict[str, Any]:
        return {
            name: {"rows": found.rows, "checks": [asdict(check) for check in found.checks]}
            for name, found in self.findings.items()
        }


def run(
    suites: Sequence[str] = DEFAULT,
    *,
    quick: bool = False,
    runtime: Runtime | None = None,
    out: str | Path = "results",
    seed: int = 0,
    scenarios: Sequence[str | Path] = (),
    inputs: Sequence[str | Path] = (),
) -> Run:
    """Run suites. Each one's results are stored as soon as it ends.

    `inputs` are files of your own, for a suite to use in place of its generated data.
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
    started = datetime.now(UTC)
    folder = _new_folder(Path(out).resolve() / "runs", f"{started:%Y%m%d-%H%M%S}")
    findings: dict[str, Findings] = {}
    try:
        offline = all(isinstance(suite, Offline) for suite in chosen.values())
        with nullcontext() if offline else open_testbed(folder, runtime) as testbed:
            manifest = Manifest(
                started=f"{started:%Y-%m-%d %H:%M:%S} UTC",
                seed=seed,
                quick=quick,
                runtime=testbed.runtime if testbed else "no servers",
                versions=(testbed.versions(folder) if testbed else {}) | _own_versions(),
                suites=list(chosen),
            )
            _save(folder / "run.json", manifest.model_dump())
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
                _publish(Run(folder, findings), manifest)
                _point_latest(folder.parents[1] / name, folder)
    finally:
        if not any(folder.iterdir()):
            folder.rmdir()
        elif findings:
            console.print(f"{', '.join(findings)}: see {folder / 'report.html'}", soft_wrap=True)
    return Run(folder, findings)


def report_run(folder: str | Path) -> Run:
    """Analyse a stored run again from its raw logs, and rewrite its summary and report.

    A folder that was kept without its raw logs gives its summary, and is left as it is.
    """
    folder = Path(folder).resolve()
    try:
        manifest = Manifest.model_validate_json((folder / "run.json").read_bytes())
    except (OSError, ValidationError):
        raise InputError(
            f"{folder} has no run.json that this version reads. "
            "Give a run folder, such as results/table2/latest."
        ) from None
    if not manifest.finished:
        raise InputError(f"{folder}: no suite finished in this run. Run it again.")
    try:
        if not any((folder / name).exists() for name in manifest.finished):
            return Run(folder, _summarised(folder / "summary.json"))
        findings = {n: find_suite(n).analyse(folder / n, manifest.quick) for n in manifest.finished}
    except FileNotFoundError as error:
        raise InputError(
            f"{error.filename} is missing. A report needs the run's raw files."
        ) from None
    again = Run(folder, findings)
    _publish(again, manifest)
    return again


def _summarised(path: Path) -> dict[str, Findings]:
    try:
        suites = TypeAdapter(dict[str, Summary]).validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(f"{path} is damaged, and the raw logs are gone. Run it again.") from None
    note = f"The raw logs were not kept. These are the main figures of {path}."
    findings = {}
    for name, suite in suites.items():
        keys = dict.fromkeys(key for row in suite.rows for key in row)
        shown = [key for key in keys if not key.endswith(("_low", "_high", "verdict"))][
            :MOST_COLUMNS
        ]
        cells = [[_cell(row.get(key)) for key in shown] for row in suite.rows]
        findings[name] = Findings(
            name, suite.rows, [Table(name, shown, cells, [note])], suite.checks
        )
    return findings


def _cell(value: object) -> str:
    return "–" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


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


def _new_folder(parent: Path, name: str) -> Path:
    for attempt in count(1):
        folder = parent / (name if attempt == 1 else f"{name}-{attempt}")
        try:
            parent.mkdir(parents=True, exist_ok=True)
            if not folder.exists():
                folder.mkdir()
                break
        except OSError as error:
            raise InputError(f"{parent}: {error.strerror}. Give another --out.") from None
    return folder


def _own_versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("harvest", "locust", "vowpalwabbit")}
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    return packages | {"python": platform.python_version(), "machine": machine}


def _publish(done: Run, manifest: Manifest) -> None:
    _save(done.folder / "summary.json", done.summary())
    _save(done.folder / "run.json", manifest.model_dump())
    for name in done.findings:
        done.table(name).to_csv(done.folder / f"{name}.csv", index=False)
    facts = manifest.model_dump(include={"started", "seed", "quick", "runtime"}) | manifest.versions
    drawings = write_page(done.folder / "report.html", list(done.findings.values()), facts)
    for name, drawing in drawings.items():
        (done.folder / f"{name}.svg").write_text(drawing, encoding="utf-8")


def _save(path: Path, value: object) -> None:
    """An interrupt must not leave half a file where a finished suite's was."""
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n")
    draft.replace(path)


def _point_latest(suite_folder: Path, run_folder: Path) -> None:
    suite_folder.mkdir(exist_ok=True)
    draft = suite_folder / f".{run_folder.name}"
    draft.symlink_to(Path("..", "runs", run_folder.name))
    draft.replace(suite_folder / "latest")
