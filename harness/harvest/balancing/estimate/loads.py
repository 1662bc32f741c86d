"""Which loads a log covers, and when a replayed server is overloaded.

A server's load is the number of requests that it has open when another arrives.
"""

import numpy as np

from harvest.balancing.fit.upstream_model import Rerun, UpstreamModel
from harvest.balancing.sim import engine
from harvest.core.arrays import Floats

# The log covers a load if this many attempts met at least as much.
ATTEMPTS_TO_COVER = 3
# It shows a server past its limit if this many attempts met this many times that limit, under
# this share of the server's plausible models.
ATTEMPTS_PAST_LIMIT = 10
WELL_PAST = 1.25
SURELY_PAST = 0.8
# A longer queue at such a server is more of the same, so this many times the load is covered.
QUEUE_REACH = 2

# Only a server whose load passes this is examined for overload.
SUSPECT_LOAD = 20
# Its queue never clears if, in the last stretch of the rerun, this share of arrivals at most find
# a load as short as this.
LAST_STRETCH = 0.7
RARELY = 0.02
SHORT_QUEUE = 10
# The queue is still growing if the load at the end is this many times that of an earlier stretch.
EARLIER_STRETCH = 0.55
END = 0.85
GROWTH = 1.2
# It dwarfs the work if latency at the end is this many times the requests' own work.
DWARFS = 8


def covered_loads(model: UpstreamModel) -> Floats:
    """Return the highest load at which the log shows how each server behaves."""
    covered = np.zeros(model.width)
    for server, answered in model.answered.items():
        loads = np.sort(model.load[answered])
        posterior = model.posteriors[server]
        past_limit = [
            WELL_PAST * fit.model.limit <= loads[-ATTEMPTS_PAST_LIMIT] for fit in posterior.fits
        ]
        covered[server] = loads[-ATTEMPTS_TO_COVER]
        if np.average(past_limit, weights=posterior.support) > SURELY_PAST:
            covered[server] *= QUEUE_REACH
    return covered


def overloaded_server(model: UpstreamModel, rerun: Rerun, outcome: engine.Outcome) -> int | None:
    """Return a server whose queue never clears, is still growing, and dwarfs the work itself."""
    if outcome.burst:
        return int(outcome.server[outcome.load.argmax()])
    phase = model.timeline.phase[rerun.order]
    progress = phase / max(phase.max(), 1e-9)
    for server in np.unique(outcome.server[outcome.load > SUSPECT_LOAD]).tolist():
        own = outcome.server == server
        earlier = own & (progress > EARLIER_STRETCH) & (progress < LAST_STRETCH)
        last = own & (progress > LAST_STRETCH)
        end = own & (progress > END)
        if not earlier.any() or not end.any():
            continue
        work = rerun.requests.size[end] * rerun.servers.work[server, rerun.requests.kind[end]]
        never_clears = np.quantile(outcome.load[last], RARELY) > SHORT_QUEUE
        is_growing = outcome.load[end].mean() > GROWTH * outcome.load[earlier].mean()
        dwarfs_work = np.median(outcome.latency[end]) > DWARFS * np.median(work)
        if never_clears and is_growing and dwarfs_work:
            return int(server)
    return None
