"""Lua in real Nginx against Python."""

import pytest

from harvest.policies import catalogue
from harvest.policies.formats.balancing import BalancingPolicy, ServerTerm
from harvest.policies.formats.common import Lowest
from harvest.policies.specs import BALANCERS
from harvest.policies.vectors import Vector
from harvest.testbed.conformance import lua_disagreements

WEIGHTS = {"a": 1, "b": 2, "c": 5}
QUADRATIC = BalancingPolicy(
    score=(
        ServerTerm(weight=0.1, features=("connections", "connections")),
        ServerTerm(weight=0.25, server="b"),
    ),
    rule=Lowest(),
)


@pytest.mark.parametrize(
    "policy",
    [
        *(build(WEIGHTS) for build in BALANCERS.values()),
        catalogue.weighted_random({"a": 3, "c": 1}),
        catalogue.random_weights(every=7, spread=20),
        QUADRATIC,
    ],
)
def test_lua_chooses_as_python_does(testbed, tmp_path, policy):
    assert lua_disagreements(testbed, tmp_path / "lua", policy, list(WEIGHTS), seed=1) == 0


def test_a_vector_notices_wrong_and_missing_choices():
    vector = Vector([], [("a", 0.5), ("b", 0.5), ("a", 1.0)])
    assert vector.disagreements("a 0.5\nb 0.5\na 1\n") == 0
    assert vector.disagreements("b 0.5\nb 0.25\n") == 3
