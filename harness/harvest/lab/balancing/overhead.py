"""What the Lua balancer costs under wrk, and whether swapping its policy drops a request."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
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
from harvest.lab.balancing.servers import FIRST_GROUP
from harvest.lab.records import load_record, save_record
from harvest.lab.runtime.processes import Process, free_port
from harvest.lab.runtime.testbed import Testbed
from harvest.report.findings import Check, Table

CONNECTIONS = 32
# Stock Nginx and Lua take turns, so that the machine's noise falls on both alike.
TURNS = 9
SECONDS_A_TURN = 2
SWAPS = 100
SECONDS_OF_SWAPS = 3
SECONDS_BETWEEN_SWAPS = 0.005
SECONDS_TO_DRAIN = 0.2
OVERHEAD_FILE = "overhead.json"


@dataclass(frozen=True)
class WrkResult:
    """What one run of wrk counted. `rate` is requests a second."""

    requests: int
    rate: float
    dropped: int


@dataclass(frozen=True)
class Overhead:
    """Each side's requests a second in each turn, and what happened during the swaps.

    `leaked` is the connections that the balancer still counted once the load had ended.
    """

    rates: dict[str, list[float]]
    requests: int
    rate: float
    dropped: int
    swaps: int
    leaked: int


def run(
    testbed: Testbed, folder: Path, scenario: Scenario, policy: BalancingPolicy, quick: bool
) -> None:
    """Measure the policy in front of backends that answer at once, which is its worst case."""
    backends_folder = folder / "backends"
    backends_folder.mkdir(parents=True)
    ports = [free_port() for _ in scenario.servers]
    with ExitStack() as stack, task("Balancing: wrk"):
        backends = stack.enter_context(
            servers.nginx(testbed, backends_folder, "instant.conf.j2", lua=False, ports=ports)
        )
        backends.wait_ready((backends_folder / "nginx.pid").exists)

        def start(name: str, policy: str | BalancingPolicy, options: Proxy) -> str:
            port = stack.enter_context(_proxy(testbed, folder / name, ports, policy, options))
            return f"http://127.0.0.1:{port}/{FIRST_GROUP}/{scenario.requests[0].name}"

        urls = {
            "stock": start("stock", "least_conn", Proxy()),
            "lua": start("lua", policy, Proxy()),
        }
        rates = _take_turns(testbed, folder, urls, quick)

        url = start("swaps", policy, Proxy(workers=2, swaps=True))
        policies = (catalogue.peak_ewma(scenario.equal_weights), policy)
        with _wrk(testbed, folder, url, SECONDS_OF_SWAPS) as wrk:
            swaps = _swap_while_running(wrk, folder / "swaps", policies)
            load = _read_wrk(wrk)
        leaked = _connections_left(folder / "swaps")
    found = Overhead(rates, load.requests, load.rate, load.dropped, swaps, leaked)
    save_record(folder / OVERHEAD_FILE, found)


@contextmanager
def _proxy(
    testbed: Testbed, folder: Path, ports: list[int], policy: str | BalancingPolicy, options: Proxy
) -> Iterator[int]:
    """The log is written, as it would be on a site, but is too big to keep."""
    with servers.proxy(testbed, folder, [ports], policy, options=options) as (_, port):
        try:
            yield port
        finally:
            (folder / "access.log").write_text("")


def _take_turns(
    testbed: Testbed, folder: Path, urls: Mapping[str, str], quick: bool
) -> dict[str, list[float]]:
    turns = 1 if quick else TURNS
    seconds = 1 if quick else SECONDS_A_TURN
    rates: dict[str, list[float]] = {name: [] for name in urls}
    for _ in range(turns):
        for name, url in urls.items():
            with _wrk(testbed, folder, url, seconds) as wrk:
                rates[name].append(_read_wrk(wrk).rate)
    return rates


def _swap_while_running(
    wrk: Process, folder: Path, policies: tuple[BalancingPolicy, BalancingPolicy]
) -> int:
    """Swap between two policies while wrk runs, and return how often that was done."""
    wrk.wait_ready((folder / "access.log").read_bytes)
    swaps = 0
    while swaps < SWAPS and not wrk.finished():
        if swap(LuaFolder(folder), FIRST_GROUP, policies[swaps % 2])["changed"]:
            swaps += 1
        time.sleep(SECONDS_BETWEEN_SWAPS)
    return swaps


def _connections_left(folder: Path) -> int:
    time.sleep(SECONDS_TO_DRAIN)
    state = ask(LuaFolder(folder), FIRST_GROUP)
    return sum(abs(server["connections"]) for server in state.servers)


def _wrk(testbed: Testbed, folder: Path, url: str, seconds: int) -> AbstractContextManager[Process]:
    argv = [testbed.programs.wrk, "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", url]
    return testbed.nginx.running("wrk", argv, folder, testbed.programs.env)


def _read_wrk(wrk: Process) -> WrkResult:
    """Each run appends to one file, so only what follows the last heading is this run's."""
    text = wrk.read_to_end().rpartition("Running ")[2]
    totals = re.search(r"(\d+) requests in.*Requests/sec: *([\d.]+)", text, re.DOTALL)
    if not totals:
        raise RunError(f"wrk gave no result. See {wrk.output}.")
    errors = " ".join(re.findall(r"(?:Socket errors|responses):(.*)", text))
    dropped = sum(int(count) for count in re.findall(r"\d+", errors))
    return WrkResult(requests=int(totals[1]), rate=float(totals[2]), dropped=dropped)


def analyse(folder: Path, quick: bool) -> tuple[Table, list[Check]]:
    """Return the table and the checks that the balancing suite shows of what `run` measured."""
    found = load_record(folder / OVERHEAD_FILE, Overhead)
    stock = np.array(found.rates["stock"])
    lua = np.array(found.rates["lua"])
    ratios = lua / stock
    ratio = np.median(ratios)
    cells = [
        ["Stock least_conn, requests a second", f"{np.median(stock):,.0f}"],
        ["The learned policy in Lua", f"{np.median(lua):,.0f}"],
        ["Ratio (median, and range)", f"{ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"],
        [f"Requests during {found.swaps} swaps", f"{found.requests:,}"],
    ]
    table = Table("The balancer under wrk", ["", "Measured"], cells)
    speed = checks.at_least("Lua serves 0.85× the requests of least_conn", ratio, 0.85)
    swapping = [
        checks.at_least(f"{SWAPS} policy swaps happen under load", found.swaps, SWAPS),
        checks.at_most("They drop no request", found.dropped, 0),
        checks.at_most("And leave no connection counted", found.leaked, 0),
    ]
    return table, swapping if quick else [speed, *swapping]
