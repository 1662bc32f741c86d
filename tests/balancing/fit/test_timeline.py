"""What is read from a log before any model: times, classes, stretches and clients' patience."""

import numpy as np
import pytest

from harvest.balancing.fit.clock import scatter_over_seconds, spread_over_seconds
from harvest.balancing.fit.patience import draw_patience, uncensored
from harvest.balancing.fit.stretches import MOST_REQUESTS, MOST_STRETCHES
from harvest.balancing.fit.timeline import read_timeline
from harvest.lab.balancing.calibration.sites import Server
from harvest.lab.balancing.calibration.software import Pool

A, B = "192.0.2.1:80", "192.0.2.2:80"
EPOCH = 1_800_000_000
CONFIG = f"""
    log_format f '$msec "$request" $status $request_time "$upstream_addr" "$upstream_response_time"';
    upstream app {{ server {A}; server {B}; }}
"""


def line(end, took=0.05, request="GET /", status=200, servers=A, times="0.050"):
    return f'{EPOCH + end:.3f} "{request} HTTP/1.1" {status} {took:.3f} "{servers}" "{times}"\n'


def test_a_clock_of_whole_seconds_keeps_the_second_and_the_order():
    end = np.array([5.9, 5.1, 7.3])
    assert spread_over_seconds(end).tolist() == [5.75, 5.25, 7.5]
    assert spread_over_seconds(end, others=np.array([5.2, 5.3])).tolist() == [5.875, 5.125, 7.5]
    scattered = scatter_over_seconds(end, np.random.default_rng(0))
    assert np.floor(scattered).tolist() == [5, 5, 7]
    assert scattered[1] < scattered[0]


def test_retries_slow_clients_and_refusals(read_log):
    lines = [
        line(1, took=0.3, servers=f"{A}, {B}", times="0.100, 0.200"),
        line(3, took=0, status=502, servers="app", times="0.000"),
        line(5, took=1, request="POST /", times="0.050"),
    ]
    timeline = read_timeline(read_log(CONFIG, "".join(lines)))
    assert timeline.server.tolist() == [0, -1, 0]
    assert timeline.outside[[0, 2]] == pytest.approx([0, 0.95], abs=0.001)
    assert timeline.attempts.request.tolist() == [0, 0, 2]
    assert timeline.attempts.failed.tolist() == [True, False, False]
    assert timeline.attempts.duration == pytest.approx([0.1, 0.2, 0.05], abs=0.001)


def test_a_request_that_was_logged_as_taking_no_time_has_some_work(read_log):
    text = "".join(line(end, took=0, times="0.000") for end in range(100))
    duration = read_timeline(read_log(CONFIG, text)).attempts.duration
    assert 0 < duration.min() < duration.max() <= 0.0005


def test_one_client_that_left_last_does_not_speak_for_all(read_log):
    lines = [*map(line, range(1000)), line(1001, took=1, status=499, times="1.000")]
    timeline = read_timeline(read_log(CONFIG, "".join(lines)))
    assert np.isfinite(draw_patience(timeline, np.random.default_rng(0))).mean() < 0.1


def test_rare_classes_are_one_kind(read_log):
    requests = ["GET /items"] * 100 + ["GET /rare"] * 30 + ["PUT /rare"] * 30
    text = "".join(line(end, request=request) for end, request in enumerate(requests))
    timeline = read_timeline(read_log(CONFIG, text))
    assert sorted(np.bincount(timeline.kind)) == [60, 100]


def test_a_long_log_is_sampled_from_all_over(read_log):
    count = 2 * MOST_REQUESTS
    timeline = read_timeline(read_log(CONFIG, "".join(line(n / 100) for n in range(count))))
    assert len(timeline.arrival) == MOST_REQUESTS
    assert (timeline.phase == 0).sum() == MOST_STRETCHES
    assert np.ptp(timeline.arrival) > 0.95 * count / 100


def test_patience_and_the_work_that_went_on_after_clients_left(log_of):
    """Three clients in ten leave, after 0.05 to 0.15 s."""
    idle = Server(Pool(100), [1])
    timeline = read_timeline(log_of(idle, idle, load=0.05, impatient=0.3, patience=0.1))
    random = np.random.default_rng(0)
    patience = draw_patience(timeline, random)
    assert np.isfinite(patience).mean() == pytest.approx(0.3, abs=0.04)
    assert np.median(patience[np.isfinite(patience)]) == pytest.approx(0.1, rel=0.1)
    assert timeline.attempts.duration.mean() < 0.095
    assert uncensored(timeline.attempts, random).mean() == pytest.approx(0.1, rel=0.04)
