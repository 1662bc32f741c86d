"""The commands of harvest redis that concern a server."""

from pathlib import Path
from typing import Annotated

import typer

import harvest
from harvest.cli.output import Json, print_json
from harvest.report.findings import Table
from harvest.report.terminal import print_tables

app = typer.Typer()

Server = Annotated[
    str,
    typer.Argument(
        help="HOST:PORT, a redis:// or rediss:// URL, or a socket's path. "
        "A password may be in the URL, or in REDISCLI_AUTH."
    ),
]
POLICY = "A policy file, a rule such as freq_size, or stock for Redis's own."


@app.command()
def capture(
    server: Server,
    out: Annotated[Path, typer.Option(help="The trace to write; .gz compresses it.")],
    seconds: Annotated[float, typer.Option(help="How long to watch.")] = 60,
    max_events: Annotated[int, typer.Option(help="End sooner after this many.")] = 5_000_000,
    accept_buffer_risk: Annotated[
        bool,
        typer.Option(
            "--accept-buffer-risk",
            help="Capture over a network from a server that does not limit its clients' buffers. "
            "A stalled link can then evict every key.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Take a trace of keyed hashes and sizes from a Redis that has no module."""
    found = harvest.redis.capture(
        server, out, seconds=seconds, max_events=max_events, accept_buffer_risk=accept_buffer_risk
    )
    if as_json:
        print_json(found)
        return
    counts = [found["events"], found["reads"], found["keys"], found["keys_without_size"]]
    header = ["Seconds", "Events", "Reads", "Keys", "Keys of unknown size"]
    notes = [*found["warnings"], f"Next: harvest redis evaluate {out} --maxmemory BYTES"]
    row = [f"{found['seconds']:.1f}", *(f"{count:,}" for count in counts)]
    print_tables([Table(f"Wrote {out} from {found['server']}", header, [row], notes, wordy=())])


@app.command()
def export(
    policy: Annotated[str, typer.Argument(help=POLICY)],
    out: Annotated[Path, typer.Option(help="The folder for the module, policy and config.")],
    prefix: Annotated[
        str | None, typer.Option(help="That folder's path on the server, if it differs.")
    ] = None,
    backstop: Annotated[
        str | None, typer.Option(help="Also set this maxmemory-policy, such as allkeys-lfu.")
    ] = None,
    log: Annotated[str | None, typer.Option(help="A file on the server to log to.")] = None,
    log_megabytes: Annotated[int, typer.Option(help="The log stops at this size.")] = 1024,
    as_json: Json = False,
) -> None:
    """Build the Redis module, and write the config lines that load it with a policy."""
    found = harvest.redis.export(
        policy, out, prefix=prefix, backstop=backstop, log=log, log_megabytes=log_megabytes
    )
    if as_json:
        print_json(found)
    else:
        print(f"Wrote {out}. Its harvest.conf reads:\n\n{found['config']}", end="")


@app.command()
def deploy(
    server: Server,
    policy: Annotated[str | None, typer.Argument(help=POLICY)] = None,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Go back to the policy before this one.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Swap the policy of a running Redis that has the module."""
    found = harvest.redis.deploy(server, policy, rollback=rollback)
    if as_json:
        print_json(found)
        return
    did = "has a new policy" if found["changed"] else "has this policy already"
    counts = [f"{found[name]:,}" for name in ("resident_keys", "evictions", "metadata_bytes")]
    header = ["State", "Keys", "Evictions", "Metadata (bytes)"]
    notes = [*found["warnings"], "Replicas keep their own policies."]
    print_tables([Table(f"{found['server']} {did}", header, [[found["state"], *counts]], notes)])
