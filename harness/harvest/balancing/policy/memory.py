"""What a balancer remembers of its servers, and the features that it reads from that.

The memory is a matrix with a row for each server, so that a term can name a feature by its column.
"""

import numpy as np

from harvest.balancing.policy.programs import Program
from harvest.core.arrays import Floats
from harvest.core.compiled import inlined

# The features, in the order of `programs.FEATURES`.
CONNECTIONS, AVERAGE_TIME, PEAK_EWMA, FAILING, REPORTED, WORK, RISK = range(7)
# How attempts have ended.
AVERAGE = 7  # The moving average of latency.
PEAK = 8  # The peak-sensitive one.
HEARD_AT = 9  # When the last answer came.
FAILURES = 10  # The moving average of failures.
ENDED_AT = 11  # When the last attempt ended, answered or not.
# What rules keep from one request to the next.
CREDIT = 12  # `rotation`: Nginx's current_weight.
FACTOR = 13  # `random_weights`: the last draw.
RANKED = 14  # `best_of_two`: the server that is nth by score is this many rows below row n.
# The request in hand.
HOME = 15  # `thresholds`: 1 for the server that it came to.
SCORE = 16
CHANCE = 17
COLUMNS = 18

# As in Nginx's least_time.
NEW_SAMPLE_WEIGHT = 0.05
BUCKET = 0.02
SLOWEST_AVERAGE = 5.0
SECONDS_TO_HALVE = 11.0
# As in Finagle's Peak-EWMA.
DECAY = 10.0
UNHEARD_PENALTY = 1e6


@inlined
def observe(memory: Floats, server: int, latency: float, failed: bool, now: float) -> None:
    """Learn how an attempt ended. A failure's time is ignored: a fast one must not attract."""
    failures = _faded(memory[server, FAILURES], now - memory[server, ENDED_AT])
    sample = 1.0 if failed else 0.0
    memory[server, FAILURES] = failures + NEW_SAMPLE_WEIGHT * (sample - failures)
    memory[server, ENDED_AT] = now
    if failed:
        return

    average = memory[server, AVERAGE]
    if average:
        memory[server, AVERAGE] = average + NEW_SAMPLE_WEIGHT * (latency - average)
    else:
        memory[server, AVERAGE] = latency

    kept = np.exp((memory[server, HEARD_AT] - now) / DECAY)
    peak = memory[server, PEAK] * kept
    memory[server, PEAK] = latency if latency > peak else peak + latency * (1 - kept)
    memory[server, HEARD_AT] = now


@inlined
def update_features(program: Program, memory: Floats, request: int, now: float) -> None:
    """Work out the features that depend on the request or on the time, if the program reads them.

    A `request` that the program has no type for is of the last type.
    """
    costs = program.costs
    if len(costs):
        kind = program.types[request] if 0 <= request < len(program.types) else len(costs) - 1
        for server in range(len(memory)):
            memory[server, WORK] = costs[kind, server, 0]
            memory[server, RISK] = costs[kind, server, 1]

    if program.history & 1 << AVERAGE_TIME:
        for server in range(len(memory)):
            silence = now - memory[server, HEARD_AT]
            average = memory[server, AVERAGE]
            if not 0 <= silence < SECONDS_TO_HALVE:
                average *= 0.5 ** np.floor(silence / SECONDS_TO_HALVE)
            rounded = np.floor(average / BUCKET + 1) * BUCKET
            memory[server, AVERAGE_TIME] = min(rounded, SLOWEST_AVERAGE)

    if program.history & 1 << PEAK_EWMA:
        for server in range(len(memory)):
            unheard = memory[server, PEAK] == 0 and memory[server, CONNECTIONS] > 0
            peak = _faded(memory[server, PEAK], now - memory[server, HEARD_AT])
            memory[server, PEAK_EWMA] = UNHEARD_PENALTY if unheard else peak

    if program.history & 1 << FAILING:
        for server in range(len(memory)):
            since = now - memory[server, ENDED_AT]
            memory[server, FAILING] = _faded(memory[server, FAILURES], since)


@inlined
def _faded(value: float, seconds: float) -> float:
    return value * float(np.exp(-seconds / DECAY)) if value else 0.0
