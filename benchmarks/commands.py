"""The commands that speed.py times, each with its input and its API call."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import inputs
import redis
from timing import Bench, Cost

import harvest
from harvest.eviction.policy import catalogue as evictors
from harvest.lab.balancing import servers
from harvest.lab.balancing.scenario import Proxy
from harvest.lab.eviction import redis_server
from harvest.lab.runtime.processes import free_port
from harvest.lab.runtime.testbed import Testbed, open_testbed

SERVERS = 8
MOST_READS = 60_000


def access_log(
    bench: Bench, command: str, lines: int, upstream: int = SERVERS, target: Cost | None = None
) -> Cost | None:
    """Time `harvest nginx COMMAND` on a log of an upstream of so many servers."""
    arguments = "access.log --conf nginx.conf"
    if command == "train":
        arguments += " --out policy.json"
    call = partial(getattr(harvest.nginx, command), "access.log", conf="nginx.conf")
    log = bench.input(inputs.access_log, lines, upstream)
    size = f"{lines:,} lines, {upstream} servers"
    return bench.measure(f"nginx {command}", size, log, arguments, call, target)


def trace(bench: Bench, reads: int, keys: int, target: Cost | None = None) -> None:
    """Time the three commands that read a cache's trace."""
    folder = bench.input(inputs.trace, reads, keys)
    size = f"{reads:,} reads, {keys:,} keys"
    capacity = inputs.capacity_for(keys)
    arguments = f"trace.csv --capacity {capacity}"
    inspect = partial(harvest.redis.inspect, "trace.csv")
    evaluate = partial(harvest.redis.evaluate, "trace.csv", capacity=capacity)
    train = partial(harvest.redis.train, "trace.csv", capacity=capacity)
    bench.measure("redis inspect", size, folder, "trace.csv", inspect)
    bench.measure("redis evaluate", size, folder, arguments, evaluate, target)
    bench.measure("redis train", size, folder, f"{arguments} --out policy.json", train, target)


def decisions(bench: Bench, rows: int) -> None:
    """Time the commands that read a table of decisions."""
    folder = bench.input(inputs.decisions, rows)
    size = f"{rows:,} decisions"
    name = "decisions.csv"
    bench.measure("evaluate", size, folder, name, partial(harvest.evaluate, name))
    bench.measure("train", size, folder, f"{name} --out policy.json", partial(harvest.train, name))


def examples(bench: Bench, copies: int) -> None:
    """Time `wait` and `small` on so many copies of their example tables."""
    folder = bench.input(inputs.repeated, "incidents.csv", copies)
    wait = partial(harvest.wait, "incidents.csv")
    bench.measure("wait", f"{1000 * copies:,} incidents", folder, "incidents.csv", wait)

    folder = bench.input(inputs.repeated, "sites.csv", copies, "pattern")
    size = f"{1008 * copies:,} rows"
    train = partial(harvest.small.train, "sites.csv")
    evaluate = partial(harvest.small.evaluate, "sites.csv", "i.json", "p.json")
    bench.measure("small train", size, folder, "sites.csv --out p.json --indices i.json", train)
    arguments = "sites.csv --policy p.json --indices i.json"
    bench.measure("small evaluate", size, folder, arguments, evaluate)


def exports(bench: Bench) -> None:
    """Time the commands that write config."""
    folder = bench.input(inputs.access_log, 10_000, SERVERS)
    files = "--conf nginx.conf --out include.conf"
    explore = partial(harvest.nginx.explore, conf="nginx.conf", out="include.conf")
    export = partial(harvest.nginx.export, "peak_ewma", conf="nginx.conf", out="include.conf")
    bench.measure("nginx explore", f"{SERVERS} servers", folder, files, explore)
    bench.measure("nginx export", f"{SERVERS} servers, Lua", folder, f"peak_ewma {files}", export)
    export_module = partial(harvest.redis.export, "freq_size", "module")
    bench.measure("redis export", "", bench.no_input, "freq_size --out module", export_module)


def live_servers(bench: Bench) -> None:
    """Time the commands that talk to a running Nginx or Redis."""
    if not any(map(bench.wants, ("nginx deploy", "redis deploy", "redis capture"))):
        return
    with open_testbed(bench.scratch, "native") as testbed:
        folder = bench.input(inputs.access_log, 10_000, SERVERS)
        with _exported_nginx(testbed, folder()):
            deploy = partial(harvest.nginx.deploy, "least_conn", to="include.conf")
            arguments = "least_conn --to include.conf"
            bench.measure("nginx deploy", f"{SERVERS} servers", folder, arguments, deploy)

        settings = {"maxmemory-policy": "allkeys-lru"}
        cache = redis_server.cache(testbed, bench.empty_folder(), settings, evictors.FREQ_SIZE)
        with cache as (_, port):
            address = f"127.0.0.1:{port}"
            swap = partial(harvest.redis.deploy, address, "recency")
            bench.measure("redis deploy", "", bench.no_input, f"{address} recency", swap)
            with _reading_client(port):
                capture = partial(harvest.redis.capture, address, "trace.csv", seconds=1)
                arguments = f"{address} --out trace.csv --seconds 1"
                size = "1 s of reads"
                bench.measure("redis capture", size, bench.empty_folder, arguments, capture)


def runs(bench: Bench) -> None:
    """Time a suite that needs no servers, and the report of that run."""
    run = partial(harvest.run, ["machine-health"], quick=True)
    if bench.measure("run machine-health", "", bench.no_input, "--quick", run):
        latest = "results/machine-health/latest"
        report = partial(harvest.report_run, latest)
        bench.measure("report", "that run", bench.no_input, latest, report)


@contextmanager
def _exported_nginx(testbed: Testbed, folder: Path) -> Iterator[None]:
    include = folder / "include.conf"
    harvest.nginx.export("peak_ewma", conf=folder / "nginx.conf", out=include)
    running = folder / "running"
    running.mkdir()
    nginx = servers.nginx(
        testbed,
        running,
        "proxy.conf.j2",
        upstreams=f"include {include};",
        groups=[],
        lua=True,
        location="",
        port=free_port(),
        options=Proxy(),
    )
    with nginx as process:
        process.wait_ready((running / "nginx.pid").exists)
        yield


@contextmanager
def _reading_client(port: int) -> Iterator[None]:
    """Read a key every millisecond, so that a capture has something to record."""
    done = threading.Event()

    def read() -> None:
        with redis.Redis("127.0.0.1", port) as client:
            for number in range(MOST_READS):
                client.get(str(number % 500))
                if done.wait(0.001):
                    break

    reader = threading.Thread(target=read)
    reader.start()
    try:
        yield
    finally:
        done.set()
        reader.join()
