"""These tests run on the testbed's Redis, and on each server listed in HARVEST_TEST_SERVERS."""

import itertools
import os
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import redis

from harvest.eviction.policy import catalogue as evictors
from harvest.lab.eviction import redis_server
from harvest.lab.runtime.processes import wait_until

OTHERS = [Path(path) for path in os.environ.get("HARVEST_TEST_SERVERS", "").split(":") if path]


@pytest.fixture(params=[None, *OTHERS], ids=lambda path: path.name if path else "testbed")
def each_testbed(request, testbed):
    if not request.param:
        return testbed
    return replace(testbed, programs=replace(testbed.programs, redis=request.param, env={}))


class Server(redis.Redis):
    def __init__(self, folder, port):
        super().__init__("127.0.0.1", port, protocol=2)
        self.folder = folder
        self.port = port
        self.address = f"127.0.0.1:{port}"

    def on(self, database):
        return redis.Redis("127.0.0.1", self.port, database, protocol=2)

    def facts(self):
        """INFO, once the module has caught up, and with the `keys` of all databases."""
        wait_until(lambda: not self.info("harvest").get("harvest_scanning"), "The scan did not end")
        info = self.info("everything")
        return info | {"keys": sum(db["keys"] for db in self.info("keyspace").values())}

    def policy(self):
        return self.execute_command("HARVEST.POLICY", "GET").decode()

    def wait_for_output(self, text):
        output = self.folder / "redis.out"
        wait_until(lambda: text in output.read_text(), f"Redis did not say: {text}")

    def leave_room(self, size):
        self.config_set("maxmemory", self.info()["used_memory"] + size)

    def cache_aside(self, requests, keys=1000):
        hits = 0
        for key in np.random.default_rng(0).integers(keys, size=requests):
            if self.get(f"private-key-{key}") is None:
                self.set(f"private-key-{key}", b"private-value" * (200 + 600 * (key % 2)))
            else:
                hits += 1
        return hits

    def flood(self, count, size=1000, prefix="flood"):
        pipeline = self.pipeline(transaction=False)
        for key in range(count):
            pipeline.set(f"{prefix}:{key}", bytes(size))
        pipeline.execute()


@pytest.fixture
def start(each_testbed, tmp_path):
    """Starts servers, which `start.stop()` or the test's end stops."""
    numbers = itertools.count()
    with ExitStack() as stack:

        def start(policy=evictors.FREQ_SIZE, settings=(), folder=None, **module):
            folder = folder or tmp_path / f"redis-{next(numbers)}"
            settings = {"maxmemory-policy": "allkeys-random"} | dict(settings)
            running = redis_server.cache(each_testbed, folder, settings, policy, **module)
            return stack.enter_context(Server(folder, stack.enter_context(running)[1]))

        def again(server, *arguments, **options):
            """Stops every server, and starts this one again in its folder."""
            stack.close()
            (server.folder / "redis.out").unlink()
            return start(*arguments, folder=server.folder, **options)

        start.stop = stack.close
        start.again = again
        yield start


@pytest.fixture
def compile_module(tmp_path):
    """Builds another module from C, and returns the setting that loads it."""

    def compile_module(source):
        (tmp_path / "other.c").write_text(source)
        command = ["cc", "-shared", "-fPIC", "-o", "other.so", "other.c"]
        subprocess.run(command, cwd=tmp_path, check=True)
        return {"loadmodule": f'"{tmp_path}/other.so"'}

    return compile_module
