import numpy as np
import pytest

from harvest import InputError
from harvest.policies import catalogue
from harvest.policies.balancing import Balancer, probabilities

EQUAL = dict.fromkeys("abc", 1)


def chances(policy, connections):
    return probabilities(policy, list("abc"), np.array([connections], dtype=float))[0]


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


def test_random_weights_hold_for_their_stretch_and_then_change():
    balancer = Balancer(catalogue.random_weights(every=2, spread=9), ["a", "b"])
    assert balancer.choose([0, 0], iter([0.5, 0.0, 0.7])) == ("a", 0.75)
    assert balancer.choose([0, 0], iter([0.8])) == ("b", 0.25)
    assert balancer.choose([0, 0], iter([0.0, 0.0, 0.2])) == ("a", 0.5)


def test_a_policy_for_other_servers_is_refused():
    with pytest.raises(InputError, match="this upstream has a, b, c"):
        chances(catalogue.weighted_random({"z": 1}), [0, 0, 0])
