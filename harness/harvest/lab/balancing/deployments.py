"""Measures balancing policies side by side, each with its own Nginx and its own backends."""

import gzip
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from harvest.balancing.policy.format import BalancingPolicy
from harvest.core.errors import RunError
from harvest.lab.balancing import backends, servers
from harvest.lab.balancing.scenario import Scenario
from harvest.lab.records import load_record
from harvest.lab.runtime import locust
from harvest.lab.runtime.generator import OUTCOME_FILE, PLAN_FILE
from harvest.lab.runtime.processes import Process
from harvest.lab.runtime.testbed import Testbed

LOCUSTFILE = Path(__file__).with_name("locustfile.py")
MOST_GENERATOR_LAG = 0.1
# Deployments that share arrivals would otherwise send their requests at the same instants.
STAGGER = 0.0137


@dataclass(frozen=True)
class Deployment:
    """A scenario under one policy, which is a SPEC or a policy file.

    `seed` fixes the requests and the faults. With policies for `clusters`, each balances an equal
    run of the servers in an Nginx of its own, and `policy` balances the clusters. `nginx` is
    another build, which has least_time.
    """

    scenario: Scenario
    policy: str | BalancingPolicy
    seed: int
    clusters: Sequence[str | BalancingPolicy] = ()
    nginx: Path | None = None
    tuning: servers.Tuning = servers.UNTUNED


@dataclass(frozen=True)
class _Outcome:
    """The part of the load's outcome that counts the requests that got no answer."""

    unanswered: int


def measure(
    testbed: Testbed, folder: Path, deployments: Mapping[str, Deployment], label: str
) -> None:
    """Run the deployments at the same time.

    Each leaves nginx.conf, access.log.gz and any faults.csv in `folder`/NAME.
    """
    folder.mkdir()
    wanted = []
    for name, deployment in deployments.items():
        wanted += backends.backends_of(name, deployment.scenario, deployment.seed)

    plans = {}
    with ExitStack() as stack:
        running, ports = backends.start_backends(testbed, folder, wanted, stack)
        for index, (name, deployment) in enumerate(deployments.items()):
            replicas = range(deployment.scenario.replicas)
            groups = [ports[backends.group_name(name, replica)] for replica in replicas]
            proxies, port = _start_proxies(testbed, folder / name, deployment, groups, stack)
            running += proxies
            plans[name] = _plan(deployment, port, delay=index * STAGGER)
        send(testbed, folder, pd.concat(plans.values()), label, running)

    check_trustworthy(folder)
    for name, deployment in deployments.items():
        _check_all_logged(folder / name / "access.log.gz", len(plans[name]))
        _save_faults(folder, name, deployment)


def send(
    testbed: Testbed, folder: Path, plan: pd.DataFrame, label: str, running: Sequence[Process]
) -> None:
    """Request the plan's `urls` by its `methods` at its `times`, while `running` stay alive."""
    plan = plan.sort_values("times")
    np.savez(
        folder / PLAN_FILE,
        times=plan["times"].to_numpy(),
        methods=plan["methods"].to_numpy("S"),
        urls=plan["urls"].to_numpy("S"),
    )
    with locust.workload(testbed, LOCUSTFILE, folder, testbed.load_workers) as load:
        locust.finish(label, [load], running)


def check_trustworthy(folder: Path) -> None:
    """Raise unless the load and the backends kept to time, and every request was answered."""
    locust.check_kept_up(folder, MOST_GENERATOR_LAG)
    backends.check_backends_kept_up(folder)
    lost = load_record(folder / OUTCOME_FILE, _Outcome).unanswered
    if lost:
        raise RunError(f"Nginx left {lost} requests unanswered. See {folder / 'locust.out'}.")


def _start_proxies(
    testbed: Testbed,
    folder: Path,
    deployment: Deployment,
    groups: list[list[int]],
    stack: ExitStack,
) -> tuple[list[Process], int]:
    """Start a deployment's Nginxes. Return their processes, and the port that takes requests."""
    options = deployment.scenario.nginx
    stock = servers.STOCK
    if deployment.nginx:
        testbed = replace(testbed, programs=replace(testbed.programs, nginx=deployment.nginx))
        stock = (*stock, "least_time")

    processes = []
    cluster_ports = []
    for index, policy in enumerate(deployment.clusters):
        own = [np.array_split(ports, len(deployment.clusters))[index].tolist() for ports in groups]
        number = index + 1
        place = folder.with_name(f"{folder.name}-{number}")
        cluster = servers.proxy(testbed, place, own, policy, deployment.seed + number, options)
        process, port = stack.enter_context(cluster)
        processes.append(process)
        cluster_ports.append(port)
    if cluster_ports:
        groups = [cluster_ports] * len(groups)

    front = servers.proxy(
        testbed,
        folder,
        groups,
        deployment.policy,
        deployment.seed,
        options,
        stock,
        deployment.tuning,
    )
    process, port = stack.enter_context(front)
    (folder / backends.PORT_FILE).write_text(str(port))
    return [*processes, process], port


def _plan(deployment: Deployment, port: int, delay: float) -> pd.DataFrame:
    arrivals = deployment.scenario.arrivals(deployment.seed)
    classes = [deployment.scenario.requests[index] for index in arrivals.classes]
    methods = [kind.method for kind in classes]
    # The size rides in the query string, which readers drop.
    urls = [
        f"http://127.0.0.1:{port}/group{replica}/{kind.name}?size={size:.4f}"
        for replica, kind, size in zip(arrivals.replicas, classes, arrivals.sizes, strict=True)
    ]
    return pd.DataFrame({"times": arrivals.times + delay, "methods": methods, "urls": urls})


def _check_all_logged(log: Path, sent: int) -> None:
    """Nginx serves on when it cannot write its log."""
    with gzip.open(log) as lines:
        logged = sum(1 for _ in lines)
    if logged < sent:
        raise RunError(f"{log} has only {logged} of {sent} requests. Was the disk full?")


def _save_faults(folder: Path, name: str, deployment: Deployment) -> None:
    """Write a deployment's faults in Unix time, which is how a user would give theirs."""
    schedule = deployment.scenario.fault_schedule(deployment.seed)
    if schedule:
        faults = pd.DataFrame(schedule)
        faults[["start", "end"]] += backends.read_timing(folder).origin
        faults.to_csv(folder / name / "faults.csv", index=False, float_format="%.3f")
