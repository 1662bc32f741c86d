"""Starting Redis in a folder of its own."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import redis

from harvest.deploy.templates import render
from harvest.policies.formats.eviction import EvictionPolicy
from harvest.testbed.processes import Process, free_port
from harvest.testbed.runtime import Testbed
from harvest.testbed.servers import compress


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
    config = render(
        "redis.conf.j2", port=port, settings=settings, module=module, seed=seed, log=log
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
        compress(folder / "module.log")
