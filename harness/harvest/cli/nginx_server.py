"""The commands of harvest nginx that change a server."""

from pathlib import Path
from typing import Annotated

import typer

import harvest
from harvest.cli.nginx import Upstream
from harvest.cli.output import Json, check_output, print_json
from harvest.report.findings import Table
from harvest.report.terminal import print_tables

app = typer.Typer()

Conf = Annotated[Path, typer.Option(help="nginx.conf, or a file that has the upstream block.")]
Include = Annotated[Path, typer.Option(help="The include to write, in place of that block.")]
OwnHooks = Annotated[
    bool, typer.Option("--own-hooks", help="Your own Lua blocks will call the balancer.")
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
    as_json: Json = False,
) -> None:
    """Write a policy as a stock upstream block, or with the Lua balancer."""
    check_output(out, [policy])
    written = harvest.nginx.export(
        policy, conf=conf, out=out, upstream=upstream, lua=lua, own_hooks=own_hooks
    )
    if as_json:
        print_json(written)
        return
    lines = [f"upstream {written['upstream']} {{", *(f"    {x}" for x in written["block"]), "}", ""]
    notes = [*lines, *written["notes"], _next_step(written["upstream"])]
    print_tables([Table(f"Wrote {out}", [], [], notes)])


@app.command()
def deploy(
    to: Annotated[Path, typer.Option(help="The exported include that Nginx is running.")],
    policy: Annotated[str | None, typer.Argument(help=f"{POLICY} Default: change nothing.")] = None,
    upstream: Upstream = None,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Go back to the policy before this one.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Swap the policy of a running Lua balancer, with no reload."""
    state = harvest.nginx.deploy(policy, to=to, upstream=upstream, rollback=rollback)
    if as_json:
        print_json(state)
        return
    rows = [
        [
            server["server"],
            str(server["connections"]),
            "the policy" if server["known"] else "least connections",
            "out, by max_fails" if server["out"] else "",
        ]
        for server in state["servers"]
    ]
    news = (
        "is unchanged" if not state["changed"] else "is rolled back" if rollback else "is swapped"
    )
    title, header = f"The policy of {state['upstream']} {news}", ["Server", "Open", "Chosen by", ""]
    print_tables([Table(title, header, rows, wordy=(0, 2, 3))])


@app.command()
def explore(
    conf: Conf,
    out: Include,
    upstream: Upstream = None,
    spread: Annotated[float, typer.Option(help="How many times apart weights may be.")] = 10,
    lua: Annotated[
        bool, typer.Option("--lua", help="Redraw inside Nginx, with no reload.")
    ] = False,
    every: Annotated[int, typer.Option(help="Requests between redraws, with --lua.")] = 100,
    own_hooks: OwnHooks = False,
    as_json: Json = False,
) -> None:
    """Give an upstream random weights, so that its log shows uneven loads."""
    check_output(out, [])
    written = harvest.nginx.explore(
        conf, out, upstream=upstream, spread=spread, lua=lua, every=every, own_hooks=own_hooks
    )
    if as_json:
        print_json(written)
    else:
        rows = [[server, f"{share:.1%}"] for server, share in written.get("shares", {}).items()]
        notes = [_next_step(written["upstream"])]
        print_tables([Table(f"Wrote {out}", ["Server", "Share"], rows, notes)])


def _next_step(upstream: str) -> str:
    return f"Include it in place of the upstream {upstream}, and reload Nginx."
