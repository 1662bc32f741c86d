"""C under sanitizers against Python."""

import subprocess
from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harvest import InputError, load_policy
from harvest.core.services import SERVICES
from harvest.eviction.policy import catalogue as evictors
from harvest.eviction.policy.format import EvictionFeature, EvictionPolicy, ItemTerm, LowestOfSample
from harvest.eviction.policy.vectors import arbitrary_reuse_policy
from harvest.lab.eviction.conformance import c_disagreements

MODULE = SERVICES / "redis/module"
terms = st.builds(
    ItemTerm,
    weight=st.floats(-100, 100),
    features=st.lists(st.sampled_from(get_args(EvictionFeature)), max_size=2).map(tuple),
)
eviction_policies = st.builds(
    EvictionPolicy,
    score=st.lists(terms, max_size=4).map(tuple),
    rule=st.builds(
        LowestOfSample, kind=st.sampled_from(["lowest", "sweep"]), samples=st.integers(1, 64)
    ),
    history=st.floats(0, 4),
)


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    out = tmp_path_factory.mktemp("sanitized")
    flags = "CFLAGS=-g -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"
    subprocess.run(["make", "-C", MODULE, f"OUT={out}", flags], check=True, capture_output=True)
    return out


@settings(max_examples=24)
@given(eviction_policies | st.integers(0, 99).map(arbitrary_reuse_policy))
def test_c_chooses_as_python_does(testbed, sanitized, tmp_path_factory, policy):
    testbed = replace(testbed, programs=replace(testbed.programs, redis_module=sanitized))
    assert c_disagreements(testbed, tmp_path_factory.mktemp("c") / "run", policy, seed=2) == 0


GOOD = evictors.FREQ_SIZE.model_dump_json()
REUSE = arbitrary_reuse_policy(0).model_dump_json()


@pytest.mark.parametrize(
    "text",
    [
        "",
        GOOD[:-9],
        GOOD + "x",
        GOOD.replace('"format":1', '"format":2'),
        GOOD.replace("log_size", "colour"),
        GOOD.replace(":64", ":65"),
        GOOD.replace("-1.0", "NaN"),
        GOOD.replace("-1.0", "1e999"),
        GOOD.replace('"weight":1.0,', ""),
        GOOD.replace('"log_size"', ",".join(['"size"'] * 5)),
        GOOD.replace('"score":[', '"score":[' + '{"weight":1},' * 64),
        REUSE.replace('"sweep"', '"lowest"'),
        REUSE.replace('"low":[', '"low":[1,'),
        REUSE.replace('"low":[', '"low":[],"high":['),
        REUSE.replace('"first_gap":12.3,', ""),
        REUSE.replace('"first_gap":12.3', '"first_gap":32'),
        REUSE.replace('"shift":4', '"shift":31'),
        REUSE.replace(
            '"units":[', '"units":[' + f'{{"bias":0,"inputs":{[0] * 9},"knots":{[0] * 8}}},' * 17
        ),
    ],
    ids=lambda _: "",
)
def test_python_and_c_refuse_the_same_files(sanitized, tmp_path, text):
    path = tmp_path / "policy.json"
    path.write_text(text)
    with pytest.raises(InputError, match=r"policy\.json"):
        load_policy(path)
    done = subprocess.run([sanitized / "harvest-vectors", path, "/dev/null"], capture_output=True)
    assert done.returncode == 2


@given(st.sampled_from([GOOD, REUSE]), st.floats(0, 1), st.integers(0, 9), st.binary(max_size=9) | st.sampled_from([b"[" * 9999, b"9" * 999, b'"\\', b"-"]))  # fmt: skip
def test_c_reads_any_damage_safely(sanitized, tmp_path_factory, text, where, length, noise):
    path, place = tmp_path_factory.getbasetemp() / "damaged.json", int(where * len(text))
    path.write_bytes(text[:place].encode() + noise + text[place + length :].encode())
    done = subprocess.run([sanitized / "harvest-vectors", path, "/dev/null"], capture_output=True)
    assert done.returncode in (0, 2), done.stderr


def test_the_key_hash_is_siphash(tmp_path):
    """The worked example in the appendix of "SipHash: a fast short-input PRF"."""
    (tmp_path / "main.c").write_text(r"""
        #include "siphash.h"
        int main(void) {
            uint64_t secret[2] = {0x0706050403020100, 0x0f0e0d0c0b0a0908};
            return siphash(secret, "\0\1\2\3\4\5\6\7\10\11\12\13\14\15\16", 15)
                != 0xa129ca6149be45e5;
        }""")
    subprocess.run(["cc", "-I", MODULE, "main.c", MODULE / "siphash.c"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0


def test_an_idle_key_stays_idle_when_the_clock_passes_32_bits(tmp_path):
    (tmp_path / "main.c").write_text(r"""
        #include "choice.h"
        static Cache cache;
        int main(void) {
            cache_start_empty(&cache);
            for (int key = 0; key < 10; key++) cache_write(&cache, key, 1);
            for (int leap = 0; leap < 8; leap++) {
                cache.clock += 1 << 29;
                for (int i = 0; i < 100000; i++) cache_read(&cache, 0);
            }
            uint32_t counters[COUNTERS];
            item_counters(&cache, cache_find(&cache, 5), counters);
            return counters[IDLE] < 1 << 30 || counters[AGE] < 1 << 30;
        }""")
    sources = [MODULE / f"{name}.c" for name in ("cache", "choice", "index", "memory", "reuse")]
    subprocess.run(["cc", "-iquote", MODULE, "main.c", *sources, "-lm"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0
