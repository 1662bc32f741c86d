import numpy as np
import pandas as pd
import pytest

import harvest
from harvest.eviction.trace.readers import read_trace
from harvest.eviction.trace.requests import READ, REMOVE, SET_TTL, UNFILLED, WRITE
from harvest.lab.eviction.deployments import Deployment, hit_rates, measure
from harvest.lab.eviction.traffic import Traffic, traffic_of
from harvest.lab.eviction.workloads import WORKLOADS


def test_a_quick_run_learns_from_a_log_and_replay_is_near_online(tmp_path):
    run = harvest.run(["eviction"], quick=True, runtime="native", out=tmp_path)
    rows = run.table("eviction").set_index("policy")
    assert run.passed
    assert list(rows.index) == ["random", "lru", "lfu", "learned", "learned_half"]
    assert rows.loc["learned", "online"] > rows.loc["random", "online"]
    assert rows.loc["learned_half", "maxmemory"] * 2 == rows.loc["lru", "maxmemory"]
    assert rows["replay"].to_numpy() == pytest.approx(rows["online"], abs=0.05)


def test_the_generator_does_what_each_event_says(testbed, tmp_path):
    # Each key's second read shows what became of it.
    script = [
        (READ, 0, 10, 0), (READ, 0, 10, 0),
        (READ, 1, UNFILLED, 0), (READ, 1, UNFILLED, 0),
        (WRITE, 2, 10, 0), (READ, 2, 10, 0), (REMOVE, 2, UNFILLED, 0), (READ, 2, 10, 0),
        (WRITE, 3, 10, 10**6), (SET_TTL, 3, UNFILLED, 0), (READ, 3, 10, 0), (SET_TTL, 3, 0, 1),
        *[(READ, 0, 10, 0)] * 8, (READ, 3, 10, 0),
    ]  # fmt: skip
    action, key, size, ttl_ms = np.array(script).T
    traffic = Traffic(key, size, ttl_ms, action, rate=200)
    measure(testbed, tmp_path, {"only": Deployment("allkeys-lru", traffic, 1 << 30)}, "")
    assert hit_rates(tmp_path / "only").tolist() == [11 / 16]


def test_a_users_trace_is_sent_faster_and_its_lifetimes_shrink_to_match():
    count = 10_000
    frame = pd.DataFrame({"time": np.arange(count) / 20, "key": 1, "size": 500, "ttl": 60})
    traffic = traffic_of(read_trace(frame), seconds=0.25)
    assert (len(traffic), traffic.rate) == (5000, 20_000)
    assert traffic.ttl_ms == pytest.approx(60, abs=1)
    with pytest.raises(harvest.InputError, match="longer"):
        traffic_of(read_trace(frame[:3000]), seconds=60)


def test_scanned_keys_are_read_once_and_popularity_shifts():
    scans, shifts = (WORKLOADS[name] for name in ("scans", "shifts"))
    keys = scans.traffic(0).key
    scanned = keys[keys >= scans.keys]
    assert len(scanned) == len(set(scanned)) == 6 * scans.scan
    first, *_, last = shifts.traffic(0).key.reshape(6, -1)
    hottest = [set(np.bincount(part).argsort()[-100:]) for part in (first, last)]
    assert len(hottest[0] & hottest[1]) < 15
