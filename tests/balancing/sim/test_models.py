"""Each kind of server's law, worked out on paper."""

import numpy as np
import pytest

from harvest.balancing.sim.inversion import invert, loads_seen
from harvest.balancing.sim.models import (
    ServerModel,
    crowded_work,
    regressor,
    response,
    service_start,
    uncrowded_work,
)

POOL = ServerModel(workers=2)
SHARING = ServerModel(cores=2, share=0.5)
CROWDING = ServerModel(knee=1, power=2, gain=0.5, delay=0.1, ceiling=4)


@pytest.mark.parametrize(
    ("model", "load", "stretch", "wait"),
    [
        (ServerModel(), 100, 1, 0),
        (POOL, 1, 1, 0),
        (POOL, 4, 1, 3 / 2 * 0.2),
        (SHARING, 1, 1, 0),
        (SHARING, 5, 3, 0),
        (CROWDING, 1, 1, 0),
        (CROWDING, 3, 3, 0.4),
        (CROWDING, 50, 5.5, 0.9),
        (ServerModel(workers=2, cores=1, share=1), 3, 2, 0.4),
    ],
)
def test_what_a_request_can_expect(model, load, stretch, wait):
    assert response(model, load, mean_work=0.2) == pytest.approx((stretch, wait))


def test_crowding_can_be_undone():
    assert crowded_work(CROWDING, 2, load=3) == pytest.approx(6.4)
    assert uncrowded_work(CROWDING, 6.4, load=3) == pytest.approx(2)


@pytest.mark.parametrize(("model", "parameter"), [(SHARING, "share"), (CROWDING, "gain")])
def test_fitting_regresses_on_what_stretches_a_request(model, parameter):
    loads = np.arange(8)
    fitted = 1 + getattr(model, parameter) * regressor(model, parameter, loads)
    assert fitted == pytest.approx([response(model, load, 1).stretch for load in loads])


def test_only_a_pool_makes_requests_wait():
    times = np.array([0.0]), np.array([5.0]), np.array([2.0])
    assert service_start(POOL, *times) == 3
    assert service_start(SHARING, *times) == 0


def test_the_same_times_mean_other_work_on_another_kind_of_server():
    start, end = np.array([0.0, 1.0]), np.array([3.0, 4.0])
    assert [seen.tolist() for seen in loads_seen(start, end)] == [[0, 1], [1, 0]]
    assert invert(ServerModel(), start, end).tolist() == [3, 3]
    assert invert(ServerModel(workers=1), start, end).tolist() == [3, 1]
    assert invert(ServerModel(cores=1, share=1), start, end).tolist() == [2, 2]
    assert invert(ServerModel(delay=0.5), start, end).tolist() == [3, 2.5]
