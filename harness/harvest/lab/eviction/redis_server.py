"""Starting Redis in a folder of its own."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import redis

from harvest.core.services import render
from harvest.eviction.policy.format import EvictionPolicy
from harvest.lab.balancing.servers import compress
from harvest.lab.runtime.processes import Process, free_port
from harvest.lab.runtime.testbed import Testbed


@contextmanager
def cache(
    testbed: Testbed,
    folder: Path,
    settings: Mapping[str, object],
    policy: EvictionPolicy | None = None,
    seed: int = 0,
    log: bool = False,
    options: Mapping[str, object] | None = None,
) -> Iterator[tuple[Process, int]]:
    """Redis, with the module if there is a policy to run or a log to write.

    `options` are further arguments of the module. Yields the process and its port.
    """
    folder.mkdir(parents=True, exist_ok=True)
    programs, port = testbed.programs, free_port()
    work: dict[str, object] = {"log": "module.log"} if log else {}
    if policy:
        policy.save(folder / "policy.json")
        work |= {"policy": "policy.json", "seed": seed}
    config = render(
        "redis.conf.j2",
        port=port,
        settings=settings,
        module=programs.redis_module / "harvest.so",
        options=work and work | dict(options or {}),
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
