"""These are the commands that learn when to move jobs: `small train` and `small evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import harvest
from harvest.cli.decisions import Decimal
from harvest.cli.output import Json, check_output, exit_unless, print_json
from harvest.core.errors import InputError
from harvest.report.terminal import print_tables

if TYPE_CHECKING:
    from harvest.small import Result

app = typer.Typer(
    help="Learn when a job should move from a busy machine to another.", no_args_is_help=True
)

Data = Annotated[
    str,
    typer.Argument(
        metavar="TABLE", help="Utilisations and completion times: CSV, Parquet or JSON Lines."
    ),
]
Migration = Annotated[
    float, typer.Option(metavar="SECONDS", help="Seconds that moving a job adds.")
]
Interval = Annotated[
    float, typer.Option(metavar="SECONDS", help="Seconds between a site's reports.")
]
Propagation = Annotated[
    float, typer.Option(metavar="SECONDS", help="Seconds for a report to arrive.")
]
Site = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of sites: the machines.")
]
Job = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The column that tells which runs are of one job."),
]
Completion = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of how long a job took.")
]
Time = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of when a row began.")]
Pattern = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of separate recordings.")
]


@app.command()
def train(
    table: Data,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the policy file.")],
    indices: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the load indices.")],
    migration: Migration = 0.1,
    interval: Interval = 0.1,
    propagation: Propagation = 0.02,
    home: Annotated[
        str, typer.Option(metavar="VARIABLE", help="The Nginx variable with a job's site.")
    ] = "arg_site",
    holdout: Annotated[
        float, typer.Option(metavar="SHARE", help="The last share, kept for scoring.")
    ] = 0.3,
    tests: Annotated[
        int, typer.Option(help="How many replayed jobs the search may try.")
    ] = 288_000,
    seed: Annotated[int, typer.Option(help="The seed of the random choices.")] = 0,
    site: Site = None,
    job: Job = None,
    completion: Completion = None,
    time: Time = None,
    pattern: Pattern = None,
    resource: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="A column of utilisations. Default: all other numbers."
        ),
    ] = None,
    decimal: Decimal = None,
    as_json: Json = False,
) -> None:
    """Learn each site's load index, and when it should send a job elsewhere.

    If that is not surely faster than never moving a job, and than an earlier policy in --out and
    --indices, no file is written and the exit status is 3.
    """
    _check_outputs(out, indices, table)
    small = harvest.small
    found = small.train(
        table,
        delays=small.Delays(migration, interval, propagation),
        holdout=holdout,
        tests=tests,
        home=home,
        seed=seed,
        columns=small.Columns(site, job, completion, time, pattern, tuple(resource or ()), decimal),
        running=small.Trained.found_in(indices, out),
    )
    found.save_if_better(indices, out)
    _show(found, as_json)
    exit_unless(found.better)


@app.command()
def evaluate(
    table: Data,
    policy: Annotated[Path, typer.Option(metavar="FILE", help="A policy file from `train`.")],
    indices: Annotated[Path, typer.Option(metavar="FILE", help="Load indices from `train`.")],
    migration: Migration = 0.1,
    interval: Interval = 0.1,
    propagation: Propagation = 0.02,
    site: Site = None,
    job: Job = None,
    completion: Completion = None,
    time: Time = None,
    pattern: Pattern = None,
    decimal: Decimal = None,
    as_json: Json = False,
) -> None:
    """Score load indices and a policy on another table, or under other delays."""
    delays = harvest.small.Delays(migration, interval, propagation)
    columns = harvest.small.Columns(site, job, completion, time, pattern, decimal=decimal)
    found = harvest.small.evaluate(table, indices, policy, delays=delays, columns=columns)
    _show(found, as_json)


def _check_outputs(out: Path, indices: Path, table: str) -> None:
    check_output(out, [table])
    check_output(indices, [table])
    if out.resolve() == indices.resolve():
        raise InputError(f"--out and --indices are both {out}. Give two names.")


def _show(found: "Result", as_json: bool) -> None:
    from harvest.migration.report import result_tables

    if as_json:
        print_json(found.summary())
    else:
        print_tables(result_tables(found.results, found.comparisons, found.notes))
