"""Measures balancing policies side by side, each with its own Nginx and its own backends."""

import gzip
import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harvest.balancing.policy.format import BalancingPolicy
from harvest.core.errors import RunError
from harvest.lab.balancing import servers
from harvest.lab.balancing.scenario import Scenario
from harvest.lab.runtime import locust
from harvest.lab.runtime.processes import Process
from harvest.lab.runtime.testbed import Testbed

LOCUSTFILE = Path(__file__).with_name("locustfile.py")
MOST_GENERATOR_LAG = 0.1
MOST_BACKEND_LATENESS = 0.005
# Deployments that share arrivals would otherwise send their requests at the same instants.
STAGGER = 0.0137


@dataclass(frozen=True)
class Deployment:
    """`policy` is a SPEC or a policy file. `seed` fixes the requests and the faults.

    With policies for `clusters`, each balances an equal run of the servers in an Nginx of its own,
    and `policy` balances the clusters. `nginx` is another build, which has least_time.
    """

    scenario: Scenario
    policy: str | BalancingPolicy
    seed: int
    clusters: Sequence[str | BalancingPolicy] = ()
    nginx: Path | None = None
    tuning: servers.Tuning = servers.UNTUNED


def measure(
    testbed: Testbed, folder: Path, deployments: Mapping[str, Deployment], label: str
) -> None:
    """Leaves nginx.conf, access.log.gz and any faults.csv in `folder`/NAME for each deployment."""
    folder.mkdir()
    with ExitStack() as stack:
        running, groups = _start_backends(testbed, folder, deployments, stack)
        plans = []
        for index, (name, deployment) in enumerate(deployments.items()):
            proxies, port = _start_proxies(testbed, folder / name, deployment, groups[name], stack)
            running += proxies
            plans.append(_plan(deployment, port, delay=index * STAGGER))
        send(testbed, folder, pd.concat(plans), label, running)

    check_trustworthy(folder)
    for (name, deployment), plan in zip(deployments.items(), plans, strict=True):
        _check_logged(folder / name / "access.log.gz", len(plan))
        if schedule := deployment.scenario.fault_schedule(deployment.seed):
            faults = pd.DataFrame(schedule)
            faults[["start", "end"]] += json.loads((folder / "timing.json").read_text())["origin"]
            faults.to_csv(folder / name / "faults.csv", index=False, float_format="%.3f")


def send(
    testbed: Testbed, folder: Path, plan: pd.DataFrame, label: str, running: Sequence[Process]
) -> None:
    """Request `urls` by `methods` at `times`, for as long as the `running` servers live."""
    plan = plan.sort_values("times")
    np.savez(
        folder / "plan.npz",
        times=plan["times"].to_numpy(),
        methods=plan["methods"].to_numpy("S"),
        urls=plan["urls"].to_numpy("S"),
    )
    with locust.workload(testbed, LOCUSTFILE, folder, testbed.load_workers) as load:
        locust.finish(label, [load], running)


def _start_proxies(
    testbed: Testbed,
    folder: Path,
    deployment: Deployment,
    groups: list[list[int]],
    stack: ExitStack,
) -> tuple[list[Process], int]:
    """Returns the processes, and the port that takes requests."""
    stock, options = servers.STOCK, deployment.scenario.nginx
    if deployment.nginx:
        testbed = replace(testbed, programs=replace(testbed.programs, nginx=deployment.nginx))
        stock = (*stock, "least_time")
    started, count = [], len(deployment.clusters)
    for number, policy in enumerate(deployment.clusters, start=1):
        own = [np.array_split(ports, count)[number - 1].tolist() for ports in groups]
        place, seed = folder.with_name(f"{folder.name}-{number}"), deployment.seed + number
        started.append(
            stack.enter_context(servers.proxy(testbed, place, own, policy, seed, options))
        )
    groups = [[port for _, port in started]] * len(groups) if started else groups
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
    started.append(stack.enter_context(front))
    (folder / "port").write_text(str(started[-1][1]))
    return [process for process, _ in started], started[-1][1]


def _start_backends(
    testbed: Testbed, folder: Path, deployments: Mapping[str, Deployment], stack: ExitStack
) -> tuple[list[Process], dict[str, list[list[int]]]]:
    """Returns the processes, and each deployment's ports by replica."""
    specs = [spec for name, deployment in deployments.items() for spec in _specs(name, deployment)]
    timed = [spec for spec in specs if not spec["gunicorn"]]
    running, timed_ports = [], list[int]()
    if timed:
        process, timed_ports = stack.enter_context(servers.backends(testbed, folder, timed))
        running.append(process)
    ports = []
    for number, spec in enumerate(specs):
        if spec["gunicorn"]:
            process, port = stack.enter_context(
                servers.gunicorn(
                    testbed, folder, f"gunicorn-{number}", spec["workers"] or 1, spec["work"]
                )
            )
            running.append(process)
        ports.append(port if spec["gunicorn"] else timed_ports.pop(0))
    return running, {
        name: [[ports.pop(0) for _ in d.scenario.servers] for _ in range(d.scenario.replicas)]
        for name, d in deployments.items()
    }


def _specs(name: str, deployment: Deployment) -> list[dict[str, Any]]:
    scenario = deployment.scenario
    faults = scenario.fault_schedule(deployment.seed)
    return [
        server.model_dump()
        | {
            "group": f"{name} {replica}",
            "seed": deployment.seed,
            "reports": None
            if scenario.report_delay is None
            else {
                "port_file": f"{name}/port",
                "query": f"upstream=group{replica}&server={position}",
                "delay": scenario.report_delay,
            },
            "database": scenario.database and scenario.database.model_dump(),
        }
        | {"faults": [fault for fault in faults if fault["server"] == position]}
        for replica in range(scenario.replicas)
        for position, server in zip(scenario.equal_weights, scenario.servers, strict=True)
    ]


def _plan(deployment: Deployment, port: int, delay: float) -> pd.DataFrame:
    times, replicas, kinds, sizes = deployment.scenario.arrivals(deployment.seed)
    classes = [deployment.scenario.requests[kind] for kind in kinds]
    # The size rides in the query string, which readers drop.
    urls = [
        f"http://127.0.0.1:{port}/group{replica}/{kind.name}?size={size:.4f}"
        for replica, kind, size in zip(replicas, classes, sizes, strict=True)
    ]
    return pd.DataFrame(
        {"times": times + delay, "methods": [kind.method for kind in classes], "urls": urls}
    )


def check_trustworthy(folder: Path) -> None:
    locust.check_kept_up(folder, MOST_GENERATOR_LAG)
    check_backends_kept_up(folder)
    if lost := json.loads((folder / "load.json").read_text())["unanswered"]:
        raise RunError(f"Nginx left {lost} requests unanswered. See {folder / 'locust.out'}.")


def _check_logged(log: Path, sent: int) -> None:
    """Nginx serves on when it cannot write."""
    with gzip.open(log) as lines:
        if (logged := sum(1 for _ in lines)) < sent:
            raise RunError(f"{log} has only {logged} of {sent} requests. Was the disk full?")


def check_backends_kept_up(folder: Path) -> None:
    if (folder / "timing.json").exists():
        lateness = json.loads((folder / "timing.json").read_text())["mean_lateness"]
        if lateness > MOST_BACKEND_LATENESS:
            raise locust.fell_behind(f"The backends answered {lateness * 1000:.0f} ms late", folder)
