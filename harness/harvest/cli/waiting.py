"""These are the commands that say how long to wait: `wait` and `nginx timeout`."""

from pathlib import Path
from typing import Annotated

import typer

import harvest
from harvest.cli.decisions import Context, Decimal
from harvest.cli.nginx import Format, Logs, Upstream
from harvest.cli.output import Json, Scheduler, check_output, exit_unless, print_json
from harvest.report.terminal import print_tables, printable

app = typer.Typer()
nginx_app = typer.Typer()


@app.command()
def wait(
    incidents: Annotated[
        str, typer.Argument(metavar="INCIDENTS", help="CSV, Parquet or JSON Lines; - is stdin.")
    ],
    waits: Annotated[
        list[str] | None,
        typer.Option(
            "--wait", metavar="TIME", help="A wait to try, as 5 or 90s. Default: about ten."
        ),
    ] = None,
    policy: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The policy file that runs now, to score too."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to write the learned policy.")
    ] = None,
    waited: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of times waited.")
    ] = None,
    came_back: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The column that says whether it came back by itself."),
    ] = None,
    recovery: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that says when it came back.")
    ] = None,
    reboot_cost: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="The column of times that a reboot takes, or one time."
        ),
    ] = None,
    weight: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of weights, such as VMs.")
    ] = None,
    started: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The column of start times, if recoveries are dates."),
    ] = None,
    context: Context = None,
    unit: Annotated[
        str | None,
        typer.Option(metavar="UNIT", help="The unit, such as s or min, of times that name none."),
    ] = None,
    decimal: Decimal = None,
    as_json: Json = False,
) -> None:
    """Say how long to wait for an unresponsive machine before rebooting it.

    With --out, if the learned policy does not surely beat the logged waits and any --policy, no
    file is written and the exit status is 3.
    """
    from harvest.waiting.report import wait_tables

    if out:
        check_output(out, [incidents, policy])
    columns = harvest.WaitColumns(
        waited, came_back, recovery, reboot_cost, weight, started, context or None, unit, decimal
    )
    found = harvest.wait(incidents, waits or (), policy=policy, columns=columns)
    if out:
        found.save_if_better(out)
    if as_json:
        print_json(found.summary())
    else:
        print_tables(wait_tables(found))
    if out:
        exit_unless(found.better)


@nginx_app.command()
def timeout(
    logs: Logs,
    conf: Annotated[
        Path, typer.Option(metavar="FILE", help="nginx.conf, or the output of `nginx -T`.")
    ],
    log_format: Format = None,
    upstream: Upstream = None,
    warmup: Annotated[float, typer.Option(help="Seconds at the start to leave out.")] = 0,
    drop_stickiness: Annotated[
        bool,
        typer.Option(
            "--drop-stickiness", help="A retry may leave the server that hash or sticky chose."
        ),
    ] = False,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Recommend a read time-out and retries for each class of request."""
    from harvest.timeouts.report import edits_text, timeout_tables

    with harvest.cluster(scheduler):
        found = harvest.nginx.timeout(
            logs,
            conf=conf,
            log_format=log_format,
            upstream=upstream,
            warmup=warmup,
            drop_stickiness=drop_stickiness,
        ).summary()
    if as_json:
        print_json(found)
    else:
        print_tables(timeout_tables(found))
        # Plainly, since a table would wrap a long line of config.
        print(printable(edits_text(found)), end="")
