"""Fitting finds what a simulated site was made of."""

import numpy as np
import pytest

from harvest.balancing.fit.bottleneck import find_bottleneck
from harvest.balancing.fit.proxies import proxy_for
from harvest.balancing.fit.routing import find_routing
from harvest.balancing.fit.timeline import read_timeline
from harvest.balancing.fit.upstream_model import UpstreamModel
from harvest.balancing.policy.programs import program_for
from harvest.balancing.policy.specs import BALANCERS
from harvest.balancing.sim import engine
from harvest.lab.balancing.calibration.sites import Database, Server, Spell
from harvest.lab.balancing.calibration.software import Linear, Pool, Sharing, Stack


def server(software, slowness=1, **settings):
    return Server(software, [slowness], **settings)


def unfitted(log):
    return UpstreamModel(read_timeline(log), len(log.servers), log.upstream.next_upstream)


def fitted(log):
    model = unfitted(log)
    model.fit(find_routing(log, model).routing)
    return model


def best(model):
    return [posterior.best for posterior in model.posteriors.values()]


@pytest.mark.parametrize(
    "settings", [{}, {"method": "least_conn"}, {"whole_seconds": True}], ids=str
)
def test_pools_are_counted_and_their_work_is_recovered(log_of, settings):
    model = fitted(log_of(server(Pool(2)), server(Pool(4), slowness=2), **settings))
    assert [fit.model.workers for fit in best(model)] == [2, 4]
    assert model.mean_work()[:, 0] == pytest.approx([0.1, 0.2], rel=0.05)


def test_servers_of_different_families_are_told_apart(log_of):
    model = fitted(log_of(server(Pool(3)), server(Sharing(3)), server(Linear(4)), requests=9000))
    pool, sharing, linear = (fit.model for fit in best(model))
    assert (pool.family, pool.workers) == ("pool", 3)
    assert (sharing.family, sharing.cores) == ("sharing", 3)
    assert linear.family == "crowding"
    assert linear.gain == pytest.approx(1 / 4, rel=0.2)


def test_crowding_that_adds_seconds_is_told_from_crowding_that_multiplies(read_log):
    """Each open request adds 10 ms, to quick and slow requests alike."""
    random = np.random.default_rng(0)
    ends = []
    lines = []
    for now in random.exponential(1 / 30, 3000).cumsum():
        path, work = ("/quick", 0.02) if random.random() < 0.5 else ("/slow", 0.3)
        ends = [end for end in ends if end > now]
        took = work * random.lognormal(0, 0.1) + 0.01 * len(ends)
        ends.append(now + took)
        lines.append(
            f'{1.8e9 + now + took:.3f} "GET {path} HTTP/1.1" 200 {took:.3f} 192.0.2.1:80\n'
        )
    config = """log_format f '$msec "$request" $status $request_time $upstream_addr';"""
    (fit,) = best(fitted(read_log(config, "".join(sorted(lines)))))
    assert fit.model.delay == pytest.approx(0.01, rel=0.1)


def test_no_model_leaves_a_request_without_work(log_of):
    """A pool cannot explain the requests that a stack lets jump the queue."""
    model = fitted(log_of(server(Stack(2)), server(Stack(2)), whole_seconds=True, requests=2000))
    for posterior in model.posteriors.values():
        assert min(fit.work.min() for fit in posterior.fits) > 0


def test_a_limit_that_the_log_never_met_stays_uncertain(log_of):
    model = fitted(log_of(server(Pool(50)), server(Pool(50)), load=0.05, requests=2000))
    peak = model.load.max()
    workers = {model.rerun(seed).servers.models[0, 0] for seed in range(30)}
    assert len(workers) > 1
    assert np.median(list(workers)) > peak


def test_a_slow_spell_is_found_with_its_speed(log_of):
    slowed = server(Pool(4), spells=[Spell(0.4, 0.7, speed=0.5)])
    model = fitted(log_of(slowed, server(Pool(4)), load=0.4))
    slow, steady = (fit.incidents for fit in best(model))
    began, ended = np.quantile(model.timeline.arrival, [0.4, 0.7])
    assert slow.since[1:] == pytest.approx([began, ended], abs=3)
    assert slow.speeds == pytest.approx([1, 0.5, 1], rel=0.1)
    assert steady.is_steady


@pytest.mark.parametrize(("fault", "speed"), [("reset", engine.STOPPED), ("error", engine.BROKEN)])
def test_an_outage_is_replayed_as_nginx_met_it_and_is_no_chance_of_failure(log_of, fault, speed):
    failing = server(Pool(4), spells=[Spell(0.4, 0.5, fault=fault)])
    model = unfitted(log_of(failing, server(Pool(4)), load=0.3))
    assert len(model.known[0].outages) == 1
    assert model.known[0].outage_speed == speed
    assert not model.failures.chance.any()


@pytest.mark.parametrize(("fault", "retried"), [("reset", 1), ("error", 0)])
def test_stray_failures_get_their_chance_and_their_retries(log_of, fault, retried):
    flaky = server(Pool(4), fault=fault, fault_chance=0.05)
    failures = unfitted(log_of(flaky, server(Pool(4)), load=0.5)).failures
    assert failures.chance[:, 0] == pytest.approx([0.05, 0], abs=0.012)
    assert failures.retried[0, 1] == retried


def test_shedding_is_a_chance_that_rises_with_load(log_of):
    shedding = server(Pool(2), sheds_at=6)
    chance = unfitted(log_of(shedding, server(Pool(2)))).failures.chance[0]
    assert chance[:4].max() < 0.01
    assert chance[6] > 0.8


@pytest.mark.parametrize("database", [None, Database(Sharing(3), share=0.5)])
def test_a_bottleneck_is_found_only_where_there_is_one(log_of, database):
    log = log_of(*[server(Pool(16))] * 3, load=0.1, database=database)
    model = fitted(log)
    program = program_for(BALANCERS["random"](dict.fromkeys(log.servers, 1)), log.servers)
    find_bottleneck(model, None, program, proxy_for(log))
    assert (model.bottleneck.delay > 0) == (database is not None)


@pytest.mark.parametrize("workers", [2, 6])
def test_busy_workers_are_read_from_the_evenness_of_the_load(log_of, workers):
    log = log_of(*[server(Pool(4))] * 3, method="round_robin", nginx_workers=workers)
    found = find_routing(log, unfitted(log))
    assert workers in found.workers
    assert len(found.workers) <= 2
    assert found.routing is None


@pytest.mark.parametrize(("method", "found"), [("least_conn", "least_conn"), ("random", None)])
def test_an_unknown_method_is_recognised(log_of, method, found):
    log = log_of(*[server(Pool(4))] * 3, method=method, method_is_known=False)
    routing = find_routing(log, unfitted(log)).routing
    assert (routing and routing.name) == found


def test_reruns_keep_the_logged_work_and_odd_ones_deal_it_again(log_of):
    model = unfitted(log_of(server(Pool(50)), server(Pool(50)), load=0.05))
    kept, dealt = (model.rerun(seed).requests.size for seed in (0, 1))
    assert np.corrcoef(kept, model.timeline.latency)[0, 1] > 0.99
    assert abs(np.corrcoef(dealt, model.timeline.latency)[0, 1]) < 0.05
    assert dealt.mean() == pytest.approx(kept.mean(), rel=0.005)
    assert np.array_equal(dealt, model.rerun(1).requests.size)
