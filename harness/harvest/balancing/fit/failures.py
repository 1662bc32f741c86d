"""How often servers fail outside their outages, and what Nginx does about it."""

from collections.abc import Sequence
from http import HTTPStatus

import numpy as np

from harvest.balancing.fit.timeline import Attempts, Timeline
from harvest.balancing.sim.engine import Failures
from harvest.core.arrays import Floats

# What Nginx logs for a server that it could not reach, or that did not answer in time.
GATEWAY_ERRORS = (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)
# The durations of a server's failures are kept as this many quantiles.
DURATION_SAMPLES = 64
# In standard errors. The bar is high because every server is tested, and failures come in bunches.
SIGNIFICANT = 4


def find_failures(
    timeline: Timeline,
    load: np.ndarray,
    ordinary: np.ndarray,
    servers: int,
    next_upstream: Sequence[str],
) -> Failures:
    """Learn from the `ordinary` attempts, those outside outages, and the `load` that each met."""
    attempts = timeline.attempts
    retries = "off" not in next_upstream
    loads = int(load.max()) + 1
    found = Failures(
        chance=np.zeros((servers, loads)),
        durations=np.zeros((servers, DURATION_SAMPLES)),
        counted=np.zeros((servers, 2)),
        retried=np.zeros((servers, 2)),
    )
    levels = (np.arange(DURATION_SAMPLES) + 0.5) / DURATION_SAMPLES
    is_idempotent = timeline.idempotent[attempts.request]
    is_first = np.diff(attempts.request, prepend=-1) > 0
    for server in range(servers):
        own = ordinary & (attempts.server == server)
        failed = own & attempts.failed
        if not failed.any():
            continue
        found.chance[server] = _chance_by_load(load[own], attempts.failed[own], loads)
        found.durations[server] = np.quantile(attempts.duration[failed], levels)

        # A reset and a server's own 502 look alike. Whether Nginx tried again tells them apart.
        gateway_share = np.isin(attempts.status[failed], GATEWAY_ERRORS).mean()
        expected = gateway_share if retries else 0.0
        retried = _retried_share(attempts, failed & is_first & is_idempotent, expected)
        retried_anyway = _retried_share(attempts, failed & is_first & ~is_idempotent, 0.0)
        found.retried[server] = [retried_anyway, retried]
        found.counted[server] = retried if retries else gateway_share

    # Nginx always counts a reset, and an error response only if it can try another server. Where
    # both are retried, the log does not say which it was, so each is taken to be as likely.
    if any(word.startswith("http_") for word in next_upstream):
        found.counted[:, 0] /= 2
    return found


def pooled(failures: Failures, timeline: Timeline) -> Failures:
    """Give the group's rate to the servers that fail no more often than chance explains."""
    chance = failures.chance.copy()
    rates = failures.chance[:, 0]
    attempts = np.bincount(timeline.attempts.server, minlength=len(rates))
    ignores_load = chance[:, -1] == rates
    alike = np.flatnonzero((attempts > 0) & ignores_load)
    while len(alike):
        rate = np.average(rates[alike], weights=attempts[alike])
        variance = rate * (1 - rate) + 1e-12
        surplus = (rates[alike] - rate) * np.sqrt(attempts[alike] / variance)
        if surplus.max() < SIGNIFICANT:
            chance[alike] = rate
            break
        alike = np.delete(alike, surplus.argmax())
    return failures._replace(chance=chance)


def _retried_share(attempts: Attempts, chosen: np.ndarray, if_none: float) -> float:
    return float(attempts.retried[chosen].mean()) if chosen.any() else if_none


def _chance_by_load(load: np.ndarray, failed: np.ndarray, loads: int) -> Floats:
    """One chance for all loads, unless failures clearly come with load, as when it is shed."""
    both_vary = load.std() and failed.std()
    correlation = np.corrcoef(load, failed)[0, 1] if both_vary else 0
    if correlation * np.sqrt(len(load)) < SIGNIFICANT:
        return np.full(loads, failed.mean())
    # Imported here, since it is slow to load and seldom needed.
    from scipy.optimize import isotonic_regression

    seen, index, counts = np.unique(load, return_inverse=True, return_counts=True)
    rising = isotonic_regression(np.bincount(index, failed) / counts, weights=counts).x
    return np.asarray(np.interp(np.arange(loads), seen, rising))
