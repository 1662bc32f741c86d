"""The folder of a run: its manifest, summary and report, and how they are read back."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel, TypeAdapter, ValidationError

from harvest.core.errors import InputError
from harvest.core.files import write_whole
from harvest.lab.records import Row
from harvest.lab.registry import find_suite
from harvest.report.findings import Check, Findings, Table
from harvest.report.page import write_page

MANIFEST = "run.json"
SUMMARY = "summary.json"
REPORT = "report.html"
# A table of more columns than this does not fit a terminal.
MOST_COLUMNS = 9
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Manifest(BaseModel):
    """The content of run.json: what was asked for, on which versions, and how far it got.

    A suite that is not `finished` failed or was interrupted. `error` says how, if the harness
    lived to write it.
    """

    format: Literal[1] = 1
    started: str
    seed: int
    quick: bool
    runtime: str
    versions: dict[str, str]
    suites: list[str]
    finished: list[str] = []
    error: str | None = None

    @property
    def failure(self) -> str | None:
        """A message that says which suites did not finish and why, or None if all did."""
        unfinished = [name for name in self.suites if name not in self.finished]
        if not unfinished:
            return None
        cause = self.error or "The run was killed, or is still going."
        return f"{', '.join(unfinished)} did not finish. {cause}"

    def save(self, folder: Path) -> None:
        """Write the manifest into the run's folder."""
        _write_json(folder / MANIFEST, self.model_dump(exclude_none=True))


class SuiteSummary(BaseModel):
    """One suite's part of summary.json."""

    rows: list[Row]
    checks: list[Check]


@dataclass(frozen=True)
class Run:
    """The outcome of a run: its folder, and the findings of each suite that finished."""

    folder: Path
    findings: Mapping[str, Findings]
    failure: str | None = None

    @property
    def passed(self) -> bool:
        """Whether every check of every suite passed."""
        return all(check.passed for found in self.findings.values() for check in found.checks)

    def table(self, suite: str) -> pd.DataFrame:
        """Return one suite's rows as a data frame."""
        return pd.DataFrame(self.findings[suite].rows)

    def summary(self) -> dict[str, Any]:
        """Return the content of summary.json: each suite's rows and checks."""
        return {
            name: {"rows": found.rows, "checks": [asdict(check) for check in found.checks]}
            for name, found in self.findings.items()
        }


def new_folder(parent: Path, name: str) -> Path:
    """Make a folder of this name, with a number added if another run has just taken it."""
    folder = parent / name
    attempt = 1
    try:
        parent.mkdir(parents=True, exist_ok=True)
        while not _claim(folder):
            attempt += 1
            folder = parent / f"{name}-{attempt}"
    except OSError as error:
        raise InputError(f"{parent}: {error.strerror}. Give another --out.") from None
    return folder


def _claim(folder: Path) -> bool:
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def publish(folder: Path, findings: Mapping[str, Findings], manifest: Manifest) -> Run:
    """Write the summary, the manifest, each suite's CSV file, the report and its plots."""
    run = Run(folder, findings, manifest.failure)
    _write_json(folder / SUMMARY, run.summary())
    manifest.save(folder)
    for name in findings:
        table = run.table(name).map(_escape_formula)
        write_whole(folder / f"{name}.csv", table.to_csv(index=False))
    facts = manifest.model_dump(include={"started", "seed", "quick", "runtime"}) | manifest.versions
    drawings = write_page(folder / REPORT, list(findings.values()), facts, run.failure)
    for name, drawing in drawings.items():
        write_whole(folder / f"{name}.svg", drawing)
    return run


def point_latest(suite_folder: Path, run_folder: Path) -> None:
    """Point the suite's `latest` link at the run, in one step."""
    suite_folder.mkdir(exist_ok=True)
    draft = suite_folder / f".{run_folder.name}"
    draft.symlink_to(Path("..", "runs", run_folder.name))
    draft.replace(suite_folder / "latest")


def _escape_formula(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(cell, str) and cell.startswith(FORMULA_STARTS):
        return f"'{cell}"
    return cell


def _write_json(path: Path, value: object) -> None:
    write_whole(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def report_run(folder: str | Path) -> Run:
    """Analyse a stored run again from its raw logs, and rewrite its summary and report.

    A folder that was kept without its raw logs gives its summary, and is left as it is.
    """
    folder = Path(folder).resolve()
    manifest = _read_manifest(folder)
    if not manifest.finished:
        raise InputError(f"{folder}: {manifest.failure} Run it again.")
    has_raw_files = any((folder / name).exists() for name in manifest.finished)
    try:
        if not has_raw_files:
            return Run(folder, _read_summary(folder / SUMMARY), manifest.failure)
        findings = {
            name: find_suite(name).analyse(folder / name, manifest.quick)
            for name in manifest.finished
        }
    except FileNotFoundError as error:
        raise InputError(
            f"{error.filename} is missing. A report needs the run's raw files."
        ) from None
    except (ValueError, KeyError, EOFError) as error:
        raise InputError(f"{folder} has a damaged file ({error!r}). Run it again.") from None
    return publish(folder, findings, manifest)


def _read_manifest(folder: Path) -> Manifest:
    try:
        return Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except (OSError, ValidationError):
        raise InputError(
            f"{folder} has no run.json that this version reads. "
            "Give a run folder, such as results/table2/latest."
        ) from None


def _read_summary(path: Path) -> dict[str, Findings]:
    try:
        suites = TypeAdapter(dict[str, SuiteSummary]).validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(f"{path} is damaged, and the raw logs are gone. Run it again.") from None
    note = f"The raw logs were not kept. These are the main figures of {path}."
    return {
        name: Findings(name, suite.rows, [_main_figures(name, suite.rows, note)], suite.checks)
        for name, suite in suites.items()
    }


def _main_figures(title: str, rows: list[Row], note: str) -> Table:
    keys = dict.fromkeys(key for row in rows for key in row)
    figures = [key for key in keys if not key.endswith(("_low", "_high", "verdict"))]
    header = figures[:MOST_COLUMNS]
    cells = [[_cell_text(row.get(key)) for key in header] for row in rows]
    return Table(title, header, cells, [note])


def _cell_text(value: object) -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        return f"{value:.3f}"
    return str(value)
