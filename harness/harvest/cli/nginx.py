"""harvest nginx ..."""

from pathlib import Path
from typing import Annotated

import typer

import harvest
from harvest.cli.output import (
    Estimators,
    Json,
    Quantiles,
    Scheduler,
    check_output,
    print_json,
)
from harvest.core.errors import NOTHING_BETTER
from harvest.report.terminal import print_tables

app = typer.Typer(help="Predict, learn and deploy balancing policies.", no_args_is_help=True)

Logs = Annotated[list[str], typer.Argument(metavar="LOG...", help="Plain or gzipped; - is stdin.")]
Conf = Annotated[Path | None, typer.Option(help="nginx.conf, or the output of `nginx -T`.")]
Upstream = Annotated[str | None, typer.Option(help="The group, if there are several.")]
Workers = Annotated[int | None, typer.Option(help="Balancers that each count alone.")]
Replicas = Annotated[bool, typer.Option("--replicas", help="All groups are copies of one.")]
DropStickiness = Annotated[
    bool,
    typer.Option("--drop-stickiness", help="The upstream's hash, ip_hash or sticky may go."),
]
Format = Annotated[
    str | None, typer.Option(help="A log_format in single quotes, or ingress-nginx.")
]


@app.command()
def inspect(
    logs: Logs,
    conf: Conf = None,
    log_format: Format = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Describe each upstream and server, and say what the log can answer."""
    with harvest.cluster(scheduler):
        found = harvest.nginx.inspect(logs, conf=conf, log_format=log_format)
    if as_json:
        print_json(found.summary())
    else:
        from harvest.balancing.report.inspection import inspection_tables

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
            help="round_robin, random, least_conn, guarded_least_conn, random_two, least_time, "
            "peak_ewma, only:ADDR, random:ADDR=3,ADDR=1 or a policy file. "
            "Default: the first seven.",
        ),
    ] = None,
    estimator: Estimators = None,
    traffic: Annotated[float, typer.Option(help="Answer for this many times the traffic.")] = 1,
    without: Annotated[
        list[str] | None, typer.Option(metavar="ADDR", help="Answer without this server.")
    ] = None,
    quantile: Quantiles = None,
    workers: Workers = None,
    replicas: Replicas = False,
    faults: Annotated[
        Path | None, typer.Option(help="A table of faults caused on purpose.")
    ] = None,
    feature: Annotated[
        list[str] | None, typer.Option(help="A variable that tells requests apart: arg_tenant.")
    ] = None,
    warmup: Annotated[float, typer.Option(help="Seconds at the start to leave out.")] = 0,
    drop_stickiness: DropStickiness = False,
    html: Annotated[Path | None, typer.Option(help="Also write a report here.")] = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Predict latency and errors under other balancing policies."""
    if html:
        check_output(html, [*logs, conf, faults, *(policy or ())])
    with harvest.cluster(scheduler):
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
            drop_stickiness=drop_stickiness,
        )
    if html:
        harvest.write_report(found, html)
    if as_json:
        print_json(found.summary())
    else:
        from harvest.balancing.report.evaluation import evaluation_tables

        print_tables(evaluation_tables(found))


@app.command()
def train(
    logs: Logs,
    out: Annotated[Path, typer.Option(help="The policy file to write.")],
    conf: Conf = None,
    log_format: Format = None,
    upstream: Upstream = None,
    feature: Annotated[
        list[str] | None,
        typer.Option(help="A variable to route by: arg_tenant, http_x_plan, cookie_region."),
    ] = None,
    explore: Annotated[
        float, typer.Option(help="The share of requests to send at random, for the next round.")
    ] = 0,
    workers: Workers = None,
    replicas: Replicas = False,
    seed: Annotated[int, typer.Option(min=0, help="For the search.")] = 0,
    drop_stickiness: DropStickiness = False,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Learn a policy. If nothing beats what runs today, write no file and exit 3."""
    check_output(out, [*logs, conf])
    with harvest.cluster(scheduler):
        trained = harvest.nginx.train(
            logs,
            conf=conf,
            log_format=log_format,
            upstream=upstream,
            replicas=replicas,
            features=feature or (),
            explore=explore,
            workers=workers,
            seed=seed,
            drop_stickiness=drop_stickiness,
        )
    if trained.policy:
        trained.policy.save(out)
    if as_json:
        print_json(trained.summary() | {"out": str(out) if trained.policy else None})
    else:
        from harvest.balancing.report.training import training_tables

        print_tables(training_tables(trained, out))
    if trained.policy is None:
        raise typer.Exit(NOTHING_BETTER)
