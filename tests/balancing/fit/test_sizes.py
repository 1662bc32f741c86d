"""Work is carried from one server to another by what the log shows, and not by its noise."""

import numpy as np
import pytest

from harvest.balancing.fit.dealing import deal
from harvest.balancing.fit.sizes import find_sizes

COUNT = 8000
SERVER = np.arange(COUNT) % 2
KIND = np.arange(COUNT) // 2 % 2


def sizes_of(table, hiccups=0.0):
    random = np.random.default_rng(0)
    work = np.array(table)[SERVER, KIND] * random.lognormal(0, 0.5, COUNT)
    work[(SERVER == 0) & (random.random(COUNT) < hiccups)] *= 10
    return work, find_sizes(work, SERVER, KIND, servers=2, kinds=2)


def test_servers_that_differ_only_in_speed_share_everything_else():
    _, sizes = sizes_of([[1, 3], [2, 6]])
    slower, also_slower = sizes.scale[1] / sizes.scale[0]
    assert slower == pytest.approx(2, rel=0.04)
    assert slower == pytest.approx(also_slower)
    assert (sizes.shape == 1).all()


def test_classes_may_suit_servers():
    _, sizes = sizes_of([[1, 3], [2, 1]])
    assert sizes.scale[1] / sizes.scale[0] == pytest.approx([2, 1 / 3], rel=0.05)


def test_a_class_that_a_server_never_saw_is_uncertain_there():
    random = np.random.default_rng(0)
    server = random.integers(3, size=COUNT)
    kind = np.where(server == 2, 0, KIND)
    work = np.array([[1, 3], [2, 1], [1, 1]])[server, kind] * random.lognormal(0, 0.5, COUNT)
    error = find_sizes(work, server, kind, servers=3, kinds=2).cell_error
    assert error[2, 1] > 0.3
    assert error[2, 0] < 0.03


def test_one_servers_long_tail_stays_its_own():
    work, sizes = sizes_of([[1, 1], [1, 1]], hiccups=0.03)
    assert sizes.size * sizes.scale[SERVER, KIND] * sizes.shape[
        SERVER, sizes.band
    ] == pytest.approx(work)
    for server in (0, 1):
        carried = sizes.size * sizes.scale[server, KIND] * sizes.shape[server, sizes.band]
        assert carried.mean() == pytest.approx(work[server == SERVER].mean(), rel=0.02)


def test_dealing_uses_every_place_of_a_class_before_any_twice():
    kind = np.array([0, 1, 1, 0, 1])
    wanted = np.array([1] * 6 + [0] * 2 + [2] * 5)
    places = deal(wanted, kind, np.random.default_rng(0)).tolist()
    assert sorted(places[:6]) == [1, 1, 2, 2, 4, 4]
    assert sorted(places[6:8]) == [0, 3]
    assert sorted(places[8:]) == [0, 1, 2, 3, 4]
