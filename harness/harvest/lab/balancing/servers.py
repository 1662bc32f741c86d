"""Starts Nginx and the backends, each in a folder of its own."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harvest.balancing.deploy.blocks import LUA, Block, ServerLine
from harvest.balancing.deploy.folder import LuaFolder, worker_hooks
from harvest.balancing.deploy.include import LuaSetup, random_shares, upstreams_text
from harvest.balancing.policy.format import BalancingPolicy
from harvest.balancing.policy.programs import known_servers
from harvest.balancing.policy.specs import ONLY, balancing_spec, spec_name, spec_weights
from harvest.core.services import render
from harvest.lab.balancing.scenario import Proxy
from harvest.lab.runtime.logs import compress
from harvest.lab.runtime.processes import Process, free_port
from harvest.lab.runtime.testbed import Testbed

# Debian's Nginx is older than least_time.
STOCK: tuple[str, ...] = ("round_robin", "random", "only", "least_conn", "random_two")
KEEPALIVE = ("keepalive 32;", "keepalive_timeout 1h;")
# All groups run this group's policy file, which knows their servers as 1, 2 and so on.
FIRST_GROUP = "group0"
START_BALANCER = (
    'require("harvest.start")({ include = "nginx.conf", folder = ".", '
    f'one_policy = "{FIRST_GROUP}", by_position = true }})'
)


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
    """Run the timer-driven backends. Yields the process and each server's port."""
    (folder / "backends.json").write_text(json.dumps(servers))
    argv = [testbed.programs.python, testbed.programs.backends / "server.py", "backends.json"]
    with testbed.backends.running("backends", argv, folder, {}) as process:
        process.wait_ready((folder / "ports.json").exists)
        yield process, json.loads((folder / "ports.json").read_text())


@contextmanager
def gunicorn(
    testbed: Testbed, folder: Path, name: str, workers: int, work: float
) -> Iterator[tuple[Process, int]]:
    """Run the WSGI application. Yields the process and its port."""
    programs = testbed.programs
    argv = [programs.python, "-m", "gunicorn", "--bind=127.0.0.1:0", f"--workers={workers}", "shop"]
    env = {"PYTHONPATH": str(programs.backends), "WORK": str(work), "HOME": str(folder)}
    with testbed.backends.running(name, argv, folder, env) as process:
        process.wait_ready(lambda: process.output.read_text().count("Booting worker") >= workers)
        yield process, int(re.findall(r"127\.0\.0\.1:(\d+)", process.output.read_text())[0])


def nginx(
    testbed: Testbed, folder: Path, template: str, **values: object
) -> AbstractContextManager[Process]:
    """Run Nginx in a folder, with the config that a template gives."""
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
    """Run Nginx, sending /groupN/ to the Nth group of ports. Yields the process and its port.

    The truth about the `stock` policies comes from Nginx's own implementations.
    """
    folder.mkdir()
    port = free_port()
    options = options or Proxy()
    parameters = tuning.parameters or (f"max_fails={options.max_fails}",)
    blocks = [_block(f"group{n}", ports, parameters) for n, ports in enumerate(groups)]
    if isinstance(policy, str) and spec_name(policy) in stock:
        lua = None
        blocks = [_under_stock_policy(block, policy) for block in blocks]
    else:
        lua = _set_up_lua(folder, policy, len(groups[0]), seed, options.swaps)
        blocks = [block.with_method(LUA) for block in blocks]
    values = {
        "upstreams": upstreams_text(blocks, random_shares(blocks), lua),
        "groups": [block.name for block in blocks],
        "lua": lua is not None,
        "location": tuning.location,
    }
    with nginx(testbed, folder, "proxy.conf.j2", port=port, options=options, **values) as process:
        # Nginx writes this once its port is bound, so a stranger on the port cannot pass for it.
        process.wait_ready((folder / "nginx.pid").exists)
        yield process, port
    shutil.rmtree(folder / "temp")
    compress(folder / "access.log")


def _block(name: str, ports: Sequence[int], parameters: tuple[str, ...]) -> Block:
    servers = tuple(ServerLine((f"127.0.0.1:{port}", *parameters)) for port in ports)
    return Block(name, servers, other_lines=KEEPALIVE)


def _weights_by_position(servers: int) -> dict[str, float]:
    return {str(position): 1 for position in range(1, servers + 1)}


def _under_stock_policy(block: Block, spec: str) -> Block:
    name = spec.partition(":")[0]
    weights = spec_weights(spec, _weights_by_position(len(block.servers)))
    block = block.with_method("round_robin" if name == ONLY else name)
    return block.with_weights(dict(zip(block.addresses, weights.values(), strict=True)))


def _set_up_lua(
    folder: Path, policy: str | BalancingPolicy, servers: int, seed: int, swaps: bool
) -> LuaSetup:
    """Write the policy's file. Nginx runs in the folder, so the config's paths are relative."""
    weights = _weights_by_position(servers)
    if isinstance(policy, str):
        policy = balancing_spec(policy, weights).policy
    known_servers(policy, list(weights))
    policy.save(LuaFolder(folder).policy(FIRST_GROUP))
    socket = None
    if swaps:
        LuaFolder(folder).socket.parent.mkdir(mode=0o700)
        socket = LuaFolder(Path()).socket
    return LuaSetup(None, {"init_by_lua": START_BALANCER} | worker_hooks(seed), socket)
