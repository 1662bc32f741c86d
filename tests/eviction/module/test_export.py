"""harvest redis export."""

import json
import os
import resource
import stat
from contextlib import contextmanager

import pytest

from harvest import InputError
from harvest.eviction.deploy.module import export
from harvest.eviction.policy import catalogue as evictors

FILES = ["harvest.so", "policy.json", "harvest.conf"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@contextmanager
def files_limited_to(size):
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


def including(out):
    return {"maxmemory": "3mb", "include": json.dumps(f"{out}/harvest.conf", ensure_ascii=False)}


def test_a_server_loads_what_export_wrote(start, command, tmp_path):
    out = tmp_path / 'my "folder" é'
    arguments = "--out", out, "--backstop", "allkeys-lfu", "--log", tmp_path / "the log"
    command.json("redis", "export", "freq_size", *arguments)
    server = start(None, {"maxmemory-policy": "noeviction"} | including(out))
    server.flood(4000)
    export(out / "policy.json", out)  # while the module is loaded
    assert server.facts()["harvest_evictions"] > 1000
    assert server.policy() == evictors.FREQ_SIZE.text()
    assert (tmp_path / "the log").exists()


def test_redis_restarts_after_config_rewrite_has_repeated_the_included_line(start, tmp_path):
    export("freq_size", tmp_path / "out")
    server = start(None, including(tmp_path / "out"))
    server.config_rewrite()
    rewritten = (server.folder / "redis.conf").read_text().splitlines()
    (line,) = [line for line in rewritten if line.startswith("loadmodule")]
    repeated = {"loadmodule": line.removeprefix("loadmodule ")}
    server = start.again(server, None, including(tmp_path / "out") | repeated)
    server.flood(4000)
    assert server.facts()["harvest_evictions"] > 1000


def test_it_does_not_turn_eviction_on_by_itself(tmp_path):
    lines = export("random", tmp_path, prefix="/etc/harvest")["config"].splitlines()
    assert [line for line in lines if not line.startswith("#")] == [
        'loadmodule "/etc/harvest/harvest.so" policy "/etc/harvest/policy.json"'
    ]


@pytest.mark.parametrize(
    ("policy", "options", "cause"),
    [
        ("stock", {}, "--log"),
        ("lru", {}, "maxmemory-policy"),
        ("absent.json", {}, "absent.json"),
        ("tests/stored/nginx-format-1.json", {}, "a nginx policy"),
        ("random", {"log": "a\nshutdown"}, "control"),
        ("random", {"backstop": "volatile-lru"}, "allkeys-lfu"),
    ],
)
def test_it_refuses_and_writes_nothing(tmp_path, monkeypatch, examples, policy, options, cause):
    monkeypatch.chdir(examples.parent)
    with pytest.raises(InputError, match=cause):
        export(policy, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("exported_before", [False, True])
def test_it_leaves_the_users_files_and_edits_alone(tmp_path, name, exported_before):
    if exported_before:
        export("freq_size", tmp_path)
    with (tmp_path / name).open("a") as file:
        file.write("the user's own")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name} was not written by export"):
        export("random", tmp_path, backstop="allkeys-lfu")
    assert contents(tmp_path) == before


def test_a_policy_that_was_exported_in_place_stays_the_users(tmp_path):
    evictors.FREQ_SIZE.save(tmp_path / "policy.json")
    export(tmp_path / "policy.json", tmp_path)
    with pytest.raises(InputError, match=r"policy\.json was not written by export"):
        export("random", tmp_path)


def test_it_replaces_its_own_files_and_those_of_an_earlier_release(tmp_path):
    (tmp_path / "harvest.so").write_text("an earlier build")
    evictors.FREQ_SIZE.save(tmp_path / "policy.json")
    (tmp_path / "harvest.conf").write_text(
        "# Written by harvest redis export. Copy these lines into redis.conf.\n"
        f'loadmodule "{tmp_path}/harvest.so" policy "{tmp_path}/policy.json"\n'
    )
    export("recency", tmp_path)
    export("stock", tmp_path, log="/var/log/redis/harvest.log")
    export("random", tmp_path)
    assert (tmp_path / "policy.json").read_text() == evictors.RANDOM_EVICTION.text()
    assert (tmp_path / "harvest.so").read_bytes().startswith(b"\x7fELF")


def test_redis_can_read_the_files_whatever_the_umask(tmp_path):
    umask = os.umask(0o077)
    try:
        export("random", tmp_path / "out")
    finally:
        os.umask(umask)
    modes = [stat.S_IMODE((tmp_path / "out" / name).stat().st_mode) for name in [".", *FILES]]
    assert modes == [0o755, 0o755, 0o644, 0o644]


def test_on_a_full_disk_it_changes_nothing_and_redis_still_starts(start, tmp_path):
    out = tmp_path / "out"
    export("freq_size", out)
    before = contents(out)
    # The module and the policy fit under the limit, and the config does not.
    limit = 2 * len(before["harvest.so"])
    for folder in (out, tmp_path / "fresh"):
        with pytest.raises(OSError, match="File too large"), files_limited_to(limit):
            export("random", folder, log="x" * limit)
    assert contents(out) == before
    assert not (tmp_path / "fresh").exists()
    assert start(None, including(out)).policy() == evictors.FREQ_SIZE.text()
