"""Runs the sites of the `small` suite: to time test jobs, and behind Nginx under a policy."""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from harvest.balancing.policy.format import BalancingPolicy
from harvest.lab.balancing import deployments as balancing
from harvest.lab.balancing import servers
from harvest.lab.balancing.backends import check_backends_kept_up
from harvest.lab.migration.site_workload import RESOURCES, SITES, Trial, Workload
from harvest.lab.runtime import locust
from harvest.lab.runtime.processes import Process
from harvest.lab.runtime.testbed import Testbed
from harvest.migration.policy import LoadIndices
from harvest.migration.replay import Delays
from harvest.tables.sources import joined, opened

# Deployments would otherwise get their jobs at the same instants.
STAGGER = 0.07


def collect(testbed: Testbed, workload: Workload, folders: Mapping[int, Path]) -> None:
    """Record load patterns and time the test jobs under them, for each seed: phases 1 and 2.

    Each seed's folder gets table.parquet, in the form that users give.
    """
    specs = {folder: workload.generate(seed) for seed, folder in folders.items()}
    with ExitStack() as stack:
        running = [
            stack.enter_context(_backend(testbed, folder, "generator", spec))
            for folder, spec in specs.items()
        ]
        locust.finish("SMALL: timing test jobs", running, [])
    for folder, spec in specs.items():
        check_backends_kept_up(folder)
        (folder / "programs.json").write_text(json.dumps(spec["programs"]))
        _table(folder, spec["trials"]).write_parquet(folder / "table.parquet")
        for name in ("generator.json", "patterns.json", "completions.json", "progress"):
            (folder / name).unlink()


def _backend(
    testbed: Testbed, folder: Path, name: str, spec: Mapping[str, object]
) -> AbstractContextManager[Process]:
    """Run the program backends/NAME.py on a spec, in a new folder."""
    folder.mkdir(parents=True)
    (folder / f"{name}.json").write_text(json.dumps(spec))
    argv = [testbed.programs.python, testbed.programs.backends / f"{name}.py", f"{name}.json"]
    return testbed.backends.running(name, argv, folder, {})


def _table(folder: Path, trials: Sequence[Trial]) -> pl.DataFrame:
    """Join the generator's samples of load and its completion times into one table."""
    patterns = json.loads((folder / "patterns.json").read_text())
    samples = []
    for pattern, sites in enumerate(patterns):
        for site, rows in zip(SITES, sites, strict=True):
            load = pl.from_numpy(np.array(rows), ["time", *RESOURCES])
            labels = [pl.lit(pattern, pl.Int64).alias("pattern"), pl.lit(site).alias("site")]
            samples.append(load.select(*labels, pl.all()))

    times = json.loads((folder / "completions.json").read_text())
    runs = []
    for trial, checkpoints in zip(trials, times, strict=True):
        site = list(SITES)[trial.site]
        for checkpoint, seconds in enumerate(checkpoints, start=1):
            runs.append((trial.pattern, site, float(trial.start), trial.job, checkpoint, seconds))
    names = ["pattern", "site", "time", "job", "checkpoint", "completion"]
    return pl.concat([*samples, pl.DataFrame(runs, names, orient="row")], how="diagonal")


@dataclass(frozen=True)
class Deployment:
    """Clusters of sites under one policy. `collected` is a folder that `collect` filled.

    The nth site of each cluster is a copy of `originals`[n], and replays `patterns`[cluster, n].
    `jobs` has each one's `cluster`, `time`, `job`, `checkpoint` and `home`, a site's place.
    """

    collected: Path
    indices: LoadIndices
    policy: BalancingPolicy
    delays: Delays
    originals: Sequence[str]
    patterns: np.ndarray
    jobs: pd.DataFrame
    seed: int


def deploy(
    testbed: Testbed, folder: Path, deployments: Mapping[str, Deployment], compression: float
) -> None:
    """Run the deployments at the same time: phase 5.

    Each leaves what `completions` reads in `folder`/NAME.
    """
    running = []
    plans = []
    with ExitStack() as stack:
        for number, (name, deployment) in enumerate(deployments.items()):
            processes, port = _start(testbed, folder / name, deployment, compression, stack)
            running += processes
            plans.append(_plan(deployment.jobs, port, compression, number * STAGGER))
        balancing.send(testbed, folder, pd.concat(plans), "SMALL: running live", running)
    balancing.check_trustworthy(folder)
    for name in deployments:
        check_backends_kept_up(folder / name)


def _start(
    testbed: Testbed, folder: Path, deployment: Deployment, compression: float, stack: ExitStack
) -> tuple[list[Process], int]:
    """Start a deployment's sites and its Nginx. Return both processes, and Nginx's port."""
    sites = stack.enter_context(_backend(testbed, folder, "sites", _spec(deployment, compression)))
    sites.wait_ready((folder / "ports.json").exists)
    (folder / "sites.json").unlink()
    ports = json.loads((folder / "ports.json").read_text())
    clusters = np.reshape(ports, deployment.patterns.shape).tolist()
    proxy = servers.proxy(testbed, folder / "nginx", clusters, deployment.policy, deployment.seed)
    nginx, port = stack.enter_context(proxy)
    (folder / "nginx.port").write_text(str(port))
    return [sites, nginx], port


def _spec(deployment: Deployment, compression: float) -> dict[str, object]:
    """Return what backends/sites.py takes."""
    table = pl.read_parquet(deployment.collected / "table.parquet")
    recorded = table.filter(pl.col("job").is_null()).partition_by("pattern", "site", as_dict=True)
    sites = []
    for cluster, patterns in enumerate(deployment.patterns.tolist()):
        for place, original in enumerate(deployment.originals):
            load = recorded[patterns[place], original].select("time", *RESOURCES)
            site = {
                "group": f"group{cluster}",
                "name": str(place + 1),
                "original": original,
                "capacity": SITES[original],
                "pattern": load.rows(),
            }
            sites.append(site)
    return vars(deployment.delays) | {
        "compression": compression,
        "indices": deployment.indices.model_dump(),
        "programs": json.loads((deployment.collected / "programs.json").read_text()),
        "sites": sites,
    }


def _plan(jobs: pd.DataFrame, port: int, compression: float, delay: float) -> pd.DataFrame:
    """The first request is no job. It starts the sites' clocks."""
    paths = [
        f"group{job['cluster']}/{job['job']}/{job['checkpoint']}/{number}?site={job['home'] + 1}"
        for number, job in enumerate(jobs.to_dict("records"))
    ]
    return pd.DataFrame(
        {
            "times": np.append(0, jobs["time"] / compression) + delay,
            "methods": "GET",
            "urls": [f"http://127.0.0.1:{port}/{path}" for path in ["group0/begin", *paths]],
        }
    )


def completions(folder: Path, compression: float) -> pl.DataFrame:
    """Read each job's `number`, `seconds` and `place` from Nginx's log.

    The seconds are the sites' own. The place is that of the site that ran the job, among all the
    deployment's.
    """
    ports = json.loads((folder / "ports.json").read_text())
    line = r'/(?<number>\d+)\?site=\S+ \S+ 200 .* rt=(?<seconds>\S+) .*ua="[\d.]+:(?<port>\d+)"'
    with opened(folder / "nginx/access.log.gz", "the run's log") as blocks:
        found = joined(blocks).lines()["text"].str.extract_groups(line)
    return (
        found.struct.unnest()
        .drop_nulls()
        .select(
            pl.col("number").cast(int),
            pl.col("seconds").cast(float) * compression,
            place=pl.col("port").cast(int).replace_strict(ports, range(len(ports))),
        )
        .sort("number")
    )
