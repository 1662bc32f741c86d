"""What the Lua balancer costs under wrk, and whether swapping its policy drops a request."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from harvest.balancing.deploy.balancer_socket import ask
from harvest.balancing.deploy.control import swap
from harvest.balancing.deploy.folder import LuaFolder
from harvest.balancing.policy import catalogue
from harvest.balancing.policy.format import BalancingPolicy
from harvest.core.errors import RunError
from harvest.core.progress import task
from harvest.lab import checks
from harvest.lab.balancing import servers
from harvest.lab.balancing.scenario import Proxy, Scenario
from harvest.lab.runtime.processes import Process, free_port
from harvest.lab.runtime.testbed import Testbed
from harvest.report.findings import Check, Table

CONNECTIONS = 32
PAIRS, SECONDS = 9, 2
SWAPS, SECONDS_OF_SWAPS = 100, 3


def run(
    testbed: Testbed, folder: Path, scenario: Scenario, policy: BalancingPolicy, quick: bool
) -> None:
    """The backends answer at once, which is the balancer's worst case."""
    (folder / "backends").mkdir(parents=True)
    ports, path = [free_port() for _ in scenario.servers], f"/group0/{scenario.requests[0].name}"
    with ExitStack() as stack, task("Balancing: wrk"):
        backends = servers.nginx(
            testbed, folder / "backends", "instant.conf.j2", lua=False, ports=ports
        )
        stack.enter_context(backends).wait_ready((folder / "backends/nginx.pid").exists)

        def start(name: str, policy: str | BalancingPolicy, options: Proxy) -> str:
            proxy = servers.proxy(testbed, folder / name, [ports], policy, options=options)
            url = f"http://127.0.0.1:{stack.enter_context(proxy)[1]}{path}"
            # The logs are written, as they would be, but are too big to keep.
            stack.callback((folder / name / "access.log").write_text, "")
            return url

        urls = {
            "stock": start("stock", "least_conn", Proxy()),
            "lua": start("lua", policy, Proxy()),
        }
        rates: dict[str, list[float]] = {name: [] for name in urls}
        for _ in range(1 if quick else PAIRS):
            for name, url in urls.items():
                with _wrk(testbed, folder, url, 1 if quick else SECONDS) as wrk:
                    rates[name].append(_outcome(wrk)["rate"])
        url = start("swaps", policy, Proxy(workers=2, swaps=True))
        found = _swap_under_load(testbed, folder, url, policy, scenario)
    (folder / "overhead.json").write_text(json.dumps({"rates": rates} | found))


def _swap_under_load(
    testbed: Testbed, folder: Path, url: str, policy: BalancingPolicy, scenario: Scenario
) -> dict[str, float]:
    lua, other = LuaFolder(folder / "swaps"), catalogue.peak_ewma(scenario.equal_weights)
    with _wrk(testbed, folder, url, SECONDS_OF_SWAPS) as wrk:
        wrk.wait_ready((folder / "swaps/access.log").read_bytes)
        swaps = 0
        while swaps < SWAPS and not wrk.finished():
            swaps += swap(lua, "group0", policy if swaps % 2 else other)["changed"]
            time.sleep(0.005)
        outcome = _outcome(wrk)
    time.sleep(0.2)
    leaked = sum(abs(server["connections"]) for server in ask(lua, "group0").servers)
    return outcome | {"swaps": swaps, "leaked": leaked}


@contextmanager
def _wrk(testbed: Testbed, folder: Path, url: str, seconds: int) -> Iterator[Process]:
    argv = [testbed.programs.wrk, "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", url]
    with testbed.nginx.running("wrk", argv, folder, testbed.programs.env) as process:
        yield process


def _outcome(wrk: Process) -> dict[str, float]:
    text = wrk.read_to_end()
    if not (found := re.search(r"(\d+) requests in.*Requests/sec: *([\d.]+)", text, re.DOTALL)):
        raise RunError(f"wrk gave no result. See {wrk.output}.")
    errors = " ".join(re.findall(r"(?:Socket errors|responses):(.*)", text))
    dropped = sum(map(int, re.findall(r"\d+", errors)))
    return {"requests": int(found[1]), "rate": float(found[2]), "dropped": dropped}


def analyse(folder: Path, quick: bool) -> tuple[Table, list[Check]]:
    found = json.loads((folder / "overhead.json").read_text())
    stock, lua = (np.array(found["rates"][name]) for name in ("stock", "lua"))
    ratios = lua / stock
    rows = [
        ["Stock least_conn, requests a second", f"{np.median(stock):,.0f}"],
        ["The learned policy in Lua", f"{np.median(lua):,.0f}"],
        [
            "Ratio (median, and range)",
            f"{np.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        ],
        [f"Requests during {found['swaps']} swaps", f"{found['requests']:,}"],
    ]
    passed = [
        checks.at_least(f"{SWAPS} policy swaps happen under load", found["swaps"], SWAPS),
        checks.at_most("They drop no request", found["dropped"], 0),
        checks.at_most("And leave no connection counted", found["leaked"], 0),
    ]
    fast = checks.at_least("Lua serves 0.85× the requests of least_conn", np.median(ratios), 0.85)
    return Table("The balancer under wrk", ["", "Measured"], rows), [fast] * (not quick) + passed
