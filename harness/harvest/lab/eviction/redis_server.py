"""Starts Redis in a folder of its own."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import redis

from harvest.core.services import render
from harvest.eviction.policy.format import EvictionPolicy
from harvest.lab.runtime.logs import compress
from harvest.lab.runtime.processes import Process, free_port
from harvest.lab.runtime.testbed import Testbed

POLICY_FILE = "policy.json"
# The module writes this, and it is compressed once Redis has stopped.
LIVE_LOG = "module.log"
LOG_FILE = f"{LIVE_LOG}.gz"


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
    """Run Redis, and yield its process and its port.

    The module is loaded if there is a policy to run or a log to write. `options` are further
    arguments for it.
    """
    folder.mkdir(parents=True, exist_ok=True)
    module_arguments: dict[str, object] = {}
    if log:
        module_arguments["log"] = LIVE_LOG
    if policy:
        policy.save(folder / POLICY_FILE)
        module_arguments.update(policy=POLICY_FILE, seed=seed)
    if module_arguments:
        module_arguments.update(options or {})

    programs = testbed.programs
    port = free_port()
    config = render(
        "redis.conf.j2",
        port=port,
        settings=settings,
        module=programs.redis_module / "harvest.so",
        options=module_arguments,
    )
    (folder / "redis.conf").write_text(config, encoding="utf-8")
    argv = [programs.redis, "redis.conf"]
    with testbed.redis.running("redis", argv, folder, programs.env) as process:
        process.wait_ready(lambda: b"Ready to accept" in process.output.read_bytes())
        try:
            yield process, port
        except redis.ConnectionError:
            # A server that has died explains the error better than its client can.
            process.check_alive()
            raise
    if log:
        compress(folder / LIVE_LOG)
