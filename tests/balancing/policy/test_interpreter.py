import numpy as np
import pytest

from harvest import InputError
from harvest.balancing.policy import catalogue
from harvest.balancing.policy.format import BalancingPolicy
from harvest.balancing.policy.interpreter import along_log, choose, score
from harvest.balancing.policy.memory import CHANCE, COLUMNS, SCORE, observe
from harvest.balancing.policy.programs import best_route, program_for

EQUAL = dict.fromkeys("abc", 1)


def chances(policy, connections):
    return along_log(program_for(policy, list("abc")), np.array([connections], dtype=float))[0]


@pytest.mark.parametrize(
    ("policy", "connections", "expected"),
    [
        (catalogue.least_conn(EQUAL), [2, 1, 1], [0, 0.5, 0.5]),
        (catalogue.least_conn({"a": 4, "b": 1, "c": 1}), [2, 1, 1], [1, 0, 0]),
        (catalogue.weighted_random({"a": 3, "b": 1}), [9, 0, 0], [0.75, 0.25, 0]),
        (catalogue.random_two(EQUAL), [0, 1, 2], [2 / 3, 1 / 3, 0]),
        (catalogue.random_two(EQUAL), [1, 1, 1], [1 / 3, 1 / 3, 1 / 3]),
        # All tied, so the second draw wins: a is second after b or c, each 1/4 × 2/3.
        (catalogue.random_two({"a": 2, "b": 1, "c": 1}), [0, 0, 0], [1 / 3, 1 / 3, 1 / 3]),
        (catalogue.random_two({"a": 2, "b": 1, "c": 1}), [0, 1, 1], [5 / 6, 1 / 12, 1 / 12]),
    ],
)
def test_rules_give_the_chances_worked_out_on_paper(policy, connections, expected):
    assert chances(policy, connections) == pytest.approx(expected)


def choices(policy, servers, all_draws):
    program, memory = program_for(policy, servers), np.zeros((len(servers), COLUMNS))
    for turn, draws in enumerate(all_draws):
        chosen = choose(
            program, memory, np.ones(len(servers), bool), -1, 0.0, turn, np.array(draws)
        )
        yield servers[chosen], memory[chosen, CHANCE]


def test_random_weights_hold_for_their_stretch_and_then_change():
    draws = [[0.5, 0.0, 0.7], [0.8], [0.0, 0.0, 0.2]]
    made = list(choices(catalogue.random_weights(every=2, spread=9), "ab", draws))
    assert made == [("a", 0.75), ("b", 0.25), ("a", 0.5)]


def test_round_robin_is_nginxs_smooth_rotation():
    made = choices(catalogue.round_robin({"a": 5, "b": 1, "c": 1}), "abc", [[0.0]] * 7)
    assert "".join(server for server, _ in made) == "aabacaa"


def test_least_time_averages_slowly_and_peak_ewma_jumps():
    memory = np.zeros((1, COLUMNS))
    observe(memory, 0, 0.1, False, 0.0)
    observe(memory, 0, 1.1, False, 0.0)
    observe(memory, 0, 0.001, True, 0.0)
    for policy, expected in [(catalogue.least_time, 0.16), (catalogue.peak_ewma, 1.1)]:
        score(program_for(policy({"a": 1}), "a"), memory, -1, 0.0)
        assert memory[0, SCORE] == pytest.approx(expected)


def test_a_policy_for_other_servers_is_refused():
    with pytest.raises(InputError, match="this upstream has a, b, c"):
        chances(catalogue.weighted_random({"z": 1}), [0, 0, 0])


PREFERS_A = {
    "servers": ["a", "b", "gone"],
    "score": [{"weight": 1, "server": "b"}, {"weight": -1, "server": "gone"}],
    "rule": {"kind": "lowest"},
}


@pytest.mark.parametrize(
    ("connections", "explore", "expected"),
    [
        ([1, 0, 2], 0, [1, 0, 0]),
        ([2, 0, 1], 0, [0, 0, 1]),
        ([1, 0, 1], 0, [2 / 3, 0, 1 / 3]),
        ([1, 0, 2], 0.3, [0.8, 0.1, 0.1]),
    ],
)
def test_an_unknown_server_competes_on_connections_and_all_are_explored(
    connections, explore, expected
):
    assert chances(BalancingPolicy(**PREFERS_A, explore=explore), connections) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("request_line", "route"),
    [
        ("GET /users/me", "GET /users/me"),
        ("GET /users/7", "GET /users/*"),
        ("GET /shops/me", "GET /*/me"),
        ("PUT /users/7", "* /users/*"),
        ("GET /users/7/", None),
        ("GET /a/b/c/d/e", "GET /a/b/c/d"),
        ("other", None),
    ],
)
def test_the_most_specific_route_wins(request_line, route):
    assert (
        best_route(
            {"GET /users/me", "GET /users/*", "GET /*/me", "* /users/*", "GET /a/b/c/d"},
            request_line,
        )
        == route
    )
