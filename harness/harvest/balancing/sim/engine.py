"""The replay: a simulation of Nginx and a policy, in front of modelled servers.

It jumps from one event to the next, and `steps` says what each does. The rest of Harvest reaches
the simulation, and the records that it takes and gives, through this module.
"""

import numpy as np

from harvest.balancing.policy.programs import Program
from harvest.balancing.sim import steps
from harvest.balancing.sim.fleet import load_of
from harvest.balancing.sim.inputs import (
    BACKUP,
    BROKEN,
    DOWN,
    FAIL_TIMEOUT,
    MAX_CONNS,
    MAX_FAILS,
    NO_SERVER,
    PRIMARY,
    ROLE,
    STOPPED,
    Failures,
    Limits,
    Proxy,
    Requests,
    Servers,
    no_failures,
    plain_requests,
)
from harvest.balancing.sim.records import index
from harvest.balancing.sim.state import Outcome, Replay, before_first_event
from harvest.core.compiled import hot

__all__ = [
    "BACKUP",
    "BROKEN",
    "DOWN",
    "FAIL_TIMEOUT",
    "MAX_CONNS",
    "MAX_FAILS",
    "PRIMARY",
    "ROLE",
    "STOPPED",
    "Failures",
    "Limits",
    "Outcome",
    "Proxy",
    "Requests",
    "Servers",
    "no_failures",
    "plain_requests",
    "replay",
]


def replay(
    requests: Requests,
    servers: Servers,
    failures: Failures,
    proxy: Proxy,
    program: Program,
    seed: int,
) -> Outcome:
    """Play the requests through the policy and the servers. The seed decides all chance."""
    state = before_first_event(requests, servers, failures, proxy, program)
    completed = _run(state, servers.most_open, seed)
    return state.outcome._replace(ejected=int(state.counters.ejected), burst=not completed)


@hot
def _run(state: Replay, most_open: int, seed: int) -> bool:
    """Take the events in order. Returns False if a server collapses before they are over."""
    np.random.seed(seed)
    while True:
        event, now = steps.next_event(state)
        if event == steps.NOTHING_LEFT:
            return True
        if event == steps.FINISH:
            steps.finish(state, now)
            continue
        if event == steps.SPEED_CHANGE:
            steps.change_speed(state, now)
            continue

        if event == steps.ARRIVAL:
            request = steps.arrive(state)
        else:
            failure = steps.fail(state, now)
            if not steps.retry(state, failure):
                continue
            request = failure.request

        server = steps.dispatch(state, index(request), now)
        if server == NO_SERVER:
            continue
        if load_of(state.fleet.states[server]) >= most_open:
            return False
        steps.serve(state, index(request), index(server), now)
