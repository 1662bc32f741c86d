"""A capture on a real Redis harms no server, and keeps what it has."""

import fcntl
import gzip
import json
import os
import resource
import signal
import socket
import subprocess
import termios
import threading
from contextlib import ExitStack, contextmanager, suppress

import polars as pl
import psutil
import pytest
import redis

import harvest
from harvest import InputError
from harvest.lab.eviction import redis_server
from harvest.lab.runtime.processes import wait_until

PASSWORD = "pa/ss#w@rd?1"
CACHE = {"maxmemory": "40mb", "maxmemory-policy": "allkeys-lru"}


@pytest.fixture
def server(testbed, tmp_path, request):
    settings = CACHE | {"unixsocket": "redis.sock"} | getattr(request, "param", {})
    with (
        redis_server.cache(testbed, tmp_path / "redis", settings) as (_, port),
        redis.Redis("127.0.0.1", port, protocol=2) as client,
    ):
        client.port = port
        client.address = f"127.0.0.1:{port}"
        yield client


def is_watched(server):
    return any("O" in client["flags"] for client in server.client_list())


@pytest.fixture
def start_capture(server, command):
    """Starts the command in a session of its own, and waits until it has seen a read."""
    with ExitStack() as stack:

        def start(out, **options):
            argv = [command.path, "redis", "capture", server.address, "--out", out, "--json"]
            options = {"stdout": subprocess.PIPE} | options
            process = stack.enter_context(subprocess.Popen(argv, start_new_session=True, **options))
            stack.callback(process.kill)
            wait_until(lambda: is_watched(server), "The capture did not start")
            server.get("first")
            wait_until(lambda: "cmdstat_strlen" in server.info("commandstats"), "Nothing was seen")
            return process

        yield start


def write_megabytes(server, count):
    for _ in range(10 * count):
        server.set("busy", b"x" * 100_000)


def test_a_paused_capture_evicts_nothing_and_keeps_what_it_had(server, start_capture, tmp_path):
    server.mset({f"kept:{key}": bytes(1000) for key in range(1000)})
    process = start_capture(tmp_path / "trace.csv")
    os.killpg(process.pid, signal.SIGSTOP)
    write_megabytes(server, 120)
    assert server.info("stats")["evicted_keys"] == 0
    assert not is_watched(server)

    os.killpg(process.pid, signal.SIGCONT)
    found = json.loads(process.communicate(timeout=60)[0])
    assert found["ended"] == "behind"
    assert len(harvest.redis.read_trace(tmp_path / "trace.csv")) > 1


def test_a_killed_capture_leaves_no_monitor_and_no_process(server, start_capture, tmp_path):
    process = start_capture(tmp_path / "trace.csv")
    (relay,) = psutil.Process(process.pid).children()
    process.kill()

    def has_ended():
        with suppress(psutil.NoSuchProcess):
            return relay.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: has_ended() and not is_watched(server), "The relay went on")


def test_a_capture_keeps_its_trace_when_its_terminal_closes(start_capture, tmp_path):
    window, terminal = os.openpty()
    process = start_capture(
        tmp_path / "trace.csv",
        stdout=terminal,
        stderr=terminal,
        preexec_fn=lambda: fcntl.ioctl(terminal, termios.TIOCSCTTY, 0),
    )
    os.close(terminal)
    os.close(window)
    process.wait(60)
    assert len(harvest.redis.read_trace(tmp_path / "trace.csv").reads) == 1


@pytest.mark.parametrize("name", ["trace.csv", "trace.csv.gz"])
def test_a_capture_keeps_what_fits_on_a_full_disk(server, start_capture, tmp_path, name):
    process = start_capture(tmp_path / name)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    server.mget([f"key:{key}" for key in range(5000)])
    found = json.loads(process.communicate(timeout=60)[0])
    assert found["ended"] == "disk"
    assert len(harvest.redis.read_trace(tmp_path / name)) == found["events"] > 300


@contextmanager
def tunnel(port):
    """Forwards a loopback port to another, as `ssh -L` does. Yields its address."""

    def pump(source, sink):
        with suppress(OSError):
            while chunk := source.recv(65536):
                sink.sendall(chunk)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                near = stack.enter_context(listener.accept()[0])
                far = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    with ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


STARTED = "ran no command"


@pytest.mark.parametrize(
    ("settings", "options", "outcome"),
    [
        ({}, {}, "no limit on that buffer"),
        ({"client-output-buffer-limit": "replica 1mb 0 0"}, {}, "no limit on that buffer"),
        ({"client-output-buffer-limit": "normal 0 1mb 60"}, {}, "no limit on that buffer"),
        ({"client-output-buffer-limit": "normal 32mb 0 0"}, {}, "more than it can spare"),
        ({"client-output-buffer-limit": "normal 2mb 0 0"}, {}, STARTED),
        ({"maxmemory-clients": "5%"}, {}, STARTED),
        ({}, {"accept_buffer_risk": True}, STARTED),
    ],
)
def test_through_a_tunnel_the_server_must_bound_the_buffer(
    server, tmp_path, settings, options, outcome
):
    for name, value in settings.items():
        server.config_set(name, value)
    with tunnel(server.port) as address, pytest.raises(InputError, match=outcome):
        harvest.redis.capture(address, tmp_path / "trace.csv", seconds=0.01, **options)


@pytest.mark.parametrize(
    "setting", [("client-output-buffer-limit", "normal 2mb 0 0"), ("maxmemory-clients", "5%")]
)
def test_the_limits_that_are_accepted_do_bound_a_stalled_monitor(server, setting):
    server.config_set(*setting)
    with socket.create_connection(("127.0.0.1", server.port)) as stalled:
        stalled.sendall(b"MONITOR\r\n")
        wait_until(lambda: is_watched(server), "MONITOR did not start")
        write_megabytes(server, 50)
        assert not is_watched(server)
    assert server.info("stats")["evicted_keys"] == 0


def test_the_least_permissions_do_only_on_the_servers_own_machine(server, tmp_path, monkeypatch):
    commands = ["+monitor", "+select", "+strlen", "+memory|usage"]
    server.acl_setuser("watcher", True, passwords="+secret", commands=commands, keys="*")
    monkeypatch.chdir(tmp_path / "redis")
    with tunnel(server.port) as far:
        for place, outcome in [
            (f"redis://watcher:secret@{server.address}", STARTED),
            ("unix://watcher:secret@/proc/self/cwd/redis.sock", STARTED),
            (f"redis://watcher:secret@{far}", "does not say whether it limits"),
        ]:
            with pytest.raises(InputError, match=outcome):
                harvest.redis.capture(place, tmp_path / "trace.csv", seconds=0.01)


@contextmanager
def once_watched(server, work):
    """Does the work as soon as a client runs MONITOR."""
    done = threading.Event()

    def wait_and_work():
        while not done.wait(0.01):
            if is_watched(server):
                return work()
        return None

    thread = threading.Thread(target=wait_and_work)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_capture_keeps_hashes_and_sizes_and_nothing_private(server, command, tmp_path):
    other_database = redis.Redis("127.0.0.1", server.port, db=2, protocol=2)
    server.set(b'private \xff"\n', b"private" * 100)
    other_database.hset("private-hash", "private-field", bytes(5000))
    server.acl_setuser("watcher", True, passwords=f"+{PASSWORD}", commands=["+@all"], keys="*")

    def work():
        server.get(b'private \xff"\n')
        other_database.hgetall("private-hash")
        server.get("private-hash")
        server.set("private-hash", "private", ex=60)
        server.get("private-absent")
        server.delete("private-hash")

    out = tmp_path / "trace.csv.gz"
    url = f"redis://watcher:{PASSWORD}@{server.address}"
    with once_watched(server, work):
        done = command("redis", "capture", url, "--seconds", 0.6, "--out", out, "--json")
    assert (
        json.loads(done.stdout).items() >= {"reads": 4, "keys": 4, "keys_without_size": 1}.items()
    )
    written = gzip.decompress(out.read_bytes()).decode()
    assert "private" not in written
    assert PASSWORD not in written + done.stdout + done.stderr
    trace = pl.read_csv(out, skip_lines=1, schema_overrides={"key": pl.UInt64})
    assert trace["event"].to_list() == ["read", "read", "read", "write", "read", "remove"]
    assert trace["size"].gather([0, 2, 3, 4]).to_list() == [700, 7, 7, None]
    assert 5000 < trace["size"][1] < 7000
    assert trace["ttl_ms"][3] == 60_000


def test_capture_ends_at_its_limit_and_draws_a_new_secret_each_time(server, tmp_path):
    hashes = set()
    for out in (tmp_path / "first.csv", tmp_path / "second.csv"):
        with once_watched(server, lambda: server.mget(["same"] * 20)):
            found = harvest.redis.capture(server.address, out, seconds=30, max_events=5)
        assert (found["ended"], found["events"]) == ("events", 5)
        hashes.add(out.read_text().splitlines()[-1].split(",")[2])
    assert len(hashes) == 2
    with pytest.raises(InputError, match="exists"):
        harvest.redis.capture(server.address, out)


@pytest.mark.parametrize(
    ("server", "password", "cause"),
    [
        ({}, "", "ran no command"),
        ({"rename-command": 'MONITOR ""'}, "", "does not allow MONITOR"),
        ({"requirepass": "another"}, PASSWORD, "did not accept"),
        ({"requirepass": "another"}, "", "did not accept"),
        ({"rename-command": 'AUTH ""'}, PASSWORD, "unknown command"),
    ],
    indirect=["server"],
)
def test_a_failed_capture_says_why_and_leaves_nothing(server, tmp_path, password, cause):
    with pytest.raises(Exception, match=cause) as failure:
        harvest.redis.capture(
            f"redis://:{password}@{server.address}", tmp_path / "trace.csv", seconds=0.1
        )
    assert PASSWORD not in str(failure.value)
    assert list(tmp_path.iterdir()) == [tmp_path / "redis"]
