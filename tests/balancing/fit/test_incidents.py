"""Incidents are found where they were put, and not in noise or where load explains them."""

import numpy as np
import pytest

from harvest.balancing.fit.incidents import Incidents, within
from harvest.balancing.fit.outages import find_outages, find_pauses
from harvest.balancing.fit.speeds import find_speeds

COUNT = 3000
TIMES = np.arange(COUNT, dtype=float)
CALM = np.zeros(COUNT, bool)


def noisy_work(seed=0):
    return np.random.default_rng(seed).lognormal(0, 0.6, COUNT)


def test_a_servers_own_clock_follows_its_speed_and_stands_in_a_pause():
    incidents = Incidents(np.array([0.0, 10]), np.array([1, 0.5]), pauses=np.array([[2.0, 5]]))
    assert incidents.own_clock(np.array([1, 4, 6, 14.0])).tolist() == [1, 2, 3, 9]


def test_more_traffic_brings_a_pause_forward_and_keeps_its_length():
    incidents = Incidents(pauses=np.array([[10.0, 13]]), outages=np.array([[20.0, 30]]))
    faster = incidents.at_traffic(2)
    assert faster.pauses.tolist() == [[5, 8]]
    assert faster.outages.tolist() == [[10, 15]]


def test_windows_may_overlap():
    windows = np.array([[3.0, 4], [1, 6]])
    assert within(np.array([0, 1, 5, 6.0]), windows).tolist() == [False, True, True, False]


@pytest.mark.parametrize("seed", range(10))
def test_noise_is_no_change_of_speed(seed):
    assert find_speeds(TIMES, noisy_work(seed), CALM).is_steady


def test_a_model_that_leaves_no_work_has_no_change_of_speed():
    with np.errstate(all="raise"):
        assert find_speeds(TIMES, -noisy_work(), CALM).is_steady


def test_a_slow_spell_ends_even_though_it_left_a_crowd():
    work = noisy_work()
    work[1000:1500] *= 2
    crowded = (TIMES > 1200) & (TIMES < 1600)
    found = find_speeds(TIMES, work, crowded)
    assert found.since == pytest.approx([0, 1000, 1500], abs=20)
    assert found.speeds == pytest.approx([1, 0.5, 1], rel=0.1)


def test_slowness_that_came_with_a_crowd_is_no_incident():
    crowded = (TIMES >= 1000) & (TIMES < 1500)
    assert find_speeds(TIMES, noisy_work() * np.where(crowded, 5, 1), crowded).is_steady


def test_slowness_that_only_crowded_requests_show_is_no_incident():
    """A collapse may begin with a few slow requests that met no crowd."""
    spell = (TIMES >= 1000) & (TIMES < 1500)
    crowded = spell & (TIMES >= 1010) & (TIMES % 10 > 0)
    slow = crowded | (spell & (TIMES < 1010))
    assert find_speeds(TIMES, np.where(slow, 5.0, 1), crowded).is_steady


def paused(seconds):
    """Requests of about 0.1 s, 20 a second, on a server that stands still from 50 s."""
    start = np.random.default_rng(1).exponential(0.05, COUNT).cumsum()
    end = start + 0.1 * noisy_work()
    held = (end > 50) & (start < 50 + seconds)
    return start, np.where(held, end + 50 + seconds - np.maximum(start, 50), end)


def test_a_pause_is_found_unless_it_began_under_too_much_load():
    assert find_pauses(*paused(2), most_load=20) == pytest.approx(np.array([[50, 52]]), abs=0.15)
    assert not len(find_pauses(*paused(2), most_load=-1))
    assert not len(find_pauses(*paused(0), most_load=20))


def test_an_outage_is_a_run_of_failures_too_long_for_chance():
    failed = np.random.default_rng(0).random(COUNT) < 0.05
    assert not len(find_outages(TIMES, TIMES, failed, CALM))
    failed[999:1021] = [False, *[True] * 20, False]
    found = find_outages(TIMES, TIMES, failed, CALM)
    assert found == pytest.approx(np.array([[999.5, 1019.5]]), abs=0.01)
    assert not len(find_outages(TIMES, TIMES, failed, crowded=TIMES == 1000))


def test_an_outage_may_span_the_whole_log():
    found = find_outages(TIMES, TIMES, np.ones(COUNT, bool), CALM)
    assert within(TIMES, found).all()
