"""The commands of `harvest nginx` that change a server."""

from pathlib import Path
from typing import Annotated

import typer

import harvest
from harvest.balancing.report.deployment import deployed_table, explored_table, exported_table
from harvest.cli.nginx import Upstream
from harvest.cli.output import Json, check_output, print_json
from harvest.report.terminal import print_tables

app = typer.Typer()

Conf = Annotated[Path, typer.Option(help="nginx.conf, or a file that has the upstream block.")]
Include = Annotated[Path, typer.Option(help="The include to write, in place of that block.")]
OwnHooks = Annotated[
    bool, typer.Option("--own-hooks", help="Your own Lua blocks will call the balancer.")
]
DropStickiness = Annotated[
    bool, typer.Option("--drop-stickiness", help="The block's hash, ip_hash or sticky may go.")
]
POLICY = "A policy file, or a name as for evaluate."


@app.command()
def export(
    policy: Annotated[str, typer.Argument(help=POLICY)],
    conf: Conf,
    out: Include,
    upstream: Upstream = None,
    lua: Annotated[
        bool | None,
        typer.Option("--lua/--stock", help="Default: Lua only if the policy needs it."),
    ] = None,
    own_hooks: OwnHooks = False,
    drop_stickiness: DropStickiness = False,
    as_json: Json = False,
) -> None:
    """Write a policy as a stock upstream block, or with the Lua balancer."""
    check_output(out, [policy])
    written = harvest.nginx.export(
        policy,
        conf=conf,
        out=out,
        upstream=upstream,
        lua=lua,
        own_hooks=own_hooks,
        drop_stickiness=drop_stickiness,
    )
    if as_json:
        print_json(written)
    else:
        print_tables([exported_table(written)])


@app.command()
def deploy(
    to: Annotated[Path, typer.Option(help="The exported include that Nginx is running.")],
    policy: Annotated[str | None, typer.Argument(help=f"{POLICY} Default: change nothing.")] = None,
    upstream: Upstream = None,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Undo the last deploy, export or explore.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Swap the policy of a running Lua balancer with no reload, or undo the last change."""
    state = harvest.nginx.deploy(policy, to=to, upstream=upstream, rollback=rollback)
    if as_json:
        print_json(state)
    else:
        print_tables([deployed_table(state, rollback)])


@app.command()
def explore(
    conf: Conf,
    out: Include,
    upstream: Upstream = None,
    spread: Annotated[
        float, typer.Option(help="The most that a server's weight is multiplied by.")
    ] = 2,
    seconds: Annotated[float, typer.Option(help="How long until what ran before is back.")] = 3600,
    lua: Annotated[
        bool, typer.Option("--lua", help="Redraw inside Nginx, with no reload.")
    ] = False,
    every: Annotated[int, typer.Option(help="Requests between redraws, with --lua.")] = 100,
    own_hooks: OwnHooks = False,
    drop_stickiness: DropStickiness = False,
    as_json: Json = False,
) -> None:
    """Give an upstream random weights for a while, so that its log shows uneven loads."""
    check_output(out, [])
    written = harvest.nginx.explore(
        conf,
        out,
        upstream=upstream,
        spread=spread,
        seconds=seconds,
        lua=lua,
        every=every,
        own_hooks=own_hooks,
        drop_stickiness=drop_stickiness,
    )
    if as_json:
        print_json(written)
    else:
        print_tables([explored_table(written)])
