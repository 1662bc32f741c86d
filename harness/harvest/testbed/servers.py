"""Starting Nginx, Redis and the backends, each in a folder of its own."""

import gzip
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import redis

from harvest.policies.file import BalancingPolicy, EvictionPolicy
from harvest.testbed.processes import Process, free_port
from harvest.testbed.runtime import Testbed, templates


@dataclass(frozen=True)
class Stock:
    """A policy in Nginx's own words. `down` lists servers by position, from 1."""

    directive: str = ""
    down: tuple[int, ...] = ()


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


def nginx(
    testbed: Testbed, folder: Path, template: str, **values: object
) -> AbstractContextManager[Process]:
    programs = testbed.programs
    config = templates.get_template(template).render(
        as_root=os.getuid() == 0, modules=str(programs.nginx_modules), **values
    )
    (folder / "nginx.conf").write_text(config, encoding="utf-8")
    argv = [programs.nginx, "-p", ".", "-c", "nginx.conf", "-e", "stderr"]
    return testbed.nginx.running("nginx", argv, folder, programs.env)


@contextmanager
def proxy(
    testbed: Testbed,
    folder: Path,
    groups: Sequence[Sequence[int]],
    policy: Stock | BalancingPolicy,
    seed: int,
) -> Iterator[tuple[Process, int]]:
    """Nginx, sending /groupN/ to the Nth group of ports. Yields the process and its port."""
    folder.mkdir()
    if lua := isinstance(policy, BalancingPolicy):
        policy.save(folder / "policy.json")
    port = free_port()
    values = {"lua": lua, "stock": policy, "groups": groups, "port": port, "seed": seed}
    with nginx(testbed, folder, "proxy.conf.j2", **values) as process:
        # Nginx writes this once its port is bound, so a stranger on the port cannot pass for it.
        process.wait_ready((folder / "nginx.pid").exists)
        yield process, port
    shutil.rmtree(folder / "temp")
    _compress(folder / "access.log")


@contextmanager
def cache(
    testbed: Testbed,
    folder: Path,
    settings: Mapping[str, object],
    policy: EvictionPolicy | None = None,
    seed: int = 0,
    log: bool = False,
) -> Iterator[tuple[Process, int]]:
    """Redis, with the module if there is a policy file to run. Yields the process and its port."""
    folder.mkdir()
    programs, port = testbed.programs, free_port()
    if policy:
        policy.save(folder / "policy.json")
    module = policy and programs.redis_module / "harvest.so"
    config = templates.get_template("redis.conf.j2").render(
        port=port, settings=settings, module=module, seed=seed, log=log
    )
    (folder / "redis.conf").write_text(config, encoding="utf-8")
    argv = [programs.redis, "redis.conf"]
    with testbed.redis.running("redis", argv, folder, programs.env) as process:
        process.wait_ready(lambda: b"Ready to accept" in process.output.read_bytes())
        try:
            yield process, port
        except redis.ConnectionError:
            process.check_alive()
            raise
    if log:
        _compress(folder / "module.log")


def _compress(log: Path) -> None:
    with log.open("rb") as plain, gzip.open(f"{log}.gz", "wb", compresslevel=1) as packed:
        shutil.copyfileobj(plain, packed, 1 << 20)
    log.unlink()
