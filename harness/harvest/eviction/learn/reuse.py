"""Learns how soon keys are read again, and from that what each is worth for its bytes.

A small network predicts the chance of a read in each span of idle time, given none so far. A key's
worth at some idle time is the best rate of hits per request that keeping it longer can earn: its
Gittins index, which "LHD: Improving Cache Hit Rate by Maximizing Hit Density" approximates.
"""

import numpy as np

from harvest.core.arrays import Floats
from harvest.eviction.learn.hazards import Examples, Network
from harvest.eviction.policy.format import (
    KNOTS,
    MAX_UNITS,
    REUSE_INPUTS,
    EvictionPolicy,
    LowestOfSample,
    Reuse,
    Unit,
)
from harvest.eviction.sim.cache import Replay
from harvest.eviction.trace.requests import READ, REMOVE, SET_TTL, UNFILLED, WRITE, Trace

SAMPLES = 32
# One unit is left for refinement on replay.
UNITS = MAX_UNITS - 1
STEPS, FEWEST_STEPS = 1500, 200
MOST_EXAMPLES, EXAMPLES_FOR_CURVES = 200_000, 20_000
OCTAVES_PER_SPAN = 0.7
# Idle times, as multiples of the keys that fit: the curve's ends, and a new key's assumed gap.
FIRST_KNOT, LAST_KNOT, FIRST_GAP = 1 / 32, 64, 256


def typical_residents(replay: Replay) -> float:
    """The scale of idle times that matter: how many keys of the mean requested size fit."""
    stored = replay.module_charges[replay.trace.size != UNFILLED]
    fitting = replay.memory.room(module=True) / max(stored.mean(), 1)
    return float(np.clip(fitting, 4, max(len(replay.trace) / 4, 4)))


def fit_reuse(replay: Replay, history: float, effort: float, seed: int) -> EvictionPolicy:
    trace, residents = replay.trace, typical_residents(replay)
    # A stream of its own: the draws that generated a trace would pick only its hottest keys.
    random = np.random.default_rng([seed, *b"reuse"])
    starter = _starter(replay, residents)
    rule = LowestOfSample(kind="sweep", samples=SAMPLES)
    policy = EvictionPolicy(score=(), rule=rule, history=history, reuse=starter)

    rows = np.flatnonzero((trace.event <= WRITE) & (trace.size != UNFILLED))
    if len(rows) > MOST_EXAMPLES:
        rows = rows[random.random(len(rows)) < MOST_EXAMPLES / len(rows)]
    shortest, longest = max(residents * FIRST_KNOT, 2), max(len(trace), 16)
    spans = int(np.log2(longest / shortest) / OCTAVES_PER_SPAN) + 2
    edges = np.append(0, np.geomspace(shortest, longest, spans))
    examples = _examples(trace, rows, replay.run(policy, watch=rows).inputs, edges)

    network = Network(examples, UNITS, random)
    network.fit(max(int(STEPS * min(effort, 1)), FEWEST_STEPS))
    chosen = examples.inputs[random.permutation(len(rows))[:EXAMPLES_FOR_CURVES]]
    curves = _at_knots(worth_by_idle_time(network.hazards(chosen), edges), edges, starter)
    return policy.model_copy(update={"reuse": _export(network, starter, chosen, curves)})


def worth_by_idle_time(hazards: Floats, edges: Floats) -> Floats:
    """log2 of the most hits per request that a key can earn from the start of each span on."""
    hazards, widths = hazards.astype(float).clip(1e-9, 1 - 1e-6), np.diff(edges)
    worth = np.empty_like(hazards)
    for start in range(len(widths)):
        chance = hazards[:, start:]
        waiting = np.cumprod(1 - chance, axis=1) / (1 - chance)
        hits = np.cumsum(waiting * chance, axis=1)
        stay = np.cumsum(waiting * (1 - chance / 2) * widths[start:], axis=1)
        worth[:, start] = (hits / stay).max(axis=1)
    return np.log2(worth)


def _starter(replay: Replay, residents: float) -> Reuse:
    """Knots and spans to suit the trace, with a curve that evicts by size × idle time."""
    length, stored = max(len(replay.trace), 16), replay.trace.size != UNFILLED
    first = np.log2(max(residents * FIRST_KNOT, 2))
    spacing = max((np.log2(min(residents * LAST_KNOT, length / 2)) - first) / (KNOTS - 1), 0.25)
    overheads = (replay.module_charges - replay.trace.size)[stored]
    return Reuse(
        recent_span=residents,
        lasting_span=max(length / 2, 8 * residents),
        first_gap=min(np.log2(FIRST_GAP * residents), 31),
        low=(-1e6,) * len(REUSE_INPUTS),
        high=(1e6,) * len(REUSE_INPUTS),
        units=(),
        knots=tuple(-spacing * np.arange(KNOTS)),
        first_knot=first,
        knot_spacing=spacing,
        overhead=int(overheads.min()),
    )


def _examples(trace: Trace, rows: np.ndarray, inputs: np.ndarray, edges: Floats) -> Examples:
    """A wait that a write, a removal or the trace's end cuts short is censored."""
    clock = np.cumsum(np.append((trace.event != REMOVE) & (trace.event != SET_TTL), True))
    following = trace.following[rows]
    gap, read = clock[following] - clock[rows], np.append(trace.event == READ, False)[following]
    span = np.clip(np.searchsorted(edges, gap) - 1, 0, len(edges) - 2)
    ends = np.arange(len(edges) - 1) == span[:, None]
    waited = ((gap[:, None] - edges[:-1]) / np.diff(edges)).astype(np.float32).clip(0, 1)
    was_read = ends & read[:, None]
    return Examples(inputs, np.maximum(waited, was_read), was_read)


def _at_knots(worth: Floats, edges: Floats, reuse: Reuse) -> Floats:
    """The heights at the knots whose curve is nearest to each row's worth."""
    knots = reuse.first_knot + reuse.knot_spacing * np.arange(KNOTS)
    places = np.log2(edges[:-1] + 1)
    shapes = np.array([np.interp(places, knots, height) for height in np.eye(KNOTS)])
    weights = np.where((places > knots[0] - 1) & (places < knots[-1] + 0.3), 1, 0.05)
    beyond = np.maximum(places - knots[-1], 0)
    # Where knots are closer than spans, a slight pull keeps them in line with their neighbours.
    bends = 0.01 * np.diff(np.eye(KNOTS), 2)
    inverse = np.linalg.pinv(np.hstack([shapes * weights, bends]))[: len(places)]
    return np.asarray((worth + beyond) * weights @ inverse)


def _export(network: Network, starter: Reuse, inputs: np.ndarray, curves: Floats) -> Reuse:
    """The network's hidden layer, read out by least squares to give the curves directly."""
    units = network.units(inputs).astype(float)
    mean = units.mean(axis=0)
    spread = (units - mean).T @ (units - mean) + 1e-4 * len(units) * np.eye(UNITS)
    readout = np.linalg.solve(spread, (units - mean).T @ curves)
    slopes = network.weights[0] / network.scale[:, None]
    biases = rounded(network.weights[1] - network.centre @ slopes)
    learned = {
        "low": rounded(network.examples.inputs.min(axis=0)),
        "high": rounded(network.examples.inputs.max(axis=0)),
        "knots": rounded(curves.mean(axis=0) - mean @ readout),
        "units": tuple(
            Unit(bias=bias, inputs=rounded(slopes[:, unit]), knots=rounded(readout[unit]))
            for unit, bias in enumerate(biases)
        ),
    }
    return starter.model_copy(update=learned)


def rounded(values: np.ndarray) -> tuple[float, ...]:
    """For a file that people can read, and that has no numbers too small to be fast."""
    return tuple(round(float(value), 5) + 0.0 for value in values)
