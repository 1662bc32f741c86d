"""Finds the incidents that show in a log without any model: pauses and outages."""

import numpy as np

from harvest.balancing.fit.clock import TICK
from harvest.balancing.fit.failures import GATEWAY_ERRORS
from harvest.balancing.fit.incidents import Incidents, calm_load, no_windows, within
from harvest.balancing.fit.timeline import Attempts
from harvest.balancing.sim import engine
from harvest.core.arrays import Floats

# A server may queue at up to this many times its calm load without being in trouble.
LOAD_MARGIN = 2
# To save time, only gaps this many times the usual are examined, and only so many of them.
LONG_GAP = 5
MOST_GAPS = 5000
# Chance alone gives a log a pause about once in e ** this, which is 3,000 logs.
PAUSE_SURPRISE = 8
# One slow request is only a slow request.
LEAST_HELD = 2
# A run of failures is an outage if chance would give fewer than this many as long in the log.
CHANCE_RUNS = 0.02
# Nginx noticed an outage if it retried this share of its failures. POSTs are never retried, so the
# share is far below 1.
NOTICED_SHARE = 0.25


def find_incidents(
    attempts: Attempts,
    own: np.ndarray,
    start: Floats,
    end: Floats,
    load: np.ndarray,
    *,
    has_answers: bool,
    retries: bool,
) -> Incidents:
    """Find one server's pauses and outages.

    `own` are its places in `attempts`, in order of start. The times and loads are theirs.
    `has_answers` says whether enough were answered to show what is usual, and `retries` whether
    Nginx tries another server after a failure.
    """
    failed = attempts.failed[own]
    most_load = np.inf
    pauses = no_windows()
    if has_answers:
        most_load = LOAD_MARGIN * calm_load(load[~failed], (end - start)[~failed])
        pauses = find_pauses(start[~failed], end[~failed], most_load)
    outages = find_outages(start, end, failed, crowded=load > most_load)

    # Nginx takes out a server that refuses connections, but passes on a server's own errors.
    lost = own[within(start, outages) & failed]
    noticed = attempts.retried[lost] if retries else np.isin(attempts.status[lost], GATEWAY_ERRORS)
    was_noticed = noticed.sum() >= NOTICED_SHARE * len(lost)
    outage_speed = engine.STOPPED if was_noticed else engine.BROKEN
    return Incidents(pauses=pauses, outages=outages, outage_speed=outage_speed)


def find_pauses(start: Floats, end: Floats, most_load: float) -> Floats:
    """Find gaps between answers in which several open requests all went unusually long unanswered.

    `start` is in order. A gap that opens with more than `most_load` requests is the load's doing.
    """
    ends = np.sort(end)
    durations = np.sort(end - start)
    gaps = np.diff(ends)
    # The mean of exponential gaps, from their median, which pauses do not move.
    usual_gap = np.median(gaps) / np.log(2)
    least_surprise = np.log(len(end)) + PAUSE_SURPRISE

    def surprise(age: Floats) -> Floats:
        """Minus the log of the chance that a request lasts this long."""
        return -np.log(1 - durations.searchsorted(age) / (len(durations) + 1))

    pauses = []
    for gap in np.flatnonzero(gaps > LONG_GAP * usual_gap)[:MOST_GAPS]:
        opened = ends[gap]
        closed = ends[gap + 1]
        recent = slice(start.searchsorted(closed - durations[-1]), start.searchsorted(closed))
        held_since = start[recent][end[recent] >= closed]
        if len(held_since) < LEAST_HELD or (held_since <= opened).sum() > most_load:
            continue
        if (surprise(closed - held_since) - surprise(opened - held_since)).sum() > least_surprise:
            pauses.append((max(opened, held_since.min()), closed))
    return np.array(pauses).reshape(-1, 2)


def find_outages(start: Floats, end: Floats, failed: np.ndarray, crowded: np.ndarray) -> Floats:
    """Find runs of failures that are too long for chance. `start` is in order.

    An outage lasts from half-way since the last success to half-way to the next. A run that begins
    with a `crowded` attempt is no outage, but a server shedding load.
    """
    edges = np.diff(failed.astype(int), prepend=0, append=0)
    first = np.flatnonzero(edges > 0)
    last = np.flatnonzero(edges < 0) - 1
    # Each run counts as one failure, so that outages do not raise the chance that they are held to.
    runs = len(first)
    chance = runs / (runs + (~failed).sum() + 1)
    is_long = (last > first) & (runs * chance ** (last - first) < CHANCE_RUNS)
    is_outage = is_long & ~crowded[first]
    first = first[is_outage]
    last = last[is_outage]

    before = start[np.maximum(first - 1, 0)]
    after = np.maximum(end[last], start[np.minimum(last + 1, len(start) - 1)])
    began = (before + start[first]) / 2
    # The tick keeps the last failure inside, even if it took no time.
    ended = (after + start[last]) / 2 + TICK
    return np.column_stack([began, ended])
