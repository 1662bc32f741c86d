"""Whatever a file holds, its reader gives a result or one message."""

import gzip
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import harvest
from harvest import InputError
from harvest.balancing.log.faults import read_faults
from harvest.balancing.log.nginx_config import read_config
from harvest.balancing.policy.format import BalancingPolicy
from harvest.balancing.policy.programs import program_for
from harvest.lab.balancing.scenario import SHIPPED, load_scenario
from harvest.migration.utilisation import read_measurements

ROOT = Path(__file__).parents[1]
CONF = ROOT / "examples/nginx.conf"


def example(name, lines=12):
    data = (ROOT / name).read_bytes()
    return b"".join(
        (gzip.decompress(data) if name.endswith(".gz") else data).splitlines(True)[:lines]
    )


def access_log(path):
    return harvest.nginx.inspect(path, conf=CONF).summary()


def replayed(path):
    return harvest.nginx.evaluate(path, conf=CONF, policies=["peak_ewma"]).summary()


def config(path):
    read_config(path)
    (path.parent / "access.log").write_bytes(example("examples/access.log.gz"))
    return harvest.nginx.inspect(path.parent / "access.log", conf=path).summary()


def decisions(path):
    return harvest.evaluate(path, estimators=["ips", "dr"]).summary()


def trace(path):
    return harvest.redis.evaluate(path, capacity=5000, curve=False).summary()


def policy(path):
    found = harvest.load_policy(path)
    if isinstance(found, BalancingPolicy):
        named = sorted({term.server for term in found.score if term.server})
        program_for(found, named or ["1", "2"])
    return found.model_dump(mode="json")


READERS = {
    "access log": (access_log, example("examples/access.log.gz")),
    "replayed log": (replayed, example("examples/access.log.gz", 45)),
    "nginx.conf": (config, CONF.read_bytes()),
    "decisions": (decisions, example("examples/decisions.csv")),
    "JSON Lines": (decisions, b'{"action":"a","cost":1,"p":0.5,"c":{"x":2}}\n{"action":"b","cost":2,"p":0.5,"c":{"x":3}}\n' * 3),
    "Vowpal Wabbit": (decisions, b"shared |u x:1 y\n0:0.5:0.5 |a one\n|a two\n\nshared |u x:2\n|a one\n0:1:0.5 |a two\n\n" * 2),
    "incidents": (lambda path: harvest.wait(path).summary(), example("examples/incidents.csv")),
    "sites": (lambda path: read_measurements(path).sites, b"site,time,cpu,job,completion\n" + b"".join(b"%b,%d,0.%d,j,%d\n" % (s, t, t, t + 1) for t in range(1, 6) for s in (b"a", b"b"))),
    "faults": (lambda path: len(read_faults(path, ["a"])), b"server,kind,start,end,factor\na,slow,1800000000,1800000009,2\na,stop,1800000020,1800000029,\n"),
    "trace": (trace, example("examples/cache.csv.gz")),
    "Twitter": (trace, b"0,a,1,0,7,get,0\n0,a,1,900,7,set,60\n1,a,1,900,7,get,0\n2,a,1,0,7,delete,0\n"),
    "Meta": (trace, b"op_time,key,key_size,op,op_count,size,cache_hits,ttl\n1,a,4,GET,2,0,0,0\n1,a,4,SET,1,90,0,30\n2,a,4,GET,3,90,3,0\n"),
    "module log": (trace, b"# harvest module log, format 2\nevent,clock,key,size,time_ms,key_size,ttl_ms,idle,age,hits,frequency,propensity\nmiss,1,7,0,1000,3,,,,,,\nwrite,1,7,90,1001,3,500,,,,,\nhit,2,7,90,1200,3,,,,,,\nevict,2,7,90,1300,,,1,1,1,2,0.2\n"),
    "MONITOR": (trace, b'OK\n1.5 [0 lua] "GET" "a"\n1.6 [0 lua] "SET" "a" "v\\x00" "EX" "10"\n2.5 [1 lua] "MGET" "a" "b"\n3.5 [0 lua] "flushall"\n'),
    "scenario": (lambda path: load_scenario(path).model_dump(mode="json"), (SHIPPED / "flaky.toml").read_bytes()),
    **{path.stem: (policy, path.read_bytes()) for path in sorted(ROOT.glob("tests/stored/*.json"))},
}  # fmt: skip
ODD = [
    b"", b"0", b"-1", b"1e308", b"1e-320", b"NaN", b"inf", b"9" * 25, b"4294967296", b"0.000", b"null",
    b'"', b"'", b",", b";", b"\t", b"\n", b"\r", b"\0", b"\xff", b"\\", b"{", b"}", b"[]", b"|", b":",
    b"$", b"#", b"*", b"^a$", b"%", b"\x1b[2J", "٣é\u2028".encode(), b"2026-02-30 25:00", b"1,5", b"yes",
]  # fmt: skip
edits = st.lists(st.tuples(st.integers(0, 9999), st.sampled_from(["token", "every", "insert", "cut"]), st.sampled_from(ODD) | st.binary(max_size=6)), min_size=1, max_size=3)  # fmt: skip


def damaged(text, edits):
    for where, how, odd in edits:
        tokens = re.split(rb"([\w.]+)", text)
        place = min(where * 7919 % len(tokens) | 1, len(tokens) - 1)
        before, after = b"".join(tokens[:place]), b"".join(tokens[place + 1 :])
        text = {
            "token": before + odd + after,
            "every": b"".join(odd if token == tokens[place] else token for token in tokens),
            "insert": before + tokens[place] + odd + after,
            "cut": before + odd,
        }[how]
    return text


@pytest.mark.parametrize("name", READERS)
def test_the_sound_sample_is_read(name, tmp_path):
    read, sample = READERS[name]
    (tmp_path / "given").write_bytes(sample)
    assert read(tmp_path / "given")


@pytest.mark.parametrize("name", READERS)
@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=25)
@given(edits=edits)
def test_any_damage_gives_a_result_or_a_message(name, tmp_path_factory, edits):
    (read, sample), path = READERS[name], tmp_path_factory.getbasetemp() / "given"
    path.write_bytes(damaged(sample, edits))
    try:
        assert json.dumps(read(path), allow_nan=False)
    except InputError as error:
        assert len(str(error)) < 2000
