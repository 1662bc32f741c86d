"""Measures balancing policies side by side, each with its own Nginx and its own backends."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harvest.errors import RunError
from harvest.policies.formats.balancing import BalancingPolicy
from harvest.testbed import locust, servers
from harvest.testbed.processes import Process
from harvest.testbed.runtime import Testbed
from harvest.testbed.scenario import Scenario

MOST_GENERATOR_LAG = 0.1
MOST_BACKEND_LATENESS = 0.005
# Deployments that share arrivals would otherwise send their requests at the same instants.
STAGGER = 0.0137


@dataclass(frozen=True)
class Deployment:
    """`policy` is a SPEC or a policy file. `seed` fixes the requests and the faults."""

    scenario: Scenario
    policy: str | BalancingPolicy
    seed: int


def measure(
    testbed: Testbed, folder: Path, deployments: Mapping[str, Deployment], label: str
) -> None:
    """Leaves nginx.conf, access.log.gz and any faults.csv in `folder`/NAME for each deployment."""
    folder.mkdir()
    with ExitStack() as stack:
        running, groups = _start_backends(testbed, folder, deployments, stack)
        plans = []
        for index, (name, deployment) in enumerate(deployments.items()):
            scenario, seed = deployment.scenario, deployment.seed
            nginx, port = stack.enter_context(
                servers.proxy(
                    testbed, folder / name, groups[name], deployment.policy, seed, scenario.nginx
                )
            )
            running.append(nginx)
            plans.append(_plan(deployment, port, delay=index * STAGGER))
        plan = pd.concat(plans).sort_values("times")
        np.savez(
            folder / "plan.npz",
            times=plan["times"].to_numpy(),
            methods=plan["methods"].to_numpy("S"),
            urls=plan["urls"].to_numpy("S"),
        )
        with locust.workload(testbed, "http_requests", folder) as load:
            locust.finish(label, [load], running)

    _check_trustworthy(folder)
    for name, deployment in deployments.items():
        if schedule := deployment.scenario.fault_schedule(deployment.seed):
            faults = pd.DataFrame(schedule)
            faults[["start", "end"]] += json.loads((folder / "timing.json").read_text())["origin"]
            faults.to_csv(folder / name / "faults.csv", index=False, float_format="%.3f")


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


def _check_trustworthy(folder: Path) -> None:
    locust.check_kept_up(folder, MOST_GENERATOR_LAG)
    if (folder / "timing.json").exists():
        lateness = json.loads((folder / "timing.json").read_text())["mean_lateness"]
        if lateness > MOST_BACKEND_LATENESS:
            raise locust.fell_behind(f"The backends answered {lateness * 1000:.0f} ms late", folder)
    if lost := json.loads((folder / "load.json").read_text())["unanswered"]:
        raise RunError(f"Nginx left {lost} requests unanswered. See {folder / 'locust.out'}.")
