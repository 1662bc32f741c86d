"""The commands of harvest redis that read a trace."""

from pathlib import Path
from typing import Annotated

import typer

import harvest
from harvest.cli.output import Json, Scheduler, check_output, print_json
from harvest.core.errors import NOTHING_BETTER
from harvest.eviction.report import hit_rate_tables, training_tables, workload_tables
from harvest.report.terminal import print_tables

app = typer.Typer(help="Ask a trace what another eviction policy would do.", no_args_is_help=True)

Traces = Annotated[
    list[str],
    typer.Argument(
        metavar="TRACE...",
        help="A module log, a capture, MONITOR output, time,key,size CSV, or Twitter's or Meta's "
        "format. Plain or compressed; - is stdin.",
    ),
]
Capacity = Annotated[
    str | None, typer.Option(metavar="BYTES", help="Room for the sizes in the trace, as in 64mb.")
]
Maxmemory = Annotated[
    str | None, typer.Option(metavar="BYTES", help="Redis's limit, which counts its overheads too.")
]
Reserved = Annotated[
    str | None,
    typer.Option(metavar="BYTES", help="What of --maxmemory holds no keys. Default: 1m."),
]
Config = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=N", help="maxmemory-samples, lfu-log-factor or lfu-decay-time."),
]
Rate = Annotated[
    float | None, typer.Option(help="Requests a second, in place of the trace's times.")
]
Decimal = Annotated[str | None, typer.Option(help="A table's decimal mark, if it is ambiguous.")]
Seed = Annotated[int, typer.Option(help="For the random draws.")]


@app.command()
def inspect(
    traces: Traces,
    rate: Rate = None,
    decimal: Decimal = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Count a trace's requests and keys, and show where its bytes are."""
    with harvest.cluster(scheduler):
        found = harvest.redis.inspect(traces, rate=rate, decimal=decimal)
    if as_json:
        print_json(found.summary())
    else:
        print_tables(workload_tables(found))


@app.command()
def evaluate(
    traces: Traces,
    capacity: Capacity = None,
    maxmemory: Maxmemory = None,
    reserved: Reserved = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SPEC",
            help="random, lru, lfu, freq_size, belady, a maxmemory-policy such as volatile-lru, "
            "or a policy file. Default: the first five.",
        ),
    ] = None,
    warmup: Annotated[
        float, typer.Option(metavar="FRACTION", help="The share of reads to leave out at first.")
    ] = 0,
    curve: Annotated[bool, typer.Option(help="Also try other sizes of memory.")] = True,
    config: Config = None,
    rate: Rate = None,
    decimal: Decimal = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Predict hit rates under other eviction policies and sizes of memory."""
    with harvest.cluster(scheduler):
        found = harvest.redis.evaluate(
            traces,
            capacity=capacity,
            maxmemory=maxmemory,
            reserved=reserved,
            policies=policy or (),
            warmup=warmup,
            curve=curve,
            config=_settings(config),
            rate=rate,
            decimal=decimal,
            seed=seed,
        )
    if as_json:
        print_json(found.summary())
    else:
        print_tables(hit_rate_tables(found))


@app.command()
def train(
    traces: Traces,
    out: Annotated[Path, typer.Option(help="The policy file to write.")],
    capacity: Capacity = None,
    maxmemory: Maxmemory = None,
    reserved: Reserved = None,
    current: Annotated[
        str | None,
        typer.Option(
            metavar="SPEC",
            help="The policy that runs today, which must be beaten as random, lru and lfu must. "
            "Default: the one at --out, if there is one.",
        ),
    ] = None,
    config: Config = None,
    rate: Rate = None,
    decimal: Decimal = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Learn an eviction policy, and write it if it clearly beats what runs. If not, exit 3."""
    check_output(out, traces)
    with harvest.cluster(scheduler):
        found = harvest.redis.train(
            traces,
            capacity=capacity,
            maxmemory=maxmemory,
            reserved=reserved,
            out=out,
            current=current,
            config=_settings(config),
            rate=rate,
            decimal=decimal,
            seed=seed,
        )
    if as_json:
        print_json({"out": str(out) if found.better else None, **found.summary()})
    else:
        print_tables(training_tables(found, out))
    if not found.better:
        raise typer.Exit(NOTHING_BETTER)


def _settings(config: list[str] | None) -> dict[str, str]:
    settings = {}
    for setting in config or ():
        name, _, value = setting.partition("=")
        settings[name] = value
    return settings
