import numpy as np
import pytest

from harvest.bandits import vowpal
from harvest.eviction.policy import interpreter as eviction
from harvest.eviction.trace.module_log import Evictions
from harvest.lab.eviction.greedy import train_evictor


def test_it_recovers_linear_costs_from_uneven_exploration_and_exports_them():
    random = np.random.default_rng(0)
    load = random.poisson(2, (4000, 2)).astype(float)
    chosen = (random.random(4000) < 0.2).astype(int)
    truth = np.array([[0.2, 0.1], [0.4, 0.05]])
    cost = truth[chosen, 0] + truth[chosen, 1] * load[np.arange(4000), chosen]
    actions = [[(2 * n, 1.0), (2 * n + 1, load[:, n])] for n in range(2)]
    model = vowpal.fit(actions, chosen, cost, np.where(chosen, 0.2, 0.8))
    weights = model.weights.reshape(2, 2)
    assert weights == pytest.approx(truth, abs=0.005)
    assert model.export_error(weights[:, 0] + weights[:, 1] * load) < 1e-5
    assert model.export_error(weights[:, 0] + 0 * load) > 0.1


def test_the_evictor_learns_to_drop_what_comes_back_last():
    random = np.random.default_rng(0)
    idle = random.integers(1, 1000, (5000, 3)).astype(float)
    counters = dict.fromkeys(eviction.COUNTERS, np.ones_like(idle)) | {"idle": idle}
    gap = random.exponential(idle[:, 0])
    always = np.ones(5000)
    trained = train_evictor(
        Evictions(counters, always / 3, gap, always * 1e6, gap < 0), ["log_idle"]
    )
    assert (eviction.scores(trained.policy, counters).argmin(1) == idle.argmax(1)).all()
    assert trained.export_error < 1e-5
