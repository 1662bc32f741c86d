"""Starting Nginx and the backends, each in a folder of its own."""

import gzip
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from harvest.deploy.templates import render
from harvest.policies.formats.balancing import BalancingPolicy
from harvest.policies.specs import balancing_spec, spec_weights
from harvest.testbed.processes import Process, free_port
from harvest.testbed.runtime import Testbed
from harvest.testbed.scenario import Proxy

# Where stock Nginx has a policy, the truth about it comes from stock Nginx.
STOCK = {
    "round_robin": "",
    "random": "random",
    "only": "",
    "least_conn": "least_conn",
    "random_two": "random two",
}


@contextmanager
def backends(
    testbed: Testbed, folder: Path, servers: Sequence[Mapping[str, object]]
) -> Iterator[tuple[Process, list[int]]]:
    """Yields the process and each server's port."""
    (folder / "backends.json").write_text(json.dumps(servers))
    argv = [testbed.programs.python, testbed.programs.backends / "server.py", "backends.json"]
    with testbed.backends.running("backends", argv, folder, {}) as process:
        process.wait_ready((folder / "ports.json").exists)
        yield process, json.loads((folder / "ports.json").read_text())


@contextmanager
def gunicorn(
    testbed: Testbed, folder: Path, name: str, workers: int, work: float
) -> Iterator[tuple[Process, int]]:
    """The WSGI application. Yields the process and its port."""
    programs = testbed.programs
    argv = [programs.python, "-m", "gunicorn", "--bind=127.0.0.1:0", f"--workers={workers}", "shop"]
    env = {"PYTHONPATH": str(programs.backends), "WORK": str(work), "HOME": str(folder)}
    with testbed.backends.running(name, argv, folder, env) as process:
        process.wait_ready(lambda: process.output.read_text().count("Booting worker") >= workers)
        yield process, int(re.findall(r"127\.0\.0\.1:(\d+)", process.output.read_text())[0])


def nginx(
    testbed: Testbed, folder: Path, template: str, **values: object
) -> AbstractContextManager[Process]:
    programs = testbed.programs
    config = render(
        template, as_root=os.getuid() == 0, modules=str(programs.nginx_modules), **values
    )
    (folder / "nginx.conf").write_text(config, encoding="utf-8")
    argv = [programs.nginx, "-p", ".", "-c", "nginx.conf", "-e", "stderr"]
    return testbed.nginx.running("nginx", argv, folder, programs.env)


@contextmanager
def proxy(
    testbed: Testbed,
    folder: Path,
    groups: Sequence[Sequence[int]],
    policy: str | BalancingPolicy,
    seed: int = 0,
    options: Proxy | None = None,
) -> Iterator[tuple[Process, int]]:
    """Nginx, sending /groupN/ to the Nth group of ports. Yields the process and its port."""
    folder.mkdir()
    port, equal = free_port(), {str(position + 1): 1 for position in range(len(groups[0]))}
    upstreams = {
        f"group{number}": [(name, "127.0.0.1", at) for name, at in zip(equal, ports, strict=True)]
        for number, ports in enumerate(groups)
    }
    values = {"upstreams": upstreams, "port": port, "options": options or Proxy()}
    if isinstance(policy, str) and policy.partition(":")[0] in STOCK:
        weights = spec_weights(policy, equal)
        scale = 1 if all(weight == int(weight) for weight in weights.values()) else 1000
        weights = {name: weight * scale for name, weight in weights.items()}
        values |= {"lua": False, "directive": STOCK[policy.partition(":")[0]], "weights": weights}
    else:
        file = balancing_spec(policy, equal)[0] if isinstance(policy, str) else policy
        file.save(folder / "policy.json")
        values |= {"lua": True, "policy_file": "policy.json", "seed": seed}
    with nginx(testbed, folder, "proxy.conf.j2", **values) as process:
        # Nginx writes this once its port is bound, so a stranger on the port cannot pass for it.
        process.wait_ready((folder / "nginx.pid").exists)
        yield process, port
    shutil.rmtree(folder / "temp")
    compress(folder / "access.log")


def compress(log: Path) -> None:
    with log.open("rb") as plain, gzip.open(f"{log}.gz", "wb", compresslevel=1) as packed:
        shutil.copyfileobj(plain, packed, 1 << 20)
    log.unlink()
