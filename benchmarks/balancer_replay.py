"""Times Harvest's replay beside SimPy, on least connections over pools of workers."""

import time

import numpy as np
import simpy

from harvest.balancing.policy import catalogue
from harvest.balancing.policy.programs import program_for
from harvest.balancing.sim import engine
from harvest.balancing.sim.models import ServerModel

WORKERS = 4
UTILISATION = 0.8
REPEATS = 3


def compare(servers, count=200_000):
    """Return requests a second on one core, Harvest's and then SimPy's.

    Their mean latencies must agree.
    """
    random = np.random.default_rng(0)
    arrival = random.exponential(1 / (UTILISATION * WORKERS * servers), count).cumsum()
    # These sizes have a mean of 1.
    size = random.lognormal(-0.125, 0.5, count)
    slowness = np.linspace(0.7, 1.3, servers)
    rates = []
    means = []
    for simulate in (with_harvest, with_simpy):
        seconds = []
        for _ in range(REPEATS):
            start = time.thread_time()
            latency = simulate(arrival, size, slowness)
            seconds.append(time.thread_time() - start)
        rates.append(count / min(seconds))
        means.append(np.mean(latency))
    assert abs(means[0] / means[1] - 1) < 0.02, means
    return rates


def with_harvest(arrival, size, slowness):
    width = len(slowness)
    names = [str(server) for server in range(width)]
    servers = engine.Servers(
        models=np.array([ServerModel(workers=WORKERS)] * width, float),
        work=slowness.reshape(width, 1),
        changes=np.zeros((0, 3)),
        bottleneck=np.zeros(2),
        most_open=1000,
    )
    outcome = engine.replay(
        engine.plain_requests(arrival, size, np.zeros(len(arrival), np.int64)),
        servers,
        engine.no_failures(width),
        engine.Proxy(np.zeros((width, 4))),
        program_for(catalogue.least_conn(dict.fromkeys(names, 1)), names),
        seed=0,
    )
    return outcome.latency


def with_simpy(arrival, size, slowness):
    env = simpy.Environment()
    pools = [simpy.Resource(env, WORKERS) for _ in slowness]
    # Python's own floats are quicker here than NumPy's.
    factors = slowness.tolist()
    connections = [0] * len(pools)
    latency = []

    def request(server, work):
        start = env.now
        with pools[server].request() as turn:
            yield turn
            yield env.timeout(work * factors[server])
        connections[server] -= 1
        latency.append(env.now - start)

    def clients():
        for turn, (moment, work) in enumerate(zip(arrival.tolist(), size.tolist(), strict=True)):
            yield env.timeout(max(moment - env.now, 0))
            fewest = min(connections)
            tied = [server for server, held in enumerate(connections) if held == fewest]
            server = tied[turn % len(tied)]
            connections[server] += 1
            env.process(request(server, work))

    env.process(clients())
    env.run()
    return latency
