import gzip
import os
import time

import pytest

from harvest.eviction.policy import catalogue as evictors
from harvest.eviction.policy import interpreter as eviction
from harvest.eviction.trace.module_log import find_evictions, read_events
from harvest.lab.runtime.processes import wait_until


def events_of(start, server):
    start.stop()
    return read_events(server.folder / "module.log.gz")


def until(server, state):
    wait_until(lambda: server.facts()["harvest_log_state"] == state, f"The log was not {state}")


def test_it_agrees_with_the_client_and_has_no_keys_or_values(start):
    server = start(log=True)
    server.leave_room(2 << 20)
    hits, facts = server.cache_aside(2000), server.facts()
    counts = dict(events_of(start, server)["event"].value_counts().iter_rows())
    assert (counts["hit"], counts["miss"]) == (hits, 2000 - hits)
    assert counts["evict"] >= facts["harvest_evictions"] > 300
    assert b"private" not in gzip.decompress((server.folder / "module.log.gz").read_bytes())


@pytest.mark.parametrize("policy", [evictors.RANDOM_EVICTION, evictors.FREQ_SIZE])
def test_each_victim_had_the_lowest_score_and_its_propensity(start, policy):
    policy = policy.model_copy(update={"rule": evictors.RANDOM_EVICTION.rule})
    server = start(policy, log=True)
    server.leave_room(1 << 20)
    server.cache_aside(1500)
    evictions = find_evictions(events_of(start, server))
    scores = eviction.scores(policy, evictions.counters)
    assert scores.shape[1] == 5
    assert (scores[:, 0] == scores.min(axis=1)).all()
    assert evictions.propensity == pytest.approx(1 / (scores == scores[:, :1]).sum(axis=1))


def test_each_kind_of_event_has_its_row(start):
    server = start(None, log=True)
    server.get("key")
    server.set("key", "value", ex=100)
    server.exists("absent")
    server.get("key")
    server.pexpire("key", 20)
    time.sleep(0.03)
    server.get("key")
    server.hset("key", "field", bytes(1000))
    server.delete("key")
    events = events_of(start, server)
    assert events["event"].to_list() == [
        "miss",
        "write",
        "hit",
        "ttl",
        "expired",
        "miss",
        "write",
        "remove",
    ]
    assert events["key"].n_unique() == 1
    assert events.row(1, named=True).items() >= {"size": 5, "key_size": 3}.items()
    assert 99_000 < events["ttl_ms"][1] <= 100_000
    assert 1000 < events["size"][6] < 1500


def test_key_hashes_differ_from_one_start_to_the_next(start):
    hashes = set()
    for _ in range(2):
        server = start(log=True)
        server.get("same")
        hashes.add(events_of(start, server)["key"].item())
    assert len(hashes) == 2


def test_it_stops_at_its_limit_and_starts_again_when_the_file_is_moved(start):
    server = start(log=True, options={"log-limit": "10kb"})
    server.flood(1000, size=1)
    until(server, "full")
    full = (server.folder / "module.log").rename(server.folder / "full.log")
    assert 10_000 < full.stat().st_size <= 10_240
    assert full.read_bytes().endswith(b"\n")
    until(server, "writing")
    server.get("flood:1")
    assert events_of(start, server)["event"].to_list() == ["hit"]


@pytest.mark.parametrize("make", [lambda path: path.write_text("earlier"), os.mkfifo])
def test_what_is_there_already_is_left_alone_and_redis_starts(start, tmp_path, make):
    make(tmp_path / "there")
    size = (tmp_path / "there").stat().st_size
    server = start(options={"log": f'"{tmp_path}/there"'})
    until(server, "file_exists")
    server.flood(100)
    assert (server.facts()["harvest_log_failed"], (tmp_path / "there").stat().st_size) == (1, size)


def test_after_a_restart_the_old_log_is_set_aside_and_a_new_one_starts(start, tmp_path):
    options = {"log": f'"{tmp_path}/module.log"'}
    server = start(options=options)
    for reads in (1, 2):
        server.mget(range(reads))
        server = start.again(server, options=options)
    wait_until((tmp_path / "module.log.2").exists, "The log was not set aside")
    server.mget(range(3))
    assert server.facts()["harvest_log_state"] == "writing"
    start.stop()
    names = ["module.log.1", "module.log.2", "module.log"]
    assert [len(read_events(tmp_path / name)) for name in names] == [1, 2, 3]


def test_restarts_do_not_fill_the_disk_with_logs(start, tmp_path):
    options = {"log": f'"{tmp_path}/module.log"', "log-limit": "1kb"}
    server = start(options=options)
    for _ in range(4):
        server.flood(100, size=1)
        until(server, "full")
        server = start.again(server, options=options)
    until(server, "full")
    assert len(list(tmp_path.glob("module.log*"))) == 3


def test_the_log_of_another_running_server_is_left_alone(start, tmp_path):
    options = {"log": f'"{tmp_path}/module.log"'}
    first = start(options=options)
    wait_until(lambda: first.facts()["harvest_log_bytes"], "The log did not start")
    until(start(options=options), "file_exists")
    assert [path.name for path in tmp_path.glob("module.log*")] == ["module.log"]


def test_rows_that_outrun_the_writer_are_dropped_and_counted(start):
    server = start(log=True)
    for _ in range(20):
        server.mget(range(200_000))
        if lost := server.facts()["harvest_log_lost_rows"]:
            break
    time.sleep(0.2)
    server.get("afterwards")
    events = events_of(start, server)
    assert events.filter(event="lost")["size"].sum() == lost > 0
