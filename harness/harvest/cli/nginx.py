"""harvest nginx ..."""

from pathlib import Path
from typing import Annotated

import typer

import harvest
from harvest.cli.output import (
    Estimators,
    Json,
    Quantiles,
    check_output,
    print_json,
    show_evaluation,
)
from harvest.report.findings import Table
from harvest.report.terminal import print_tables

app = typer.Typer(
    help="Ask an access log what another balancing policy would do.", no_args_is_help=True
)

Logs = Annotated[list[str], typer.Argument(metavar="LOG...", help="Plain or gzipped; - is stdin.")]
Conf = Annotated[Path | None, typer.Option(help="nginx.conf, or the output of `nginx -T`.")]
Upstream = Annotated[str | None, typer.Option(help="The group, if there are several.")]
Format = Annotated[
    str | None, typer.Option(help="A log_format in single quotes, or ingress-nginx.")
]


@app.command()
def inspect(
    logs: Logs, conf: Conf = None, log_format: Format = None, as_json: Json = False
) -> None:
    """Describe each upstream and server, and say what the log can answer."""
    found = harvest.nginx.inspect(logs, conf=conf, log_format=log_format)
    if as_json:
        print_json(found.summary())
    else:
        from harvest.report.answers import inspection_tables

        print_tables(inspection_tables(found))


@app.command()
def evaluate(
    logs: Logs,
    conf: Conf = None,
    log_format: Format = None,
    upstream: Upstream = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SPEC",
            help="round_robin, random, least_conn, random_two, least_time, peak_ewma, "
            "only:ADDR, random:ADDR=3,ADDR=1 or a policy file. Default: the first six.",
        ),
    ] = None,
    estimator: Estimators = None,
    traffic: Annotated[float, typer.Option(help="Answer for this many times the traffic.")] = 1,
    without: Annotated[
        list[str] | None, typer.Option(metavar="ADDR", help="Answer without this server.")
    ] = None,
    quantile: Quantiles = None,
    workers: Annotated[int | None, typer.Option(help="Balancers that each count alone.")] = None,
    replicas: Annotated[
        bool, typer.Option("--replicas", help="All groups are copies of one.")
    ] = False,
    faults: Annotated[
        Path | None, typer.Option(help="A table of faults caused on purpose.")
    ] = None,
    feature: Annotated[
        list[str] | None, typer.Option(help="A variable for dm and dr, such as arg_tenant.")
    ] = None,
    warmup: Annotated[float, typer.Option(help="Seconds at the start to leave out.")] = 0,
    html: Annotated[Path | None, typer.Option(help="Also write a report here.")] = None,
    as_json: Json = False,
) -> None:
    """Predict latency and errors under other balancing policies."""
    if html:
        check_output(html, [*logs, conf, faults, *(policy or ())])
    found = harvest.nginx.evaluate(
        logs,
        conf=conf,
        log_format=log_format,
        upstream=upstream,
        replicas=replicas,
        policies=policy or (),
        estimators=estimator or (),
        features=feature or (),
        quantiles=quantile or (),
        traffic=traffic,
        without=without or (),
        workers=workers,
        faults=faults,
        warmup=warmup,
    )
    if html:
        harvest.write_report(found, html)
    show_evaluation(found, as_json)


@app.command()
def explore(
    conf: Annotated[Path, typer.Option(help="A config that has the upstream block.")],
    out: Annotated[Path, typer.Option(help="The include to write, in place of that block.")],
    upstream: Upstream = None,
    spread: Annotated[float, typer.Option(help="How many times apart weights may be.")] = 10,
    lua: Annotated[
        bool, typer.Option("--lua", help="Redraw inside Nginx, with no reload.")
    ] = False,
    every: Annotated[int, typer.Option(help="Requests between redraws, with --lua.")] = 100,
    as_json: Json = False,
) -> None:
    """Give an upstream random weights, so that its log shows uneven loads."""
    check_output(out, [])
    written = harvest.nginx.explore(
        conf, out, upstream=upstream, spread=spread, lua=lua, every=every
    )
    if as_json:
        print_json(written)
    else:
        rows = [[server, f"{share:.1%}"] for server, share in written.get("shares", {}).items()]
        next_step = f"Include it in place of the upstream {written['upstream']}, and reload Nginx."
        print_tables([Table(f"Wrote {out}", ["Server", "Share"], rows, [next_step])])
