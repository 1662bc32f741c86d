import numpy as np
import pytest

from harvest.learners.teacher import Schedule, Vectors, search

BEST = np.array([1.0, -2.0, 0.5, 3.0])


class Bowl:
    """Each case has its own optimum, and those average to BEST."""

    def __init__(self, noise, cases=5000):
        offsets = np.random.default_rng(0).normal(0, noise, (cases, len(BEST)))
        self.optima, self.tests = BEST + offsets - offsets.mean(axis=0), 0
        self.problem = Vectors(np.zeros(len(BEST)), 2.0, cases, self.test)

    def test(self, candidate, cases):
        self.tests += len(cases)
        return -((candidate - self.optima[cases]) ** 2).sum(axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_the_best_mean_through_noise_within_its_budget(seed):
    bowl = Bowl(noise=1)
    history = search(bowl.problem, 100_000, seed)
    assert history[-1].best == pytest.approx(BEST, abs=0.2)
    assert 99_000 < history[-1].tests == bowl.tests <= 100_000


def test_the_scheduler_tests_where_results_are_noisy_and_generates_where_they_are_not():
    exact, noisy = (search(Bowl(noise).problem, 50_000) for noise in (0, 3))
    assert len(exact) > 2 * len(noisy)
    assert noisy[-1].cases > 4 * noisy[0].cases


def test_a_given_candidate_is_kept_until_it_is_beaten():
    assert (search(Bowl(0).problem, 5000, given=[BEST])[-1].best == BEST).all()


def test_lessons_improve_a_newcomer_and_count_as_tests():
    bowl, taught = Bowl(noise=1), []

    def refine(candidate, cases, random):
        taught.extend(cases)
        return bowl.optima[cases].mean(axis=0)

    last = search(bowl.problem, 3000, refine=refine)[-1]
    assert last.best == pytest.approx(BEST, abs=0.15)
    assert last.tests == bowl.tests + len(taught) <= 3000


def test_one_exact_case_is_a_plain_optimisation_and_a_seed_repeats():
    first, again = (search(Bowl(0, cases=1).problem, 600, 7)[-1].best for _ in range(2))
    assert first == pytest.approx(BEST, abs=0.05)
    assert (first == again).all()


def test_a_budget_too_small_for_a_generation_is_refused():
    with pytest.raises(ValueError, match="needs 40 tests"):
        search(Bowl(0).problem, 39, schedule=Schedule(pool=4, survivors=2, least_cases=10))
