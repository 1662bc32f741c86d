"""Least connections over pools of workers, in Harvest's replay and in SimPy."""

import time

import numpy as np
import simpy

from harvest.balancing.policy import catalogue
from harvest.balancing.policy.programs import program_for
from harvest.balancing.sim import engine
from harvest.balancing.sim.models import ServerModel

WORKERS, UTILISATION = 4, 0.8


def compare(servers, count=200_000):
    """Requests a second on one core, Harvest's and then SimPy's. Their latencies must agree."""
    random = np.random.default_rng(0)
    arrival = random.exponential(1 / (UTILISATION * WORKERS * servers), count).cumsum()
    size, slowness = random.lognormal(-0.125, 0.5, count), np.linspace(0.7, 1.3, servers)
    rates, means = [], []
    for simulate in (with_harvest, with_simpy):
        seconds = []
        for _ in range(3):
            start = time.thread_time()
            latency = simulate(arrival, size, slowness)
            seconds.append(time.thread_time() - start)
        rates.append(count / min(seconds))
        means.append(np.mean(latency))
    assert abs(means[0] / means[1] - 1) < 0.02, means
    return rates


def with_harvest(arrival, size, slowness):
    count, names = len(arrival), list(map(str, range(len(slowness))))
    models = np.array([ServerModel(workers=WORKERS)] * len(names), float)
    return engine.replay(
        engine.plain_requests(arrival, size, np.zeros(count, np.int64)),
        engine.Servers(models, slowness[:, None].copy(), np.zeros((0, 3)), np.zeros(2), 1000),
        engine.no_failures(len(names)),
        engine.Proxy(np.zeros((len(names), 4))),
        program_for(catalogue.least_conn(dict.fromkeys(names, 1)), names),
        0,
    ).latency


def with_simpy(arrival, size, slowness):
    upstream_model, latency = simpy.Environment(), []
    pools, factors = [simpy.Resource(upstream_model, WORKERS) for _ in slowness], slowness.tolist()
    connections = [0] * len(pools)

    def request(server, work):
        start = upstream_model.now
        with pools[server].request() as turn:
            yield turn
            yield upstream_model.timeout(work * factors[server])
        connections[server] -= 1
        latency.append(upstream_model.now - start)

    def clients():
        for turn, (moment, work) in enumerate(zip(arrival.tolist(), size.tolist(), strict=True)):
            yield upstream_model.timeout(max(moment - upstream_model.now, 0))
            fewest = min(connections)
            tied = [server for server, held in enumerate(connections) if held == fewest]
            server = tied[turn % len(tied)]
            connections[server] += 1
            upstream_model.process(request(server, work))

    upstream_model.process(clients())
    upstream_model.run()
    return latency
