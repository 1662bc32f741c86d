"""A real Dask scheduler, and worker processes."""

import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from distributed import Client

import harvest
from harvest import InputError
from harvest.balancing.learn import search
from harvest.core import dask_cluster
from harvest.core.parallel import in_parallel
from harvest.lab.runtime.processes import free_port
from harvest.tables import sources

DASK = Path(sys.executable).with_name("dask")


@contextmanager
def running(*arguments):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([DASK, *arguments, "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"], **quiet)  # fmt: skip
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def cluster():
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        stack.enter_context(running("scheduler", f"--port={port}"))
        worker = "worker", address, "--nthreads=1", "--no-nanny"
        workers = [stack.enter_context(running(*worker)) for _ in range(3)]
        client = stack.enter_context(Client(address, set_as_default=False, timeout=60))
        client.wait_for_workers(3, timeout=60)
        yield address, client, workers


def tasks_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_the_command_line_gives_the_same_answer(command, cluster, examples):
    address, client, _ = cluster
    question = "nginx", "inspect", examples / "access.log.gz", "--conf", examples / "nginx.conf"
    assert command.json(*question, "--scheduler", address) == command.json(*question)
    assert tasks_done(client) > 0


def test_a_cache_learns_the_same_policy(cluster, examples, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_BYTES", 200_000)

    def learn():
        trained = harvest.redis.train(examples / "cache.csv.gz", capacity="5mb", effort=0.4)
        return trained.policy, trained.summary()

    before = tasks_done(cluster[1])
    with harvest.cluster(cluster[0]):
        found = learn()
    assert tasks_done(cluster[1]) > before + 20
    assert found == learn()


def test_a_workers_message_reaches_the_user(cluster, tmp_path, monkeypatch):
    """A table's first block is read here, so the bad row is in a later one."""
    monkeypatch.setattr(sources, "BLOCK_BYTES", 100)
    (tmp_path / "trace.csv").write_text("time,key,size\n" + "1,a,1\n" * 100 + "1,a,big\n")
    with pytest.raises(InputError, match="line 102: 'big'"), harvest.cluster(cluster[0]):
        harvest.redis.inspect(tmp_path / "trace.csv")


def test_a_balancer_learns_the_same_policy_though_a_worker_is_killed(
    cluster, examples, monkeypatch
):
    monkeypatch.setattr(sources, "BLOCK_BYTES", 200_000)
    monkeypatch.setattr(search, "REPLAYS", 300)
    address, client, workers = cluster

    def learn():
        trained = harvest.nginx.train(examples / "access.log.gz", conf=examples / "nginx.conf")
        return trained.policy, trained.summary()

    def kill_midway(before):
        deadline = time.monotonic() + 120
        while tasks_done(client) < before + 120 and time.monotonic() < deadline:
            time.sleep(0.05)
        workers[0].kill()

    expected = learn()
    threading.Thread(target=kill_midway, args=[tasks_done(client)], daemon=True).start()
    with harvest.cluster(address):
        found = learn()
    assert workers[0].poll() == -9
    assert found == expected


def test_an_address_where_nothing_answers_is_named(monkeypatch):
    monkeypatch.setattr(dask_cluster, "SECONDS_TO_CONNECT", 0.3)
    with pytest.raises(InputError, match="No Dask scheduler"), harvest.cluster(f"tcp://127.0.0.1:{free_port()}"):  # fmt: skip
        in_parallel(abs, [1])


def test_without_the_option_nothing_needs_dask(command, examples, tmp_path):
    for name in ("dask", "distributed"):
        (tmp_path / f"{name}.py").write_text("raise ModuleNotFoundError")
    question = "redis", "inspect", examples / "cache.csv.gz"
    without = {"env": {"PYTHONPATH": str(tmp_path)}}
    assert command.json(*question, **without)["reads"] > 0
    assert "[cluster]" in command.refusal(*question, "--scheduler", "tcp://127.0.0.1:1", **without)
