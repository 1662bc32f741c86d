"""These are the options and the output that commands share."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harvest.core.errors import NOTHING_BETTER, InputError
from harvest.report.terminal import print_tables

if TYPE_CHECKING:
    from harvest.core.estimates import Evaluation

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")]
Estimators = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="How to estimate. Default: the way that suits the log."),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work on the Dask cluster at this address.")
]
Quantiles = Annotated[
    list[float] | None,
    typer.Option(metavar="LEVEL", help="A percentile to show beside p99: 0.95 gives p95."),
]


def print_json(value: object) -> None:
    """Print what `--json` asks for."""
    print(json.dumps(value, indent=2, allow_nan=False))


def show_evaluation(found: "Evaluation", as_json: bool) -> None:
    """Print an evaluation, as JSON or as tables."""
    if as_json:
        print_json(found.summary())
    else:
        from harvest.bandits.evaluation_report import evaluation_tables

        print_tables(evaluation_tables(found))


def exit_unless(better: bool) -> None:
    """End with its own status a command that found nothing better, so `train && deploy` stops."""
    if not better:
        raise typer.Exit(NOTHING_BETTER)


def check_output(out: Path, inputs: Sequence[str | Path | None]) -> None:
    """Refuse an output file that is an input or has no folder, before any work is done."""
    target = Path(os.path.realpath(out))
    # Only a loop of symlinks resolves to a symlink.
    if target.is_dir() or target.is_symlink() or not target.parent.is_dir():
        raise InputError(f"{out} cannot be written. Give a file in a folder that exists.")
    if any(target == Path(os.path.realpath(path)) for path in inputs if path):
        raise InputError(f"{out} is an input, and would be overwritten. Give another name.")
