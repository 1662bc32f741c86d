"""harvest redis deploy."""

import pytest
import redis

from harvest import InputError
from harvest.eviction.deploy.module import deploy
from harvest.eviction.policy import catalogue as evictors

EXPORTED = evictors.FREQ_SIZE
DEPLOYED = evictors.RANDOM_EVICTION


def test_it_swaps_and_rolls_back_and_the_cache_stays(start, command):
    server = start(EXPORTED, {"maxmemory": "9mb"})
    server.flood(50)
    found = command.json("redis", "deploy", server.address, "random")
    assert (found["changed"], found["resident_keys"], found["warnings"]) == (True, 50, [])
    assert server.policy() == DEPLOYED.text()
    assert not deploy(server.address, "random")["changed"]
    deploy(server.address, rollback=True)
    assert server.policy() == EXPORTED.text()


def test_the_first_policy_rolls_back_to_stock(start):
    assert deploy(start().address, rollback=True)["state"] == "no_policy"
    with pytest.raises(InputError, match="no earlier policy"):
        deploy(start(None, log=True).address, rollback=True)


@pytest.mark.parametrize("log", [False, True])
def test_stock_gives_the_metadatas_memory_back(start, log):
    server = start(log=log)
    server.flood(25_000, size=10)
    before = server.facts()
    assert deploy(server.address, "stock")["state"] == "no_policy"
    freed = before["used_memory"] - server.facts()["used_memory"]
    assert freed > 0.9 * before["harvest_metadata_bytes"] > 1 << 20

    server.leave_room(200 << 10)
    server.flood(1000, prefix="under-stock")
    facts = server.facts()
    assert facts["harvest_evictions"] == 0 < facts["evicted_keys"]

    deploy(server.address, rollback=True)
    server.facts()
    server.flood(1000, prefix="afterwards")
    facts = server.facts()
    assert facts["harvest_evictions"] > 500
    assert facts["harvest_resident_keys"] == facts["keys"]


@pytest.mark.parametrize("policy", ["random", "stock"])
def test_a_restart_keeps_the_policy_and_the_rollback(start, policy):
    server = start(EXPORTED)
    deploy(server.address, policy)
    deployed = server.policy()
    server = start.again(server, EXPORTED)
    assert server.policy() == deployed != EXPORTED.text()
    deploy(server.address, rollback=True)
    assert server.policy() == EXPORTED.text()
    assert start.again(server, EXPORTED).policy() == EXPORTED.text()


def test_a_newer_export_takes_over_at_a_restart_and_can_be_rolled_back(start):
    newer = evictors.SIMPLE_RULES["recency"]
    server = start(EXPORTED)
    deploy(server.address, DEPLOYED)
    server = start.again(server, newer)
    assert server.policy() == newer.text()
    deploy(server.address, rollback=True)
    assert server.policy() == DEPLOYED.text()


def test_a_restart_survives_the_loss_of_either_file(start):
    server = start(EXPORTED)
    deploy(server.address, DEPLOYED)
    server = start.again(server, options={"policy": "absent.json"})
    assert server.policy() == DEPLOYED.text()
    (saved,) = server.folder.glob("*.policies")
    saved.write_bytes(saved.read_bytes()[:-20])
    assert start.again(server, EXPORTED).policy() == EXPORTED.text()


def test_it_warns_of_a_policy_that_is_idle_or_not_saved(start, command):
    server = start(settings={"maxmemory": "9mb", "maxmemory-policy": "noeviction"})
    (saved,) = server.folder.glob("*.policies")
    saved.unlink()
    saved.mkdir()
    output = " ".join(command("redis", "deploy", server.address, "random").stdout.split())
    assert "stands idle" in output
    assert "A restart will lose this change" in output
    assert server.policy() == DEPLOYED.text()


def test_a_bad_policy_is_refused_and_the_old_one_kept(start, tmp_path):
    server = start(EXPORTED)
    good = EXPORTED.text()
    for bad in [good[:-5], good.replace("64", "65"), good + "\0x", " " * 70_000 + good, "[" * 9999]:
        with pytest.raises(redis.ResponseError):
            server.execute_command("HARVEST.POLICY", "SET", bad)
    (tmp_path / "bad.json").write_text(good.replace("log_size", "colour"))
    with pytest.raises(InputError, match=r"bad\.json"):
        deploy(server.address, tmp_path / "bad.json")
    assert server.policy() == good


def test_it_needs_the_module(start):
    with pytest.raises(InputError, match="has not loaded the module"):
        deploy(start(None).address, "random")
