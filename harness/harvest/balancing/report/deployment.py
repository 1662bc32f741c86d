"""Lays out what `export`, `deploy` and `explore` did."""

import time
from typing import TYPE_CHECKING

from harvest.report.findings import Table

if TYPE_CHECKING:
    from harvest.balancing.deploy.balancer_socket import ServerState
    from harvest.balancing.deploy.control import Deployed
    from harvest.balancing.deploy.exploration import Explored
    from harvest.balancing.deploy.export import Exported


def exported_table(written: "Exported") -> Table:
    """Show the new block, and what to do with it."""
    name = written["upstream"]
    block = [f"upstream {name} {{", *(f"    {line}" for line in written["block"]), "}"]
    notes = [*block, "", *written["notes"], _next_step(name)]
    return Table(f"Wrote {written['include']}", [], [], notes)


def explored_table(written: "Explored") -> Table:
    """Show the shares that were drawn, and how the exploration will end."""
    rows = [[server, f"{share:.1%}"] for server, share in written.get("shares", {}).items()]
    notes = [_next_step(written["upstream"]), *written["notes"]]
    return Table(f"Wrote {written['include']}", ["Server", "Share"], rows, notes)


def deployed_table(state: "Deployed", rollback: bool) -> Table:
    """Say whether the policy changed, and show each server's state."""
    name = state["upstream"]
    if state["needs_reload"]:
        advice = "Run `nginx -t`, and reload or start Nginx, for that to take effect."
        return Table(f"The files of {name} are rolled back", [], [], [advice])

    news = "is unchanged"
    if state["changed"]:
        news = "is rolled back" if rollback else "is swapped"
    notes = []
    if ends := state["exploration_ends"]:
        notes.append(f"It is exploring until {time.strftime('%H:%M:%S %Z', time.localtime(ends))}.")
    header = ["Server", "Open", "Chosen by", ""]
    rows = [_server_row(server) for server in state["servers"]]
    return Table(f"The policy of {name} {news}", header, rows, notes, wordy=(0, 2, 3))


def _server_row(server: "ServerState") -> list[str]:
    chooser = "the policy" if server["known"] else "least connections"
    remark = ""
    if server.get("down"):
        remark = "down"
    elif server["out"]:
        remark = "out, by max_fails"
    return [server["server"], str(server["connections"]), chooser, remark]


def _next_step(upstream: str) -> str:
    return f"Include it in place of the upstream {upstream}, run `nginx -t`, and reload Nginx."
