"""The guard that keeps a load-following policy away from a server that fails at once."""

import numpy as np
import pytest

from harvest.balancing.policy import catalogue
from harvest.balancing.policy.interpreter import along_log
from harvest.balancing.policy.programs import program_for
from harvest.balancing.policy.specs import balancing_spec, lua_policy
from harvest.lab.balancing.conformance import lua_disagreements

WEIGHTS = {"a": 1, "b": 2, "c": 1}
FOLLOWERS = ["least_conn", "random_two", "least_time", "peak_ewma"]


def chances(policy, connections, endings, now):
    """`endings` are (time, server, latency, failed)."""
    history = np.array([now], float), np.array(sorted(endings), float)
    program = program_for(policy, list(WEIGHTS))
    return along_log(program, np.array([connections], float), history=history)[0].tolist()


@pytest.mark.parametrize("name", FOLLOWERS)
@pytest.mark.parametrize(("latency", "load"), [(0.001, 2), (30, 5000)])
def test_a_failing_server_is_shunned_at_any_latency_and_load_until_it_answers(name, latency, load):
    answers = [(0, 1, latency, False), (0, 2, latency, False)]
    endings = answers + [(0.1, 0, 0, True)] * 5
    plain = balancing_spec(name, WEIGHTS).policy
    guarded = lua_policy(name, WEIGHTS)
    connections = [0, load, load]
    assert chances(plain, connections, endings, 0.2)[0] > 0.5
    assert chances(guarded, connections, endings, 0.2)[0] == 0

    endings.append((2, 0, latency, False))
    assert chances(guarded, connections, endings, 2) == chances(plain, connections, endings, 2)


@pytest.mark.parametrize("name", FOLLOWERS)
@pytest.mark.parametrize("connections", [[0, 0, 0], [1, 2, 1], [0, 3, 1]])
def test_stray_errors_change_no_choice_and_break_no_tie(name, connections):
    endings = [(0, server, 0.05, False) for server in range(3)] + [(0, 0, 0, True)] * 4
    plain = chances(balancing_spec(name, WEIGHTS).policy, connections, endings, 0)
    assert chances(lua_policy(name, WEIGHTS), connections, endings, 0) == plain


def test_when_all_servers_fail_the_load_still_decides():
    endings = [(0, server, 0, True) for server in range(3) for _ in range(40 + 9 * server)]
    assert chances(lua_policy("least_conn", WEIGHTS), [3, 9, 1], endings, 0) == [0, 0, 1]


def test_a_drained_server_comes_after_a_failing_one():
    policy = lua_policy("least_conn:b=0,c=0", WEIGHTS)
    assert chances(policy, [9, 0, 0], [(0, 0, 0, True)] * 99, 0) == [1, 0, 0]


def test_files_and_policies_that_ignore_load_are_left_alone(tmp_path):
    for name in ("round_robin", "random", "only:a"):
        assert lua_policy(name, WEIGHTS) == balancing_spec(name, WEIGHTS).policy
    plain = catalogue.least_conn(WEIGHTS)
    plain.save(tmp_path / "policy.json")
    assert lua_policy(str(tmp_path / "policy.json"), WEIGHTS) == plain
    assert catalogue.guarded(catalogue.guarded(plain)) == catalogue.guarded(plain)


@pytest.mark.parametrize("name", ["least_conn", "peak_ewma"])
def test_lua_rounds_the_guard_as_python_does(testbed, tmp_path, monkeypatch, name):
    # The vectors' failures are too far apart to reach the usual threshold.
    monkeypatch.setattr(catalogue, "SHUNNED_FROM", 0.03)
    policy = lua_policy(name, WEIGHTS)
    assert lua_disagreements(testbed, tmp_path / "lua", policy, list(WEIGHTS), seed=1) == 0
