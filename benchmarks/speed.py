"""Times every command and its API call, on small and large inputs, beside the peers.

    uv run --group peers benchmarks/speed.py [--only WORDS] [--growth]

It needs GoAccess, GNU time, and 5 GB in the temporary folder. `--growth` times inputs of ten
times the size, with 500 servers and with 10 million keys. That needs 45 GB, and 16 GB of memory.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import balancer_replay
import commands
import eviction
import inputs
import numpy as np
from peers import Timed
from timing import Bench, Cost, run_process

import harvest

PEERS_SCRIPT = Path(__file__).with_name("peers.py")
OBP_PYTHON = (
    "uv run -q --isolated --no-project --python 3.10 --with obp --with matplotlib<3.9 python"
)
# GoAccess keeps only its panel of status codes.
UNWANTED_PANELS = (
    "VISITORS REQUESTS REQUESTS_STATIC NOT_FOUND HOSTS OS BROWSERS VISIT_TIMES VIRTUAL_HOSTS "
    "REFERRERS REFERRING_SITES KEYPHRASES REMOTE_USER CACHE_STATUS GEO_LOCATION MIME_TYPE TLS_TYPE"
)
DECISIONS = 1_000_000
POLICIES = 100


def main() -> None:
    """Exit with status 1 if a target was missed."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="a part of the name of the work, as in 'nginx'")
    parser.add_argument("--growth", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="harvest-") as scratch:
        bench = Bench(Path(scratch), options.only, once=options.growth)
        bench.print_header()
        if options.growth:
            time_growth(bench)
        else:
            time_commands(bench)
            if bench.wants("bandit_estimators"):
                compare_bandit_estimators(bench)
            if bench.wants("replays"):
                compare_replays(bench)
    sys.exit(1 if bench.missed else 0)


def time_commands(bench: Bench) -> None:
    """Time each command on a small input and a large one."""
    bench.measure("--help", "", bench.no_input, target=Cost(seconds=0.3, gigabytes=2))
    commands.access_log(bench, "inspect", 10_000)
    if ours := commands.access_log(bench, "inspect", 5_000_000):
        log = bench.input(inputs.access_log, 5_000_000, commands.SERVERS)
        bench.against("GoAccess", time_goaccess(log()).seconds / ours.seconds, target=4)
    commands.access_log(bench, "evaluate", 10_000, target=Cost(seconds=3, gigabytes=2))
    commands.access_log(bench, "evaluate", 10_000_000, target=Cost(seconds=60, gigabytes=2))
    for command in ("train", "timeout"):
        for lines in (10_000, 1_000_000):
            commands.access_log(bench, command, lines)
    commands.trace(bench, reads=100_000, keys=10_000)
    commands.trace(bench, reads=10_000_000, keys=1_000_000, target=Cost(seconds=60, gigabytes=2))
    for rows in (3000, 1_000_000):
        commands.decisions(bench, rows)
    for copies in (1, 100):
        commands.examples(bench, copies)
    bench.measure("plan", "", bench.no_input, call=harvest.plan)
    commands.exports(bench)
    commands.live_servers(bench)
    commands.runs(bench)


def time_growth(bench: Bench) -> None:
    """Time the commands that read logs and traces on far larger ones."""
    commands.access_log(bench, "inspect", 50_000_000)
    commands.access_log(bench, "inspect", 5_000_000, upstream=500)
    commands.access_log(bench, "evaluate", 100_000_000)
    commands.access_log(bench, "evaluate", 5_000_000, upstream=500)
    commands.trace(bench, reads=100_000_000, keys=10_000_000)


def time_goaccess(folder: Path) -> Cost:
    """Time GoAccess on the log in a folder, with as little to do as it allows."""
    argv = ["goaccess", "access.log", "--no-global-config", "--no-progress", "--no-query-string"]
    argv += [f"--log-format={inputs.GOACCESS_FORMAT}", "--date-format=%d/%b/%Y", "--time-format=%T"]
    argv += [f"--ignore-panel={panel}" for panel in UNWANTED_PANELS.split()]
    return run_process([*argv, "--output=report.json"], folder)


def compare_bandit_estimators(bench: Bench) -> None:
    """Check that the peers' estimates equal ours, and compare with the faster of them."""
    ours = run_side([sys.executable], "harvest", POLICIES)
    # The peers take policies one at a time, so they are timed on fewer.
    peers = {
        "vw": run_side([sys.executable], "vw", policies=10),
        "obp": run_side(OBP_PYTHON.split(), "obp", policies=2),
    }
    for estimator, own in ours.items():
        rivals = {peer: found[estimator] for peer, found in peers.items() if estimator in found}
        for rival in rivals.values():
            np.testing.assert_allclose(own.means[: len(rival.means)], rival.means, 0, 1e-11)
        fastest = min(rivals, key=lambda peer: rivals[peer].seconds_each)
        seconds = POLICIES * own.seconds_each
        print(f"{estimator}, {POLICIES} policies on {DECISIONS:,} decisions: {seconds:.2f} s")
        bench.against(fastest, rivals[fastest].seconds_each / own.seconds_each, target=20)


def run_side(python: list[str], side: str, policies: int) -> dict[str, Timed]:
    """Run one side of peers.py, and return what each of its estimators gave."""
    output = subprocess.check_output([*python, PEERS_SCRIPT, side, str(DECISIONS), str(policies)])
    return {estimator: Timed(*fields) for estimator, fields in json.loads(output).items()}


def compare_replays(bench: Bench) -> None:
    """Compare the balancer's replay with SimPy, and the cache's with libCacheSim."""
    for servers in (3, 8):
        ours, theirs = balancer_replay.compare(servers)
        print(f"Balancer replay, {servers} servers: {ours / 1e6:.1f} million requests a second")
        bench.against("SimPy", ours / theirs, target=40)
    for reads, keys in [(100_000, 10_000), (10_000_000, 1_000_000)]:
        folder = bench.input(inputs.trace, reads, keys)()
        trace = harvest.redis.read_trace(folder / "trace.csv")
        print(f"Cache replay, {reads:,} reads: ", end="")
        reader = eviction.peer_reader(trace, folder / "trace.bin")
        ratio = eviction.compare_speeds(trace, reader, inputs.capacity_for(keys))
        bench.against("LHD", ratio, target=2)


if __name__ == "__main__":
    main()
