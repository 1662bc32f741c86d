"""harvest small ..."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import harvest
from harvest.cli.decisions import Decimal
from harvest.cli.output import Json, check_output, print_json
from harvest.core.errors import InputError
from harvest.report.terminal import print_tables

if TYPE_CHECKING:
    from harvest.small import Result

app = typer.Typer(help="Learn load indices and a migration policy.", no_args_is_help=True)

Data = Annotated[
    str,
    typer.Argument(
        metavar="TABLE", help="Utilisations and completion times: CSV, Parquet or JSON Lines."
    ),
]
Migration = Annotated[float, typer.Option(help="Seconds that moving a job adds.")]
Interval = Annotated[float, typer.Option(help="Seconds between a site's reports.")]
Propagation = Annotated[float, typer.Option(help="Seconds for a report to arrive.")]
Site = Annotated[str | None, typer.Option(help="The column of sites.")]
Job = Annotated[str | None, typer.Option(help="The column that tells which runs are of one job.")]
Completion = Annotated[str | None, typer.Option(help="The column of how long a job took.")]
Time = Annotated[str | None, typer.Option(help="The column of when a row began.")]
Pattern = Annotated[str | None, typer.Option(help="The column of separate recordings.")]


@app.command()
def train(
    table: Data,
    out: Annotated[Path, typer.Option(help="Where to write the policy file.")],
    indices: Annotated[Path, typer.Option(help="Where to write the load indices.")],
    migration: Migration = 0.1,
    interval: Interval = 0.1,
    propagation: Propagation = 0.02,
    home: Annotated[str, typer.Option(help="The Nginx variable with a job's site.")] = "arg_site",
    holdout: Annotated[float, typer.Option(help="The last share, kept for scoring.")] = 0.3,
    tests: Annotated[int, typer.Option(help="The search's budget.")] = 288_000,
    seed: int = 0,
    site: Site = None,
    job: Job = None,
    completion: Completion = None,
    time: Time = None,
    pattern: Pattern = None,
    resource: Annotated[
        list[str] | None, typer.Option(help="A column of utilisations. Default: all other numbers.")
    ] = None,
    decimal: Decimal = None,
    as_json: Json = False,
) -> None:
    """Learn each site's load index, and when it should send a job elsewhere."""
    for path in (out, indices):
        check_output(path, [table])
    if out.resolve() == indices.resolve():
        raise InputError(f"--out and --indices are both {out}. Give two names.")
    small = harvest.small
    found = small.train(
        table,
        delays=small.Delays(migration, interval, propagation),
        holdout=holdout,
        tests=tests,
        home=home,
        seed=seed,
        columns=small.Columns(site, job, completion, time, pattern, tuple(resource or ()), decimal),
    )
    found.indices.save(indices)
    found.policy.save(out)
    found.notes.append(f"The policy is in {out}, and the load indices in {indices}.")
    _show(found, as_json)


@app.command()
def evaluate(
    table: Data,
    policy: Annotated[Path, typer.Option(help="A policy file from `train`.")],
    indices: Annotated[Path, typer.Option(help="Load indices from `train`.")],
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
    _show(harvest.small.evaluate(table, indices, policy, delays=delays, columns=columns), as_json)


def _show(found: "Result", as_json: bool) -> None:
    from harvest.migration.report import result_tables

    if as_json:
        print_json(found.summary())
    else:
        print_tables(result_tables(found.results, found.comparisons, found.notes))
