"""Fits a reuse model: how soon keys are read again, and from that what each is worth.

A small network predicts the chance of a read in each span of idle time, given none so far. A key's
worth at some idle time is the best rate of hits per request that keeping it longer can earn: its
Gittins index, which "LHD: Improving Cache Hit Rate by Maximizing Hit Density" approximates.
The policy file gets the network's hidden layer, with new outputs that give that worth directly.
"""

import numpy as np

from harvest.core.arrays import Floats
from harvest.eviction.learn.network import Examples, Network
from harvest.eviction.policy.catalogue import SWEEP_SAMPLES
from harvest.eviction.policy.format import (
    KNOTS,
    LARGEST_WEIGHT,
    MAX_UNITS,
    MOST_OCTAVES,
    REUSE_INPUTS,
    EvictionPolicy,
    LowestOfSample,
    Reuse,
    Unit,
)
from harvest.eviction.sim.replay import Replay
from harvest.eviction.trace.requests import READ, UNFILLED, Trace

# One unit is left for refinement on replay.
UNITS = MAX_UNITS - 1
STEPS = 1500
FEWEST_STEPS = 200
MOST_EXAMPLES = 200_000
EXAMPLES_FOR_CURVES = 20_000
OCTAVES_PER_SPAN = 0.7

# Idle times, as multiples of the keys that fit: the curve's ends, a new key's assumed gap, and the
# least span of the lasting count.
FIRST_KNOT = 1 / 32
LAST_KNOT = 64
FIRST_GAP = 256
LEAST_LASTING_SPAN = 8
# These keep the scales of a tiny trace or a tiny cache apart.
FEWEST_RESIDENTS = 4
FEWEST_EVENTS = 16
SHORTEST_SPAN = 2
LEAST_KNOT_SPACING = 0.25

# In fitting a curve, a span more than these octaves outside the knots counts for little.
OCTAVES_BEFORE_KNOTS = 1
OCTAVES_AFTER_KNOTS = 0.3
OUTSIDE_WEIGHT = 0.05
# Where knots are closer than spans, a slight pull keeps them in line with their neighbours.
STIFFNESS = 0.01
RIDGE = 1e-4
DECIMALS = 5


def typical_residents(replay: Replay) -> float:
    """Return how many keys of the mean requested size fit. Idle times matter on that scale."""
    charges = replay.module_charges[replay.trace.size != UNFILLED]
    fitting = replay.memory.room(module=True) / max(charges.mean(), 1)
    # A trace shows nothing of idle times near its own length.
    most = max(len(replay.trace) / 4, FEWEST_RESIDENTS)
    return float(np.clip(fitting, FEWEST_RESIDENTS, most))


def fit_reuse(replay: Replay, history: float, effort: float, seed: int) -> EvictionPolicy:
    """Return a policy with a reuse model that is fitted to the whole replay."""
    trace = replay.trace
    residents = typical_residents(replay)
    # A stream of its own: the draws that generated a trace would pick only its hottest keys.
    random = np.random.default_rng([seed, *b"reuse"])
    unfitted = _unfitted_model(replay, residents)
    rule = LowestOfSample(kind="sweep", samples=SWEEP_SAMPLES)
    policy = EvictionPolicy(score=(), rule=rule, history=history, reuse=unfitted)

    rows = np.flatnonzero(trace.has_value)
    if len(rows) > MOST_EXAMPLES:
        rows = rows[random.random(len(rows)) < MOST_EXAMPLES / len(rows)]
    # What a model sees depends on which keys it remembers, so the inputs come from a replay.
    inputs = replay.run(policy, watch=rows).inputs
    edges = _span_edges(trace, residents)

    network = Network(_examples(trace, rows, inputs, edges), UNITS, random)
    network.fit(max(int(STEPS * effort), FEWEST_STEPS))

    sample = inputs[random.permutation(len(rows))[:EXAMPLES_FOR_CURVES]]
    worth = worth_by_idle_time(network.hazards(sample), edges)
    curves = _heights_at_knots(worth, edges, unfitted)
    return policy.model_copy(update={"reuse": _fitted_model(network, unfitted, sample, curves)})


def worth_by_idle_time(hazards: Floats, edges: Floats) -> Floats:
    """Return log2 of the most hits per request that a key can earn from each span's start on."""
    hazards = hazards.astype(float).clip(1e-9, 1 - 1e-6)
    widths = np.diff(edges)
    worth = np.empty_like(hazards)
    for start in range(len(widths)):
        hazard = hazards[:, start:]
        still_waiting = np.cumprod(1 - hazard, axis=1) / (1 - hazard)
        # What the key earns and costs if it is kept to the end of each later span.
        hits = np.cumsum(still_waiting * hazard, axis=1)
        stay = np.cumsum(still_waiting * (1 - hazard / 2) * widths[start:], axis=1)
        worth[:, start] = (hits / stay).max(axis=1)
    return np.log2(worth)


def rounded(values: np.ndarray) -> tuple[float, ...]:
    """Round for a file that people can read, and that has no numbers too small to be fast."""
    # Adding zero turns -0.0 into 0.0.
    return tuple(round(float(value), DECIMALS) + 0.0 for value in values)


def _span_edges(trace: Trace, residents: float) -> Floats:
    shortest = max(residents * FIRST_KNOT, SHORTEST_SPAN)
    longest = max(len(trace), FEWEST_EVENTS)
    spans = int(np.log2(longest / shortest) / OCTAVES_PER_SPAN) + 2
    return np.append(0, np.geomspace(shortest, longest, spans))


def _unfitted_model(replay: Replay, residents: float) -> Reuse:
    """Return knots and spans to suit the trace, with a curve that evicts by size × idle time."""
    trace = replay.trace
    half_the_trace = max(len(trace), FEWEST_EVENTS) / 2
    first_knot = np.log2(max(residents * FIRST_KNOT, SHORTEST_SPAN))
    last_knot = np.log2(min(residents * LAST_KNOT, half_the_trace))
    spacing = max((last_knot - first_knot) / (KNOTS - 1), LEAST_KNOT_SPACING)
    overheads = (replay.module_charges - trace.size)[trace.size != UNFILLED]
    return Reuse(
        recent_span=residents,
        lasting_span=max(half_the_trace, LEAST_LASTING_SPAN * residents),
        first_gap=min(np.log2(FIRST_GAP * residents), MOST_OCTAVES),
        low=(-LARGEST_WEIGHT,) * len(REUSE_INPUTS),
        high=(LARGEST_WEIGHT,) * len(REUSE_INPUTS),
        units=(),
        knots=tuple(-spacing * np.arange(KNOTS)),
        first_knot=first_knot,
        knot_spacing=spacing,
        overhead=int(overheads.min()),
    )


def _examples(trace: Trace, rows: np.ndarray, inputs: np.ndarray, edges: Floats) -> Examples:
    """Label each row with its wait. One that a write, a removal or the end cuts is censored."""
    clock = np.cumsum(np.append(trace.is_request, True))
    following = trace.following[rows]
    wait = clock[following] - clock[rows]
    ends_in_read = np.append(trace.event == READ, False)[following]

    spans = len(edges) - 1
    last_span = np.clip(np.searchsorted(edges, wait) - 1, 0, spans - 1)
    read = (np.arange(spans) == last_span[:, None]) & ends_in_read[:, None]
    waited = ((wait[:, None] - edges[:-1]) / np.diff(edges)).astype(np.float32).clip(0, 1)
    # A span with a read counts in full.
    return Examples(inputs, np.maximum(waited, read), read)


def _heights_at_knots(worth: Floats, edges: Floats, model: Reuse) -> Floats:
    """Return the heights whose curve is nearest to each row's worth, by least squares."""
    knots = model.first_knot + model.knot_spacing * np.arange(KNOTS)
    starts = np.log2(edges[:-1] + 1)
    basis = np.array([np.interp(starts, knots, heights) for heights in np.eye(KNOTS)])
    is_near = (starts > knots[0] - OCTAVES_BEFORE_KNOTS) & (
        starts < knots[-1] + OCTAVES_AFTER_KNOTS
    )
    weights = np.where(is_near, 1, OUTSIDE_WEIGHT)
    bends = STIFFNESS * np.diff(np.eye(KNOTS), 2)
    solver = np.linalg.pinv(np.hstack([basis * weights, bends]))[: len(starts)]
    # Past the last knot a curve falls by itself, so that fall is not fitted.
    fall = np.maximum(starts - knots[-1], 0)
    return np.asarray((worth + fall) * weights @ solver)


def _fitted_model(network: Network, unfitted: Reuse, inputs: np.ndarray, curves: Floats) -> Reuse:
    """Return the network's hidden layer, with outputs fitted to the curves by ridge regression."""
    units = network.units(inputs).astype(float)
    mean = units.mean(axis=0)
    scatter = (units - mean).T @ (units - mean) + RIDGE * len(units) * np.eye(UNITS)
    outputs = np.linalg.solve(scatter, (units - mean).T @ curves)

    # The file's units take the inputs as they come, and not standardised.
    slopes = network.parameters.hidden_weights / network.scale[:, None]
    biases = rounded(network.parameters.hidden_biases - network.centre @ slopes)
    fitted = {
        "low": rounded(network.examples.inputs.min(axis=0)),
        "high": rounded(network.examples.inputs.max(axis=0)),
        "knots": rounded(curves.mean(axis=0) - mean @ outputs),
        "units": tuple(
            Unit(bias=bias, inputs=rounded(slopes[:, unit]), knots=rounded(outputs[unit]))
            for unit, bias in enumerate(biases)
        ),
    }
    return unfitted.model_copy(update=fitted)
