"""Lua in real Nginx against Python."""

from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harvest.balancing.policy import catalogue
from harvest.balancing.policy.format import BalancingFeature, BalancingPolicy, ServerTerm
from harvest.balancing.policy.specs import BALANCERS
from harvest.balancing.policy.vectors import Vector
from harvest.core.policy_file import Lowest
from harvest.lab.balancing.conformance import lua_disagreements

WEIGHTS = {"a": 1, "b": 2, "c": 5}
QUADRATIC = BalancingPolicy(
    score=(
        ServerTerm(weight=0.1, features=("connections", "connections")),
        ServerTerm(weight=0.25, server="b"),
    ),
    rule=Lowest(),
)


def costs(*values):
    return dict(zip(WEIGHTS, values, strict=True))


BY_TYPE = BalancingPolicy(
    requests=[
        {"route": "GET /users/*", "when": {"arg_plan": "gold"}, "work": costs(3, 1, 2)},
        {"when": {"http_x_zone": "west", "arg_plan": "free"}, "work": costs(2, 3, 1)},
        {"route": "GET /users/*", "work": costs(1, 3, 2), "risk": {"a": 0.1}},
        {"route": "GET /users/me", "work": costs(3, 2, 1)},
        {"route": "GET /*/me/x", "work": costs(2, 1, 3)},
        {"route": "* /a/b/c/d", "work": costs(4, 1, 4)},
        {"route": "POST /", "work": costs(4, 4, 1)},
        {"work": costs(1, 2, 3)},
    ],
    score=[
        {"weight": 1, "features": ["work"]},
        {"weight": 0.4, "features": ["work"], "past": 1.5},
        {"weight": 7, "features": ["risk"]},
        {"weight": 90, "features": ["failing", "failing"]},
    ],
    rule=Lowest(),
    explore=0.1,
)
MIGRATING = BalancingPolicy(
    score=[{"weight": 1, "features": ["reported"]}],
    rule={
        "kind": "thresholds",
        "home": "arg_site",
        "sites": {
            "a": {"reference": "least", "margin": 0.6, "send_above": 0.2, "accept_below": 1},
            "b": {"reference": "zero", "margin": 1.2, "send_above": 0.5, "accept_below": 0.7},
        },
    },
)


@pytest.mark.parametrize(
    "policy",
    [
        *(build(WEIGHTS) for build in BALANCERS.values()),
        catalogue.weighted_random({"a": 3, "c": 1}),
        catalogue.random_weights(every=7, spread=20),
        QUADRATIC,
        BY_TYPE,
        MIGRATING,
        QUADRATIC.model_copy(update={"servers": ("b", "gone")}),
        catalogue.least_conn({"a": 1, "b": 2}).model_copy(
            update={"servers": ("a", "b"), "explore": 0.2}
        ),
    ],
)
def test_lua_chooses_as_python_does(testbed, tmp_path, policy):
    assert lua_disagreements(testbed, tmp_path / "lua", policy, list(WEIGHTS), seed=1) == 0


names = st.sampled_from(list(WEIGHTS))
weights = st.dictionaries(names, st.integers(1, 9))
terms = st.builds(
    ServerTerm,
    weight=st.integers(-3, 9),
    features=st.lists(st.sampled_from(get_args(BalancingFeature)), max_size=4).map(tuple),
    past=st.none() | st.integers(0, 3),
    server=st.none() | names,
)
rules = st.one_of(
    st.fixed_dictionaries({"kind": st.sampled_from(["lowest", "weighted"])}),
    st.fixed_dictionaries(
        {"kind": st.sampled_from(["rotation", "best_of_two"]), "weights": weights}
    ),
    st.just({"kind": "random_weights", "every": 3, "spread": 4}),
    st.just(MIGRATING.rule),
)


@given(st.lists(terms, max_size=5), rules, st.sampled_from([None, 0.3]), st.integers(0, 3))
def test_any_policy_chooses_alike(testbed, tmp_path_factory, score, rule, explore, strangers):
    policy = BalancingPolicy(
        servers=tuple(WEIGHTS), requests=BY_TYPE.requests, score=score, rule=rule, explore=explore
    )
    servers = [*WEIGHTS, *"xyz"[:strangers]]
    assert (
        lua_disagreements(testbed, tmp_path_factory.mktemp("lua") / "run", policy, servers, 1) == 0
    )


def test_a_vector_notices_wrong_and_missing_choices():
    vector = Vector([], [("a", 0.5), ("b", 0.5), ("a", 1.0)])
    assert vector.disagreements("a 0.5\nb 0.5\na 1\n") == 0
    assert vector.disagreements("b 0.5\nb 0.25\n") == 3
