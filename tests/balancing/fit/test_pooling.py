"""What one server's log has shown counts for the others, but never overrules their own."""

import numpy as np
import pytest

from harvest.balancing.fit.fits import Fit, FreeParameter
from harvest.balancing.fit.incidents import Incidents
from harvest.balancing.fit.pooling import draw_fits, learn_from_each_other
from harvest.balancing.fit.posterior import Posterior
from harvest.balancing.sim.models import ServerModel


def fit(free=None, **parameters):
    return Fit(ServerModel(**parameters), np.ones(1), Incidents(), free)


POOL = fit(workers=4)
LARGE_POOL = fit(workers=64)
SHARING = fit(cores=4, share=0.25)
COLLAPSE = fit(FreeParameter("gain", 0.1, 2), knee=10, power=2, gain=0.05)


def posterior(*weighted):
    return Posterior([one for one, _ in weighted], np.array([weight for _, weight in weighted]))


def share_of_sharing(*servers):
    random = np.random.default_rng(0)
    return np.mean([draw_fits(servers, random)[0] is SHARING for _ in range(400)])


def test_an_undecided_server_takes_its_neighbours_family():
    undecided = posterior((POOL, 1.0), (SHARING, 1.0))
    assert share_of_sharing(undecided, posterior((SHARING, 1.0))) > 0.9
    assert share_of_sharing(undecided, posterior((POOL, 1.0))) < 0.1


def test_a_decided_server_keeps_its_own_family():
    assert share_of_sharing(posterior((SHARING, 1.0)), *[posterior((POOL, 1.0))] * 5) == 1


def test_an_undecided_server_leans_to_its_neighbours_size():
    servers = [posterior((POOL, 1.0), (LARGE_POOL, 1.0)), posterior((POOL, 1.0))]
    small, large = learn_from_each_other(servers)[0].support
    assert small > 5 * large
    assert small + large == pytest.approx(2)


def test_a_collapse_that_one_server_proved_is_likelier_for_another():
    doubtful = posterior((POOL, 1.0), (COLLAPSE, 0.2))
    assert learn_from_each_other([doubtful, doubtful])[0].best is POOL
    assert learn_from_each_other([doubtful, posterior((COLLAPSE, 1.0))])[0].best is COLLAPSE


def test_a_drawn_parameter_keeps_the_logged_mean():
    moved = COLLAPSE.perturbed(np.random.default_rng(0))
    assert moved.model.gain != 0.05
    assert moved.work[0] * (1 + 2 * moved.model.gain) == pytest.approx(1 + 2 * 0.05)
