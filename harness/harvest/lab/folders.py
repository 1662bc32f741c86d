"""A run is a folder. This writes its summary and report, and reads them back."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel, TypeAdapter, ValidationError

from harvest.core.errors import InputError
from harvest.core.files import write_whole
from harvest.lab.registry import find_suite
from harvest.report.findings import Check, Findings, Table
from harvest.report.page import write_page

MOST_COLUMNS = 9


class Manifest(BaseModel):
    """run.json. A suite that was asked for and is not `finished` failed or was interrupted.

    `error` says how, if the harness lived to write it.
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
        left = [name for name in self.suites if name not in self.finished]
        cause = self.error or "The run was killed, or is still going."
        return f"{', '.join(left)} did not finish. {cause}" if left else None

    def save(self, folder: Path) -> None:
        _save(folder / "run.json", self.model_dump(exclude_none=True))


class Summary(BaseModel):
    """One suite's part of summary.json."""

    rows: list[dict[str, Any]]
    checks: list[Check]


@dataclass(frozen=True)
class Run:
    folder: Path
    findings: Mapping[str, Findings]
    failure: str | None = None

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


def new_folder(parent: Path, name: str) -> Path:
    """Another run may be starting in the same second."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        for attempt in count(1):
            folder = parent / (name if attempt == 1 else f"{name}-{attempt}")
            with suppress(FileExistsError):
                folder.mkdir()
                break
    except OSError as error:
        raise InputError(f"{parent}: {error.strerror}. Give another --out.") from None
    return folder


def publish(folder: Path, findings: Mapping[str, Findings], manifest: Manifest) -> Run:
    done = Run(folder, findings, manifest.failure)
    _save(folder / "summary.json", done.summary())
    manifest.save(folder)
    for name in findings:
        write_whole(folder / f"{name}.csv", done.table(name).map(_inert).to_csv(index=False))
    facts = manifest.model_dump(include={"started", "seed", "quick", "runtime"}) | manifest.versions
    drawings = write_page(folder / "report.html", [*findings.values()], facts, done.failure)
    for name, drawing in drawings.items():
        write_whole(folder / f"{name}.svg", drawing)
    return done


def point_latest(suite_folder: Path, run_folder: Path) -> None:
    suite_folder.mkdir(exist_ok=True)
    draft = suite_folder / f".{run_folder.name}"
    draft.symlink_to(Path("..", "runs", run_folder.name))
    draft.replace(suite_folder / "latest")


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def _save(path: Path, value: object) -> None:
    write_whole(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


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
        raise InputError(f"{folder}: {manifest.failure} Run it again.")
    try:
        if not any((folder / name).exists() for name in manifest.finished):
            return Run(folder, _summarised(folder / "summary.json"), manifest.failure)
        findings = {n: find_suite(n).analyse(folder / n, manifest.quick) for n in manifest.finished}
    except FileNotFoundError as error:
        raise InputError(
            f"{error.filename} is missing. A report needs the run's raw files."
        ) from None
    except (ValueError, KeyError, EOFError) as error:
        raise InputError(f"{folder} has a damaged file ({error!r}). Run it again.") from None
    return publish(folder, findings, manifest)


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
