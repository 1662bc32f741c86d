"""Clients that leave before their answer: how long they wait, and what the log misses of them."""

import numpy as np

from harvest.balancing.fit.timeline import Attempts, Timeline
from harvest.core.arrays import Floats

# If the slowest request of all was given up, the plain estimate has every client leave by then.
# So one client's leaving counts as one in at least this many.
LEAST_WAITING = 20


def draw_patience(timeline: Timeline, random: np.random.Generator) -> Floats:
    """Draw how long each request's client would wait, from the Kaplan-Meier estimate.

    A client that left shows its patience. One that was answered had at least that much.
    """
    count = len(timeline.latency)
    if not timeline.gave_up.any():
        return np.full(count, np.inf)
    order = timeline.latency.argsort()
    gave_up = timeline.gave_up[order]
    still_waiting = count - np.flatnonzero(gave_up)
    share_gone = 1 - np.cumprod(1 - 1 / np.maximum(still_waiting, LEAST_WAITING))
    times = np.append(timeline.latency[order][gave_up], np.inf)
    return times[share_gone.searchsorted(random.random(count))]


def uncensored(attempts: Attempts, random: np.random.Generator) -> Floats:
    """How long each attempt kept its server busy.

    A server works on after its client leaves, so such an attempt is given the duration of one of
    the server's answers that took longer.
    """
    duration = attempts.duration.copy()
    for server in np.unique(attempts.server[attempts.censored]):
        own = attempts.server == server
        cut_short = own & attempts.censored
        answers = np.sort(duration[own & ~attempts.censored & ~attempts.failed])
        if not len(answers):
            continue
        shorter = answers.searchsorted(duration[cut_short])
        longer = len(answers) - shorter
        place = shorter + (random.random(len(shorter)) * longer).astype(int)
        drawn = answers[np.minimum(place, len(answers) - 1)]
        duration[cut_short] = np.maximum(duration[cut_short], drawn)
    return duration
