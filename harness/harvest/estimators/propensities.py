"""How likely the logging policy was to choose the server that it chose."""

import numpy as np

from harvest.errors import InputError
from harvest.logs.upstreams import UpstreamLog
from harvest.policies.balancing import Floats


def known_propensities(log: UpstreamLog) -> Floats:
    """From the log if it has them, or else from the weights of `random`."""
    if not log.decisions["propensity"].has_nulls():
        return log.decisions["propensity"].to_numpy()
    if log.upstream.method != "random":
        raise InputError(f"{log.upstream.method} is not a random draw, and logs no propensity.")
    weights = np.array([s.weight * (not s.down and not s.backup) for s in log.upstream.servers])
    return np.asarray((weights / weights.sum())[log.decisions["server"].to_numpy()])
