"""Measures balancing policies side by side, each with its own Nginx and its own backends."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from harvest.errors import RunError
from harvest.policies.file import BalancingPolicy
from harvest.testbed import locust, servers
from harvest.testbed.runtime import Testbed

MOST_GENERATOR_LAG = 0.1
MOST_BACKEND_LATENESS = 0.005
# Deployments that share arrivals would otherwise send their requests at the same instants.
STAGGER = 0.137


class LinearServer(BaseModel):
    base: float
    slope: float


class Scenario(BaseModel):
    """Independent replicas of one group of servers, each with Poisson arrivals at `rate`."""

    servers: tuple[LinearServer, ...]
    rate: float
    replicas: int
    warmup: float
    seconds: float

    def arrivals(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Each request's time and replica."""
        random, duration = np.random.default_rng(seed), self.warmup + self.seconds
        count = random.poisson(self.rate * self.replicas * duration)
        return np.sort(random.uniform(0, duration, count)), random.integers(0, self.replicas, count)


@dataclass(frozen=True)
class Deployment:
    policy: servers.Stock | BalancingPolicy
    seed: int


def measure(
    testbed: Testbed,
    folder: Path,
    scenario: Scenario,
    deployments: Mapping[str, Deployment],
    label: str,
) -> None:
    """Leaves nginx.conf and access.log.gz in `folder`/NAME for each deployment."""
    folder.mkdir()
    specs = [server.model_dump() for server in scenario.servers]
    with ExitStack() as stack:
        backends, ports = stack.enter_context(
            servers.backends(testbed, folder, specs * scenario.replicas * len(deployments))
        )
        groups = np.reshape(ports, (len(deployments), scenario.replicas, len(specs))).tolist()
        running, urls, times, targets = [backends], list[str](), [], []
        for index, (name, deployment) in enumerate(deployments.items()):
            nginx, port = stack.enter_context(
                servers.proxy(
                    testbed, folder / name, groups[index], deployment.policy, deployment.seed
                )
            )
            running.append(nginx)
            arrivals, replicas = scenario.arrivals(deployment.seed)
            times.append(arrivals + index * STAGGER)
            targets.append(replicas + len(urls))
            urls += [f"http://127.0.0.1:{port}/group{n}/" for n in range(scenario.replicas)]

        order = np.concatenate(times).argsort()
        when, where = np.concatenate(times)[order], np.concatenate(targets)[order]
        np.savez(folder / "plan.npz", urls=urls, times=when, targets=where)
        with locust.workload(testbed, "http_requests", folder) as load:
            locust.finish(label, [load], running)
    _check_trustworthy(folder)


def _check_trustworthy(folder: Path) -> None:
    locust.check_kept_up(folder, MOST_GENERATOR_LAG)
    lateness = json.loads((folder / "lateness.json").read_text())["mean"]
    if lateness > MOST_BACKEND_LATENESS:
        raise locust.fell_behind(f"The backends answered {lateness * 1000:.0f} ms late", folder)
    if failed := json.loads((folder / "load.json").read_text())["failed"]:
        raise RunError(f"{failed} requests failed. See {folder / 'locust.out'}.")
