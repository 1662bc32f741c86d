"""Each step of a replay, taken by hand. The steps run as Python here, so nothing is compiled."""

import numpy as np
import pytest

from harvest.balancing.policy import catalogue
from harvest.balancing.policy.memory import AVERAGE, CONNECTIONS, FAILURES
from harvest.balancing.policy.programs import program_for
from harvest.balancing.sim import steps
from harvest.balancing.sim.inputs import (
    BACKUP,
    BROKEN,
    DOWN,
    NO_SERVER,
    RETRY_ALL,
    RETRY_IDEMPOTENT,
    RETRY_NONE,
    STOPPED,
    Limits,
    Proxy,
    ServerLine,
    Servers,
    no_failures,
    plain_requests,
)
from harvest.balancing.sim.models import ServerModel
from harvest.balancing.sim.state import before_first_event

PLAIN = ServerLine()
UNLIMITED = ServerModel()
NO_LIMITS = Limits()


def site(
    lines=(PLAIN, PLAIN),
    model=UNLIMITED,
    limits=(NO_LIMITS,),
    policy=catalogue.least_conn,
    requests=(),
    servers=(),
    failures=(),
    **processes,
):
    """A replay of 20 requests that come at time 0, each with one second of work."""
    width = len(lines)
    names = [str(server) for server in range(width)]
    given = plain_requests(np.zeros(20), np.ones(20), np.zeros(20, int))
    fleet = Servers(
        np.array([model] * width), np.ones((width, 1)), np.zeros((0, 3)), np.zeros(2), 9
    )
    return before_first_event(
        given._replace(**dict(requests)),
        fleet._replace(**dict(servers)),
        no_failures(width)._replace(**dict(failures)),
        Proxy(np.array(lines), limits=np.array(limits), **processes),
        program_for(policy(dict.fromkeys(names, 1)), names),
    )


def send(replay, server, now=0.0):
    request = steps.arrive(replay)
    steps.serve(replay, request, server, now)
    return request


def choice(replay, now=0.0):
    return steps.dispatch(replay, steps.arrive(replay), now)


def after_arrivals(replay):
    """The next event, if no more requests came."""
    replay.counters.arrivals = len(replay.requests.arrival)
    return steps.next_event(replay)


def refusal(replay, server, now=0.0):
    replay.fleet.states[server].speed = STOPPED
    send(replay, server, now)
    replay.fleet.states[server].speed = 1
    return steps.fail(replay, now)


# next_event


def test_at_one_moment_a_finish_comes_first_and_a_failure_last():
    replay = site(
        limits=[Limits(timeout=1)],
        requests={"arrival": np.array([0, 0, 1.0]), "size": np.array([1, 5, 5.0])},
        servers={"changes": np.array([(1, 0, 0.5)])},
    )
    send(replay, 0)
    send(replay, 1)
    assert steps.next_event(replay) == (steps.FINISH, 1)
    steps.finish(replay, 1)
    assert steps.next_event(replay) == (steps.SPEED_CHANGE, 1)
    steps.change_speed(replay, 1)
    assert steps.next_event(replay) == (steps.ARRIVAL, 1)
    steps.arrive(replay)
    assert steps.next_event(replay) == (steps.FAILURE, 1)


# arrive


def test_requests_arrive_in_order_at_any_worker():
    np.random.seed(0)
    replay = site(workers=1, limiters=3)
    assert [steps.arrive(replay) for _ in range(20)] == list(range(20))
    assert {(at.worker, at.limiter) for at in replay.connections} == {(0, 0), (0, 1), (0, 2)}


# dispatch


def test_the_policy_sees_open_connections():
    replay = site()
    send(replay, 0)
    assert [choice(replay), choice(replay)] == [1, 1]


def test_a_logged_route_binds_only_the_first_attempt():
    replay = site(requests={"route": np.full(20, 1)})
    assert choice(replay) == 1
    failure = refusal(replay, 1)
    assert steps.retry(replay, failure)
    assert steps.dispatch(replay, failure.request, 0) == 0


def test_a_backup_serves_only_when_the_primaries_are_full_and_then_nobody_does():
    replay = site([ServerLine(DOWN), ServerLine(max_conns=1), ServerLine(BACKUP, max_conns=1)])
    for server in (1, 2):
        assert choice(replay) == server
        send(replay, server)
    request = steps.arrive(replay)
    assert steps.dispatch(replay, request, 0) == NO_SERVER
    assert replay.outcome.failed[request]


def test_a_server_at_max_fails_is_left_out_until_it_has_rested():
    replay = site([ServerLine(max_fails=2, fail_timeout=10), PLAIN])
    send(replay, 1)
    refusal(replay, 0, 100.5)
    assert choice(replay, 100.5) == 0
    refusal(replay, 0, 100.5)
    assert choice(replay, 110.9) == 1
    assert replay.counters.ejected == 1

    # It then gets one attempt, and is out again until that one is answered.
    assert choice(replay, 111) == 0
    steps.finish(replay, 1)
    send(replay, 0, 111)
    assert [choice(replay, 111), replay.counters.ejected] == [1, 2]
    steps.finish(replay, 112)
    assert {choice(replay, 112), choice(replay, 112)} == {0, 1}


def test_a_lone_server_is_never_left_out():
    replay = site([ServerLine(max_fails=1, fail_timeout=10)])
    refusal(replay, 0)
    assert choice(replay) == 0


# serve


@pytest.mark.parametrize(
    ("model", "finishes"),
    [
        (ServerModel(), [1, 1]),
        (ServerModel(workers=1), [1, 2]),
        (ServerModel(cores=1, share=1), [2, 2]),
        (ServerModel(gain=0.5, delay=0.25), [1, 1.75]),
    ],
)
def test_two_requests_on_each_kind_of_server(model, finishes):
    replay = site(model=model)
    send(replay, 0)
    send(replay, 0)
    assert replay.outcome.load[:2].tolist() == [0, 1]
    for expected in finishes:
        assert after_arrivals(replay) == (steps.FINISH, expected)
        steps.finish(replay, expected)
    assert after_arrivals(replay)[0] == steps.NOTHING_LEFT


def test_a_bottleneck_counts_the_requests_of_all_servers():
    replay = site(servers={"bottleneck": np.array([0, 0.5])})
    send(replay, 0)
    send(replay, 1)
    steps.finish(replay, 1)
    assert after_arrivals(replay) == (steps.FINISH, 1.5)


@pytest.mark.parametrize(("server", "done"), [(0, 1), (1, 4)])
def test_an_attempt_stalls_on_a_server_that_is_prone_to_it(server, done):
    stalls = np.tile([0.5, 3], (20, 1, 1))
    replay = site(requests={"stalls": stalls}, servers={"proneness": np.array([0.4, 0.6])})
    send(replay, server)
    assert after_arrivals(replay) == (steps.FINISH, done)


def test_each_location_has_its_own_time_out():
    replay = site(limits=[Limits(0.25), Limits(0.5)], requests={"location": np.full(20, 1)})
    send(replay, 0)
    assert after_arrivals(replay) == (steps.FAILURE, 0.5)


# finish


def test_an_answer_is_timed_and_learned_from_and_cancels_its_time_out():
    replay = site(limits=[Limits(timeout=60)], policy=catalogue.least_time)
    request = send(replay, 1, now=2)
    steps.finish(replay, 3)
    assert (replay.outcome.latency[request], replay.outcome.failed[request]) == (3, False)
    assert replay.balancer.memories[0, [CONNECTIONS, AVERAGE], 1].tolist() == [0, 1]
    assert after_arrivals(replay)[0] == steps.NOTHING_LEFT


def test_a_server_works_on_after_a_time_out_and_its_answer_is_lost():
    replay = site(limits=[Limits(timeout=0.25)])
    request = send(replay, 0)
    steps.fail(replay, 0.25)
    assert after_arrivals(replay) == (steps.FINISH, 1)
    steps.finish(replay, 1)
    assert (replay.outcome.latency[request], replay.outcome.failed[request]) == (0.25, True)


# fail


@pytest.mark.parametrize(
    ("speed", "chance", "timeout", "patience", "ending", "time", "fails"),
    [
        (STOPPED, 0, 60, 60, steps.REFUSED, 0, 1),
        (BROKEN, 0, 60, 60, steps.ERRED, 0, 0),
        (1, 1, 0.5, 60, steps.FAILED, 0.5, 1),
        (1, 1, 0.25, 60, steps.TIMED_OUT, 0.25, 1),
        (1, 0, 0.25, 0.25, steps.ABANDONED, 0.25, 0),
    ],
)
def test_how_an_attempt_fails_and_whether_the_server_is_blamed(
    speed, chance, timeout, patience, ending, time, fails
):
    replay = site(
        limits=[Limits(timeout)],
        policy=catalogue.least_time,
        requests={"patience": np.full(20, patience)},
        failures={
            "chance": np.full((2, 1), chance),
            "durations": np.full((2, 1), 0.5),
            "counted": np.ones((2, 2)),
        },
    )
    replay.fleet.states[0].speed = speed
    request = send(replay, 0)
    assert after_arrivals(replay) == (steps.FAILURE, time)
    assert steps.fail(replay, time)[:3] == (request, 0, ending)
    assert (replay.peers.records[0, 0].fails, replay.peers.records[0, 0].conns) == (fails, 0)
    assert (replay.balancer.memories[0, FAILURES, 0] > 0) == (ending != steps.ABANDONED)


# retry


@pytest.mark.parametrize(
    ("ending", "idempotent", "limits", "retried"),
    [
        (steps.REFUSED, False, Limits(), True),
        (steps.REFUSED, True, Limits(tries=1), False),
        (steps.REFUSED, True, Limits(tries=2), True),
        (steps.REFUSED, True, Limits(deadline=2), False),
        (steps.REFUSED, True, Limits(deadline=3), True),
        (steps.TIMED_OUT, True, Limits(retries_timeouts=RETRY_NONE), False),
        (steps.TIMED_OUT, True, Limits(retries_timeouts=RETRY_IDEMPOTENT), True),
        (steps.TIMED_OUT, False, Limits(retries_timeouts=RETRY_IDEMPOTENT), False),
        (steps.TIMED_OUT, False, Limits(retries_timeouts=RETRY_ALL), True),
        (steps.FAILED, True, Limits(), True),
        (steps.FAILED, False, Limits(), False),
        (steps.ERRED, True, Limits(), False),
        (steps.ABANDONED, True, Limits(), False),
    ],
)
def test_which_failures_are_retried(ending, idempotent, limits, retried):
    replay = site(
        limits=[limits],
        requests={"idempotent": np.full(20, idempotent)},
        failures={"retried": np.tile([0.4, 0.6], (2, 1))},
    )
    failure = refusal(replay, 0, now=2)._replace(ending=ending, luck=0.5)
    assert steps.retry(replay, failure) == retried
    assert replay.outcome.failed[failure.request] != retried


def test_retries_try_each_server_once():
    replay = site([PLAIN] * 11)
    for state in replay.fleet.states:
        state.speed = STOPPED
    request = steps.arrive(replay)
    tried = []
    while (server := steps.dispatch(replay, request, 0)) != NO_SERVER:
        tried.append(server)
        steps.serve(replay, request, server, 0)
        assert steps.retry(replay, steps.fail(replay, 0))
    assert sorted(tried) == list(range(11))
    assert (replay.outcome.attempts[request], replay.outcome.failed[request]) == (11, True)
    assert choice(replay) != NO_SERVER


# change_speed


def test_a_change_of_speed_applies_to_the_work_that_is_left():
    replay = site(servers={"changes": np.array([(0.5, 0, 0.25)])})
    send(replay, 0)
    steps.change_speed(replay, 0.5)
    assert after_arrivals(replay) == (steps.FINISH, 2.5)
