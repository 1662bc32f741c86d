import numpy as np
import pytest

from harvest.migration.replay import Cases
from harvest.migration.rules import as_policy, least_index, rules_of
from harvest.migration.tuning import Migration, learn_rules


def lesson(rules, loads, completion):
    """One job at site 0, with a learning rate of a half. Moving it takes a second."""
    loads, completion = np.array([loads], float), np.array([completion], float)
    problem = Migration(Cases(loads, loads, completion, 1.0), rate=0.5)
    return problem.refine(np.array(rules, float), np.array([0]), np.random.default_rng(0))


@pytest.mark.parametrize(
    ("sender", "accept_below", "completion", "new_sender", "new_accept_below"),
    [
        pytest.param([0, 0.5, 2, 9], 9, [9, 1], [0, 0.75, 2, 9], 9, id="the best site was outside the margin"),
        pytest.param([0, 2, 6, 9], 9, [9, 1], [0, 2, 5, 9], 9, id="it should have been sent"),
        pytest.param([0, 2, 2, 9], 0.5, [9, 1], [0, 2, 2, 9], 0.75, id="it should have been received"),
        pytest.param([0, 2, 2, 9], 9, [2, 1.5], [0, 2, 3, 9], 5, id="it should have stayed"),
        pytest.param([1, 2, 2, 9], 9, [9, 1], [1, 2, 2, 9], 9, id="all was well"),
    ],
)  # fmt: skip
def test_point_based_rules_move_the_threshold_at_fault(
    sender, accept_below, completion, new_sender, new_accept_below
):
    after = lesson([sender, [0, 0, 0, accept_below]], [4, 1], completion)
    assert after.tolist() == [new_sender, [0, 0, 0, new_accept_below]]


def test_a_margin_that_lets_in_a_worse_site_narrows():
    assert lesson([[1, 3, 0, 9]] * 3, [9, 1, 2], [9, 1, 2])[0, 1] == 2


def made_up(seed, migration):
    random = np.random.default_rng(seed)
    loads = random.uniform(0, 1.5, (1500, 5))
    return Cases(loads, loads, np.exp(loads + random.normal(0, 0.1, loads.shape)), migration)


def test_a_costly_move_is_learned_to_be_made_less_often():
    rules, fresh = learn_rules(made_up(0, 2.0), 60_000), made_up(1, 2.0)
    learned, obvious = fresh.outcomes(rules), fresh.outcomes(least_index(5))
    assert learned.moved.mean() < obvious.moved.mean() / 2
    assert obvious.speed_up.mean() < 1 < learned.speed_up.mean()
    assert (learned.speed_up <= fresh.best_possible().speed_up + 1e-9).all()


def test_the_policy_file_holds_the_rules():
    rules = Migration(made_up(0, 0.1)).create(np.random.default_rng(0))
    assert (
        rules_of(as_policy(rules, list("abcde"), "arg_site"), list("edcba")) == rules[::-1]
    ).all()


def test_breeding_leaves_the_parents_as_they_were():
    problem, random = Migration(made_up(0, 0.1)), np.random.default_rng(0)
    parents = np.array([problem.create(random), problem.create(random)])
    before = parents.copy()
    for _ in range(100):
        children = problem.breed(*parents, random)
        assert not np.array_equal(children[0], parents[0])
        assert len(children) == 1 or sum(children) == pytest.approx(parents.sum(axis=0))
    assert (parents == before).all()
