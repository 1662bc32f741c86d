"""Starting Nginx and the backends, each in a folder of its own."""

import gzip
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harvest.balancing.deploy.blocks import Block
from harvest.balancing.deploy.export import policy_for
from harvest.balancing.deploy.include import LuaFolder, upstreams_text
from harvest.balancing.log.nginx_config import read_server
from harvest.balancing.policy.format import BalancingPolicy
from harvest.balancing.policy.specs import spec_weights
from harvest.core.services import render
from harvest.lab.balancing.scenario import Proxy
from harvest.lab.runtime.processes import Process, free_port
from harvest.lab.runtime.testbed import Testbed

# Debian's Nginx is older than least_time.
STOCK: tuple[str, ...] = ("round_robin", "random", "only", "least_conn", "random_two")
KEEPALIVE = ("keepalive 32", "keepalive_timeout 1h")


@dataclass(frozen=True)
class Tuning:
    """Parameters for each `server` line in place of `max_fails`, and text for each location."""

    parameters: tuple[str, ...] = ()
    location: str = ""


UNTUNED = Tuning()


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
    stock: Sequence[str] = STOCK,
    tuning: Tuning = UNTUNED,
) -> Iterator[tuple[Process, int]]:
    """Nginx, sending /groupN/ to the Nth group of ports. Yields the process and its port.

    The truth about the `stock` policies comes from Nginx's own implementations.
    """
    folder.mkdir()
    port, options = free_port(), options or Proxy()
    name = policy.partition(":")[0] if isinstance(policy, str) else ""
    method = "lua" if name not in stock else "round_robin" if name == "only" else name
    parameters = tuning.parameters or (f"max_fails={options.max_fails}",)
    blocks = [_block(f"group{n}", method, ports, parameters) for n, ports in enumerate(groups)]
    weights, lua = blocks[0].weights, LuaFolder(Path())
    socket = lua.socket if options.swaps else None
    if method == "lua":
        file = policy_for(policy, weights)
        file.save(folder / lua.policy("group0"))
        files = {block.name: lua.policy("group0") for block in blocks}
        start = render("start.lua.j2", blocks=blocks, policy_files=files, folder=".", socket=socket)
        (folder / "start.lua").write_text(start)
    else:
        blocks = [block.weighted(spec_weights(str(policy), weights)) for block in blocks]
    values = {
        "upstreams": upstreams_text(blocks, lua.hooks(seed), socket),
        "groups": [block.name for block in blocks],
        "lua": method == "lua",
        "location": tuning.location,
    }
    with nginx(testbed, folder, "proxy.conf.j2", port=port, options=options, **values) as process:
        # Nginx writes this once its port is bound, so a stranger on the port cannot pass for it.
        process.wait_ready((folder / "nginx.pid").exists)
        yield process, port
    shutil.rmtree(folder / "temp")
    compress(folder / "access.log")


def _block(name: str, method: str, ports: Sequence[int], parameters: tuple[str, ...]) -> Block:
    peers = tuple(read_server(f"127.0.0.1:{port}", *parameters) for port in ports)
    return Block(name, method, peers, (parameters,) * len(ports), KEEPALIVE, by_position=True)


def compress(log: Path) -> None:
    with log.open("rb") as plain, gzip.open(f"{log}.gz", "wb", compresslevel=1) as packed:
        shutil.copyfileobj(plain, packed, 1 << 20)
    log.unlink()
