"""Times every command and its API call, on small and large inputs, beside the peers.

    uv run --group peers benchmarks/speed.py [--only WORDS] [--growth]

It needs GoAccess, GNU time, and 5 GB in the temporary folder. `--growth` times inputs of ten
times the size, with 500 servers and with 10 million keys. That needs 45 GB, and 16 GB of memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import balancer_replay
import eviction
import inputs
import numpy as np
import redis

import harvest
from harvest.eviction.policy import catalogue as evictors
from harvest.lab.balancing import servers
from harvest.lab.balancing.scenario import Proxy
from harvest.lab.eviction import redis_server
from harvest.lab.runtime.processes import free_port
from harvest.lab.runtime.testbed import open_testbed

HERE = Path(__file__).parent
HARVEST = Path(sys.executable).with_name("harvest")
OBP = "uv run -q --isolated --no-project --python 3.10 --with obp --with matplotlib<3.9 python"
# GoAccess keeps only its panel of status codes.
UNWANTED_PANELS = (
    "VISITORS REQUESTS REQUESTS_STATIC NOT_FOUND HOSTS OS BROWSERS VISIT_TIMES VIRTUAL_HOSTS "
    "REFERRERS REFERRING_SITES KEYPHRASES REMOTE_USER CACHE_STATUS GEO_LOCATION MIME_TYPE TLS_TYPE"
)

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--only", default="", help="a part of the name of the work, as in 'nginx'")
parser.add_argument("--growth", action="store_true")
given, missed = parser.parse_args(), []


def process(argv, folder):
    """The seconds and the peak gigabytes of a whole process."""
    start = time.perf_counter()
    timed = ["/usr/bin/time", "--format=%M", *map(str, argv)]
    done = subprocess.run(timed, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - start, int(done.stderr.split()[-1]) * 1024 / 1e9


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(work, size, make, arguments="", call=None, most=None):
    """`make` writes the input. `most` is the target, in seconds and gigabytes.

    What is quick is run again, warm, and the median of three is taken.
    """
    if given.only not in work:
        return None

    def run():
        return process([HARVEST, *work.split(), *arguments.split()], make())

    def run_api():
        os.chdir(make())
        return seconds_of(call)

    seconds, memory = run()
    if (seconds < 15 or work not in WARM) and not given.growth:
        seconds, memory = np.median([run() for _ in range(3)], axis=0)
    WARM.add(work)
    api = "–"
    if call and not given.growth:
        api = f"{min(run_api() for _ in range(2 if seconds < 6 else 1)):.2f}"
    print(f"{work:16}{size:32}{seconds:9.2f}{memory:7.2f}{api:>9}", flush=True)
    if most:
        judge(f"  at most {most[0]} s and {most[1]} GB", seconds <= most[0] and memory <= most[1])
    return seconds


def judge(line, holds):
    print(f"{line}: {'holds' if holds else 'MISSED'}", flush=True)
    missed.extend([line] * (not holds))


def against(peer, ratio, least):
    judge(f"  {ratio:.1f} times as fast as {peer}; the target is {least}", ratio >= least)


@cache
def folder_with(write, *arguments):
    write(folder := empty_folder(), *arguments)
    os.sync()
    return folder


def of(write, *arguments):
    return partial(folder_with, write, *arguments)


def empty_folder():
    return Path(tempfile.mkdtemp(dir=SCRATCH.name))


def nowhere():
    return Path(SCRATCH.name)


def access_logs(sizes, work, most=None, out=""):
    call = partial(getattr(harvest.nginx, work), "access.log", conf="nginx.conf")
    for lines, count in sizes:
        size, make = f"{lines:,} lines, {count} servers", of(inputs.access_log, lines, count)
        arguments = f"access.log --conf nginx.conf {out}"
        seconds = measure(f"nginx {work}", size, make, arguments, call, (most or {}).get(lines))
    return seconds


def goaccess(folder):
    argv = ["goaccess", "access.log", "--no-global-config", "--no-progress", "--no-query-string"]
    argv += [f"--log-format={inputs.GOACCESS_FORMAT}", "--date-format=%d/%b/%Y", "--time-format=%T"]
    argv += [f"--ignore-panel={panel}" for panel in UNWANTED_PANELS.split()]
    return process([*argv, "--output=report.json"], folder)[0]


def traces(sizes, most=None):
    for requests, keys in sizes:
        size, make = f"{requests:,} reads, {keys:,} keys", of(inputs.trace, requests, keys)
        room, bound = inputs.capacity_for(keys), (most or {}).get(requests)
        measure(
            "redis inspect", size, make, "trace.csv", lambda: harvest.redis.inspect("trace.csv")
        )
        for work, out in (("evaluate", ""), ("train", "--out policy.json")):
            call = partial(getattr(harvest.redis, work), "trace.csv", capacity=room)
            measure(f"redis {work}", size, make, f"trace.csv --capacity {room} {out}", call, bound)


def tables():
    for rows in (3000, 1_000_000):
        size, make, name = f"{rows:,} decisions", of(inputs.decisions, rows), "decisions.csv"
        measure("evaluate", size, make, name, partial(harvest.evaluate, name))
        measure("train", size, make, f"{name} --out policy.json", partial(harvest.train, name))
    for times in (1, 100):
        make, name = of(inputs.repeated, "incidents.csv", times), "incidents.csv"
        measure("wait", f"{1000 * times:,} incidents", make, name, partial(harvest.wait, name))
        size, make = f"{1008 * times:,} rows", of(inputs.repeated, "sites.csv", times, "pattern")
        train = partial(harvest.small.train, "sites.csv")
        measure("small train", size, make, "sites.csv --out p.json --indices i.json", train)
        score = partial(harvest.small.evaluate, "sites.csv", "i.json", "p.json")
        measure("small evaluate", size, make, "sites.csv --policy p.json --indices i.json", score)
    measure("plan", "", nowhere, "", harvest.plan)


def deployments():
    make = of(inputs.access_log, 10_000, 8)
    files = {"conf": "nginx.conf", "out": "include.conf"}
    options = "--conf nginx.conf --out include.conf"
    measure("nginx explore", "8 servers", make, options, partial(harvest.nginx.explore, **files))
    export = partial(harvest.nginx.export, "peak_ewma", **files)
    measure("nginx export", "8 servers, Lua", make, f"peak_ewma {options}", export)
    export = partial(harvest.redis.export, "freq_size", "module")
    measure("redis export", "", nowhere, "freq_size --out module", export)
    with open_testbed(nowhere(), "native") as testbed:
        with exported_nginx(testbed, make()):
            deploy = partial(harvest.nginx.deploy, "least_conn", to="include.conf")
            measure("nginx deploy", "8 servers", make, "least_conn --to include.conf", deploy)
        with redis_server.cache(testbed, nowhere() / "redis", {}, evictors.FREQ_SIZE) as (_, port):
            server = f"127.0.0.1:{port}"
            deploy = partial(harvest.redis.deploy, server, "recency")
            measure("redis deploy", "", nowhere, f"{server} recency", deploy)
            with read_by_a_client(port):
                capture = partial(harvest.redis.capture, server, "trace.csv", seconds=1)
                arguments = f"{server} --out trace.csv --seconds 1"
                measure("redis capture", "1 s of reads", empty_folder, arguments, capture)
    run = partial(harvest.run, ["machine-health"], quick=True)
    measure("run machine-health", "", nowhere, "--quick", run)
    if (nowhere() / (folder := "results/machine-health/latest")).exists():
        measure("report", "that run", nowhere, folder, partial(harvest.report_run, folder))


@contextmanager
def exported_nginx(testbed, folder):
    harvest.nginx.export("peak_ewma", conf=folder / "nginx.conf", out=folder / "include.conf")
    (place := folder / "running").mkdir()
    values = {"upstreams": f"include {folder / 'include.conf'};", "groups": [], "lua": True}
    values |= {"location": "", "port": free_port(), "options": Proxy()}
    with servers.nginx(testbed, place, "proxy.conf.j2", **values) as nginx:
        nginx.wait_ready((place / "nginx.pid").exists)
        yield


@contextmanager
def read_by_a_client(port):
    def read():
        with redis.Redis("127.0.0.1", port) as client:
            for number in range(60_000):
                client.get(number % 500)
                if done.wait(0.001):
                    break

    done = threading.Event()
    (reader := threading.Thread(target=read)).start()
    try:
        yield
    finally:
        done.set()
        reader.join()


def bandit_estimators():
    """The peers take policies one at a time, so they are timed on ten, and obp on two."""
    found = {}
    for side, python, policies in [
        ("harvest", [sys.executable], 100),
        ("vw", [sys.executable], 10),
        ("obp", OBP.split(), 2),
    ]:
        argv = [*python, HERE / "peers.py", side, "1000000", str(policies)]
        found[side] = json.loads(subprocess.check_output(argv))
    for name, own in found.pop("harvest").items():
        peers = {side: rows[name] for side, rows in found.items() if name in rows}
        for rival in peers.values():
            assert np.allclose(own["means"][: len(rival["means"])], rival["means"], 0, 1e-11)
        fastest = min(peers, key=lambda side: peers[side]["seconds_each"])
        print(f"{name}, 100 policies on 1,000,000 decisions: {100 * own['seconds_each']:.2f} s")
        against(fastest, peers[fastest]["seconds_each"] / own["seconds_each"], 20)


def replays():
    for count in (3, 8):
        ours, theirs = balancer_replay.compare(count)
        print(f"Balancer replay, {count} servers: {ours / 1e6:.1f} million requests a second")
        against("SimPy", ours / theirs, 40)
    for requests, keys in [(100_000, 10_000), (10_000_000, 1_000_000)]:
        folder = folder_with(inputs.trace, requests, keys)
        trace = harvest.redis.read_trace(folder / "trace.csv")
        print(f"Cache replay, {requests:,} reads: ", end="")
        reader = eviction.peer_reader(trace, folder / "trace.bin")
        against("LHD", eviction.compare_speeds(trace, reader, inputs.capacity_for(keys)), 2)


WARM, SCRATCH = set(), tempfile.TemporaryDirectory(prefix="harvest-")
print(f"{'Work':16}{'Input':32}{'Command s':>9}{'GB':>7}{'API s':>9}")
with SCRATCH:
    if given.growth:
        access_logs([(50_000_000, 8), (5_000_000, 500)], "inspect")
        access_logs([(100_000_000, 8), (5_000_000, 500)], "evaluate")
        traces([(100_000_000, 10_000_000)])
        sys.exit()
    measure("--help", "", nowhere, most=(0.3, 2))
    if seconds := access_logs([(10_000, 8), (5_000_000, 8)], "inspect"):
        against("GoAccess", goaccess(folder_with(inputs.access_log, 5_000_000, 8)) / seconds, 4)
    access_logs([(10_000, 8), (10_000_000, 8)], "evaluate", {10_000: (3, 2), 10_000_000: (60, 2)})
    access_logs([(10_000, 8), (1_000_000, 8)], "train", out="--out policy.json")
    access_logs([(10_000, 8), (1_000_000, 8)], "timeout")
    traces([(100_000, 10_000), (10_000_000, 1_000_000)], {10_000_000: (60, 2)})
    tables()
    deployments()
    for comparison in (bandit_estimators, replays):
        if given.only in comparison.__name__:
            comparison()
sys.exit(bool(missed))
