"""Options and output that commands share."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harvest.core.errors import InputError
from harvest.report.terminal import print_tables

if TYPE_CHECKING:
    from harvest.core.estimates import Evaluation

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")]
Estimators = Annotated[list[str] | None, typer.Option(help="Default: the one that suits the log.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work on the Dask cluster at this address.")
]
Quantiles = Annotated[
    list[float] | None, typer.Option(help="Another quantile beside p99, as 0.95.")
]


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def show_evaluation(found: "Evaluation", as_json: bool) -> None:
    if as_json:
        print_json(found.summary())
    else:
        from harvest.report.evaluation import evaluation_tables

        print_tables(evaluation_tables(found))


def check_output(out: Path, inputs: Sequence[str | Path | None]) -> None:
    """Before the work, not after it."""
    if out.is_dir() or not out.parent.is_dir():
        raise InputError(f"{out} cannot be written. Give a file in a folder that exists.")
    if out.resolve() in [Path(path).resolve() for path in inputs if path]:
        raise InputError(f"{out} is an input, and would be overwritten. Give another name.")
