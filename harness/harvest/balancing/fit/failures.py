"""How servers fail, what Nginx does about it, and how long clients wait."""

from collections.abc import Sequence

import numpy as np

from harvest.balancing.fit.timeline import Timeline
from harvest.balancing.sim.engine import Failures
from harvest.core.arrays import Floats

DURATION_SAMPLES = 64
SIGNIFICANT = 4
GATEWAY_ERRORS = (502, 504)


def find_failures(
    timeline: Timeline,
    load: np.ndarray,
    ordinary: np.ndarray,
    servers: int,
    next_upstream: Sequence[str],
) -> Failures:
    """From the `ordinary` attempts, those outside outages, and the `load` that each met."""
    attempts, retries = timeline.attempts, "off" not in next_upstream
    found = Failures(
        chance=np.zeros((servers, int(load.max()) + 1)),
        durations=np.zeros((servers, DURATION_SAMPLES)),
        counted=np.zeros((servers, 2)),
        retried=np.zeros((servers, 2)),
    )
    safe = timeline.idempotent[attempts.request]
    is_first = np.diff(attempts.request, prepend=-1) > 0
    for server in range(servers):
        own = ordinary & (attempts.server == server)
        failures = own & attempts.failed
        if not failures.any():
            continue
        found.chance[server] = _chance_by_load(
            load[own], attempts.failed[own], found.chance.shape[1]
        )
        found.durations[server] = np.quantile(
            attempts.duration[failures], np.linspace(0, 1, 2 * DURATION_SAMPLES + 1)[1::2]
        )
        # A reset and a real 502 look alike. Whether Nginx tried again tells them apart.
        gateway = np.isin(attempts.status[failures], GATEWAY_ERRORS).mean()
        for idempotent in (False, True):
            alike = failures & is_first & (safe == idempotent)
            found.retried[server, int(idempotent)] = (
                attempts.retried[alike].mean() if alike.any() else gateway * idempotent * retries
            )
        found.counted[server] = found.retried[server, 1] if retries else gateway
    # Nginx always counts a reset, and an error response only if it can try another server. Where
    # both are retried, the log does not say which it was.
    if any(word.startswith("http_") for word in next_upstream):
        found.counted[:, 0] /= 2
    return found


def pooled(failures: Failures, timeline: Timeline) -> Failures:
    """Servers that fail no more often than chance explains get the group's rate."""
    chance, rates = failures.chance.copy(), failures.chance[:, 0]
    attempts = np.bincount(timeline.attempts.server, minlength=len(rates))
    alike = (attempts > 0) & (chance[:, -1] == rates)
    while alike.any():
        rate = np.average(rates[alike], weights=attempts[alike])
        surplus = (rates - rate) * alike * np.sqrt(attempts / (rate * (1 - rate) + 1e-12))
        if surplus.max() < SIGNIFICANT:
            chance[alike] = rate
            break
        alike[surplus.argmax()] = False
    return failures._replace(chance=chance)


def _chance_by_load(load: np.ndarray, failed: np.ndarray, loads: int) -> Floats:
    """One chance, unless failures clearly come with load, as when a server sheds it."""
    correlation = np.corrcoef(load, failed)[0, 1] if load.std() and failed.std() else 0
    if correlation * np.sqrt(len(load)) < SIGNIFICANT:
        return np.full(loads, failed.mean())
    from scipy.optimize import isotonic_regression

    seen, index, counts = np.unique(load, return_inverse=True, return_counts=True)
    rising = isotonic_regression(np.bincount(index, failed) / counts, weights=counts).x
    return np.asarray(np.interp(np.arange(loads), seen, rising))


def draw_patience(timeline: Timeline, random: np.random.Generator) -> Floats:
    """A client that was answered had at least that much patience (Kaplan and Meier)."""
    if not timeline.gave_up.any():
        return np.full(len(timeline.latency), np.inf)
    order = timeline.latency.argsort()
    left = timeline.gave_up[order]
    waiting = len(order) - np.flatnonzero(left)
    # The last few to wait are too few to speak for everyone.
    gone = 1 - np.cumprod(1 - 1 / np.maximum(waiting, 20))
    times = np.append(timeline.latency[order][left], np.inf)
    return times[gone.searchsorted(random.random(len(order)))]


def uncensored(timeline: Timeline, random: np.random.Generator) -> Floats:
    """Durations. A server works on after its client leaves, for as long as a longer one took."""
    attempts = timeline.attempts
    duration = attempts.duration.copy()
    for server in np.unique(attempts.server[attempts.censored]):
        own = attempts.server == server
        whole, cut = (
            np.sort(duration[own & ~attempts.censored & ~attempts.failed]),
            own & attempts.censored,
        )
        if len(whole):
            shorter = whole.searchsorted(duration[cut])
            drawn = shorter + (random.random(len(shorter)) * (len(whole) - shorter)).astype(int)
            duration[cut] = np.maximum(duration[cut], whole[np.minimum(drawn, len(whole) - 1)])
    return duration
