"""The how-to's commands, on the trace that ships with the project."""

import json

import numpy as np
import pytest
import redis

import harvest
from harvest import InputError
from harvest.eviction.report import hit_rate_tables, workload_tables
from harvest.lab.eviction import redis_server


@pytest.fixture(scope="module")
def trace(examples):
    return examples / "cache.csv.gz"


def test_train_then_evaluate(command, trace, tmp_path):
    out = tmp_path / "policy.json"
    assert (
        "Wrote learned"
        in command("redis", "train", trace, "--maxmemory", "6mb", "--out", out).stdout
    )
    found = command.json(
        "redis", "evaluate", trace, "--maxmemory", "6mb", "--warmup", 0.25,
        "--policy", out, "--policy", "LFU", "--policy", "belady", "--config", "maxmemory-samples=10",
    )  # fmt: skip
    learned, lfu, belady = found["results"]
    assert (learned["policy"], lfu["policy"], found["recommended"]) == (str(out), "LFU", str(out))
    assert lfu["high"] < learned["low"] < learned["hit_rate"] < learned["high"] < belady["hit_rate"]


@pytest.mark.parametrize(("maxmemory", "cause"), [("1.2m", "no module"), ("1gb", "never filled")])
def test_train_replaces_nothing_on_a_hunch(command, testbed, tmp_path, maxmemory, cause):
    """On a real server's log of small values, which the module's records outweigh."""
    with redis_server.cache(testbed, tmp_path, {}, log=True) as (_, port):
        client = redis.Redis("127.0.0.1", port, protocol=2)
        client.mset({f"key:{key}": "small" for key in range(5000)})
        client.mget([f"key:{key}" for key in np.random.default_rng(0).integers(5000, size=20_000)])
    out = tmp_path / "kept.json"
    out.write_text("as it was")
    arguments = tmp_path / "module.log.gz", "--maxmemory", maxmemory, "--out", out, "--json"
    done = command("redis", "train", *arguments)
    found = json.loads(done.stdout)
    assert (done.returncode, found["better"], found["out"]) == (3, False, None)
    assert any(cause in note for note in found["notes"])
    assert out.read_text() == "as it was"


def test_inspect_counts(command):
    found = command.json("redis", "inspect", "-", stdin="time,key,size\n0,a,10\n1,b,5000\n4,a,10\n")
    assert (found["reads"], found["keys"], found["unique_bytes"], found["duration"]) == (
        3,
        2,
        5010,
        4,
    )
    assert [row["reads"] for row in found["sizes"]] == [2 / 3, 1 / 3]


def test_the_memory_saved_is_true_and_the_curve_rises(trace):
    found = harvest.redis.evaluate(trace, capacity="5mb", warmup=0.25)
    saving, rates = found.saving, found.results.set_index("policy")["hit_rate"]
    again = harvest.redis.evaluate(
        trace, capacity=saving.memory, policies=[saving.policy], warmup=0.25
    )
    assert again.results["hit_rate"][0] == pytest.approx(rates[saving.baseline], abs=0.003)
    assert all(
        curve.is_monotonic_increasing for _, curve in found.curve.groupby("policy")["hit_rate"]
    )
    assert [len(table.rows) for table in hit_rate_tables(found)] == [5, 5]
    assert workload_tables(harvest.redis.inspect(trace))[0].rows[0][0] == "Reads"


def test_a_cache_that_was_still_filling_says_so(trace):
    cold, warm = (
        harvest.redis.evaluate(trace, capacity="40mb", policies=["lru"], warmup=share, curve=False)
        for share in (0, 0.5)
    )
    assert (cold.results["verdict"][0], warm.results["verdict"][0]) == ("extrapolated", "supported")
    assert (cold.recommended, warm.recommended) == (None, "lru")


@pytest.mark.parametrize(
    "options",
    [
        {"warmup": 1},
        {"policies": ["mru"]},
        {"config": {"hz": 5}},
        {"config": {"maxmemory-samples": 0}},
        {"rate": 0},
    ],
)
def test_bad_options_are_refused(trace, options):
    with pytest.raises(InputError):
        harvest.redis.evaluate(trace, capacity=1000, **options)


def test_a_trace_is_never_overwritten(command, tmp_path):
    trace = tmp_path / "trace.csv"
    assert "overwritten" in command.refusal(
        "redis", "train", trace, "--capacity", 9, "--out", trace
    )
