"""harvest redis capture."""

import gzip
import json
import threading
from contextlib import contextmanager

import polars as pl
import pytest

from harvest import InputError
from harvest.eviction.deploy.address import parse_address
from harvest.eviction.deploy.capture import capture

PASSWORD = "pa/ss#w@rd?1"


@contextmanager
def once_watched(server, work):
    """Does the work as soon as a client runs MONITOR."""
    done = threading.Event()

    def wait_and_work():
        while not done.wait(0.01):
            if any("O" in client["flags"] for client in server.client_list()):
                return work()
        return None

    thread = threading.Thread(target=wait_and_work)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_capture_keeps_hashes_and_sizes_and_nothing_private(start, command, tmp_path):
    server = start(None)
    server.set(b'private \xff"\n', b"private" * 100)
    server.on(2).hset("private-hash", "private-field", bytes(5000))
    server.acl_setuser("watcher", True, passwords=f"+{PASSWORD}", commands=["+@all"], keys="*")

    def work():
        server.get(b'private \xff"\n')
        server.on(2).hgetall("private-hash")
        server.get("private-hash")
        server.set("private-hash", "private", ex=60)
        server.get("private-absent")
        server.delete("private-hash")

    out, url = tmp_path / "trace.csv.gz", f"redis://watcher:{PASSWORD}@{server.address}"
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


def test_capture_ends_at_its_limit_and_draws_a_new_secret_each_time(start, tmp_path):
    server, hashes = start(None), set()
    for out in (tmp_path / "first.csv", tmp_path / "second.csv"):
        with once_watched(server, lambda: server.mget(["same"] * 20)):
            found = capture(server.address, out, seconds=30, max_events=5)
        assert (found["ended"], found["events"]) == ("events", 5)
        hashes.add(out.read_text().splitlines()[-1].split(",")[2])
    assert len(hashes) == 2
    with pytest.raises(InputError, match="exists"):
        capture(server.address, out)


@pytest.mark.parametrize(
    ("settings", "password", "cause"),
    [
        ({}, "", "ran no command"),
        ({"rename-command": 'MONITOR ""'}, "", "does not allow MONITOR"),
        ({"requirepass": "another"}, PASSWORD, "did not accept"),
        ({"requirepass": "another"}, "", "did not accept"),
        ({"rename-command": 'AUTH ""'}, PASSWORD, "unknown command"),
    ],
)
def test_a_failed_capture_says_why_and_leaves_nothing(start, tmp_path, settings, password, cause):
    server = start(None, settings)
    with pytest.raises(Exception, match=cause) as failure:
        capture(f"redis://:{password}@{server.address}", tmp_path / "trace.csv", seconds=0.1)
    assert PASSWORD not in str(failure.value)
    assert list(tmp_path.iterdir()) == [server.folder]


@pytest.mark.parametrize(
    "text",
    ["", "hunter2", "redis://", "redis://:hunter2", "redis://me:hunter2", "redis://:hunter2@",
     "http://:hunter2@host", "redis://host?password=a@hunter2", "redis://host?hunter2=1"],
)  # fmt: skip
def test_an_address_that_names_no_server_is_refused_without_being_repeated(text):
    with pytest.raises(InputError) as failure:
        parse_address(text)
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("rediss://me:p%40ss@cache.example:6380/2", "cache.example:6380"),
        ("redis://cache.example?password=p%40ss", "cache.example:6379"),
        (":p@ss@[::1]:7000", "::1:7000"),
        ("unix://:p@ss@/run/redis.sock", "/run/redis.sock"),
    ],
)
def test_an_address_is_split_from_its_password(text, label):
    address = parse_address(text)
    assert (address.label, address.options["password"]) == (label, "p@ss")
    assert "p@ss" not in repr(address)
