"""The engine against queueing theory, and against Nginx's documented bookkeeping."""

import numpy as np
import pytest

from harvest.balancing.policy import catalogue
from harvest.balancing.policy.programs import program_for
from harvest.balancing.sim import engine
from harvest.balancing.sim.inversion import invert
from harvest.balancing.sim.models import ServerModel


def serve(models, arrival, work, changes=(), rules=(0, 0, 10, 0), patience=np.inf, **limits):
    count = len(arrival)
    width = len(models)
    names = list(map(str, range(width)))
    requests = engine.plain_requests(
        np.array(arrival, float), np.array(work, float), np.zeros(count, np.int64)
    )
    return engine.replay(
        requests._replace(patience=np.full(count, float(patience))),
        engine.Servers(
            models=np.array(models, float),
            work=np.ones((width, 1)),
            changes=np.array(changes, float).reshape(-1, 3),
            bottleneck=np.zeros(2),
            most_open=500,
        ),
        engine.no_failures(width),
        engine.Proxy(np.array([rules] * width), limits=np.array([engine.Limits(**limits)])),
        program_for(catalogue.round_robin(dict.fromkeys(names, 1)), names),
        seed=0,
    )


@pytest.mark.parametrize(
    ("model", "rate", "mean"),
    [
        (ServerModel(workers=1), 0.5, 2),
        (ServerModel(workers=2), 1, 4 / 3),
        (ServerModel(cores=1, share=1), 0.5, 2),
        (ServerModel(delay=0.2), 2, 1 / 0.6),
    ],
)
def test_means_match_theory_and_inversion_recovers_the_work(model, rate, mean):
    random = np.random.default_rng(0)
    arrival, work = random.exponential(1 / rate, 200_000).cumsum(), random.exponential(1, 200_000)
    latency = serve([model], arrival, work).latency
    assert latency.mean() == pytest.approx(mean, rel=0.02)
    assert np.abs(invert(model, arrival, arrival + latency) - work).max() < 1e-6


def test_a_pause_holds_work_and_a_slow_spell_stretches_it():
    changes = [(0.5, 0, 0), (2.5, 0, 0.5)]
    assert serve([ServerModel()], [0], [1], changes).latency[0] == 3.5


def test_a_refusal_is_retried_and_ejects_the_server_for_fail_timeout():
    arrival, changes = np.arange(100.0, 120), [(0, 0, engine.STOPPED), (100.5, 0, 1)]
    outcome = serve([ServerModel()] * 2, arrival, [0.1] * 20, changes, rules=(0, 1, 10, 0))
    assert not outcome.failed.any()
    assert outcome.server[0] == 0
    assert set(outcome.server[1:11]) == {1}
    assert set(outcome.server[11:]) == {0, 1}


def test_time_outs_are_retried_and_an_impatient_client_is_not():
    assert serve([ServerModel()] * 2, [0], [5], timeout=2.0).latency[0] == 4
    gone = serve([ServerModel(workers=1)], [0, 2], [3, 0.5], patience=1.6)
    assert gone.failed.tolist() == [True, False]
    assert gone.latency.tolist() == [1.6, 1.5]


def test_a_queue_past_the_limit_ends_the_replay():
    assert serve([ServerModel(workers=1)], np.arange(2000.0), [2] * 2000).burst


def behind_workers(rules, changes=(), **counts):
    """200 long requests at once, to two servers under least_conn."""
    names = ["a", "b"]
    return engine.replay(
        engine.plain_requests(100 + np.arange(200) / 1000, np.full(200, 5.0), np.zeros(200, int)),
        engine.Servers(
            np.array([ServerModel()] * 2),
            np.ones((2, 1)),
            np.array(changes, float).reshape(-1, 3),
            np.zeros(2),
            500,
        ),
        engine.no_failures(2),
        engine.Proxy(np.array([rules] * 2, float), **counts),
        program_for(catalogue.least_conn(dict.fromkeys(names, 1)), names),
        0,
    )


@pytest.mark.parametrize(
    ("workers", "limiters", "answered"), [(1, 0, 6), (4, 0, 24), (1, 4, 24), (4, 1, 6)]
)
def test_max_conns_counts_for_each_limiter(workers, limiters, answered):
    outcome = behind_workers((0, 0, 10, 3), workers=workers, limiters=limiters)
    assert (~outcome.failed).sum() == answered


@pytest.mark.parametrize(("limiters", "refused"), [(0, 1), (4, 4)])
def test_each_limiter_finds_a_dead_server_for_itself(limiters, refused):
    outcome = behind_workers((0, 1, 10, 0), [(0, 0, engine.STOPPED)], limiters=limiters)
    assert (outcome.server == 0).sum() == refused


def test_limiters_share_the_policys_view():
    def widest_gap(**counts):
        chosen = behind_workers((0, 0, 10, 0), **counts).server
        return np.abs(np.where(chosen == 0, 1, -1).cumsum()).max()

    assert widest_gap(limiters=8) == 1
    assert widest_gap(workers=8) > 1
