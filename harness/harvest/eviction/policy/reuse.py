"""The arithmetic of a reuse model, which its twin in the Redis module repeats to the last bit.

A small network runs once for each request, and leaves the key a curve of its worth over idle time.
An eviction only reads curves. All sums are of 32-bit floats, in the order written here.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from harvest.core.compiled import inlined
from harvest.eviction.policy.format import KNOTS, MAX_SAMPLES, MAX_UNITS, REUSE_INPUTS, Reuse
from harvest.eviction.policy.layers import layer

Record = Any

INPUTS = len(REUSE_INPUTS)
COHORTS = 256
# A gap's log2, and a curve, are stored in 16 bits with these many steps to the octave.
GAP_STEPS = 1024
CURVE_STEPS = 256
CURVE_LIMIT = 64
# The heat of a cohort when all its keys have returned.
FULL_HEAT = 32
_BITS_OF_ONE = 0x3F800000

MODEL = np.dtype(
    [
        ("input_weights", "f4", (INPUTS, MAX_UNITS)),
        ("knot_weights", "f4", (MAX_UNITS, KNOTS)),
        ("biases", "f4", MAX_UNITS),
        ("knots", "f4", KNOTS),
        *((name, "f4", INPUTS) for name in ("low", "high")),
        *((name, "f4") for name in ("recent_span", "lasting_span", "first_knot", "knot_spacing")),
        *((name, "f4") for name in ("keep", "own", "earlier")),
        *((name, "i8") for name in ("first_gap", "overhead", "shift", "least_gap")),
        # What the model has seen lately. Cohorts are indexed by age, and the last stays cold.
        *((name, "f4") for name in ("latest_gaps", "usual_gaps", "latest_sizes")),
        *((name, "f4", COHORTS) for name in ("heat", "gain")),
        # Room for the last forecast.
        ("inputs", "f4", INPUTS),
        ("units", "f4", MAX_UNITS),
        ("curve", "f4", KNOTS),
        # And for one eviction's candidates.
        ("used", "i4", MAX_SAMPLES),
        *((name, "u4", MAX_SAMPLES) for name in ("knot", "age")),
        *((name, "f4", MAX_SAMPLES) for name in ("share", "beyond")),
    ],
    align=True,
)


def load(model: Record, reuse: Reuse) -> None:
    """Fill a zeroed MODEL record."""
    for name in ("knots", "low", "high", "recent_span", "lasting_span", "overhead"):
        model[name] = getattr(reuse, name)
    model["first_knot"], model["knot_spacing"] = reuse.first_knot, reuse.knot_spacing
    model["first_gap"] = int(reuse.first_gap * GAP_STEPS)
    for index, unit in enumerate(reuse.units):
        model["biases"][index] = unit.bias
        model["input_weights"][:, index] = unit.inputs
        model["knot_weights"][index] = unit.knots
    cohorts = reuse.cohorts.model_dump() if reuse.cohorts else {"shift": 30, "least_gap": 2**31}
    for name, value in cohorts.items():
        model[name] = value


@inlined
def octaves(value: Any) -> Any:
    """log2, exact at powers of two and straight between them: the bits of the float."""
    return f32(i32(f32(value).view(np.int32) - _BITS_OF_ONE)) * f32(2**-23)


@inlined
def note_request(model: Record, key: Record, clock: int, known: bool) -> None:
    """`clock` has counted this request, and `key.used` has not."""
    if clock & ((1 << model.shift) - 1) == 0:
        _start_cohort(model)
    if known:
        idle = clock - key.used
        key.gap = int(octaves(idle + 1) * f32(GAP_STEPS))
        key.mean_gap = (3 * key.mean_gap + key.gap) >> 2
        key.recent = key.recent * (model.recent_span / (model.recent_span + f32(idle))) + f32(1)
        key.lasting = key.lasting * (model.lasting_span / (model.lasting_span + f32(idle))) + f32(1)
        if idle > model.least_gap:
            _warm(model, (clock >> model.shift) - (key.used >> model.shift))
    else:
        key.gap = key.mean_gap = model.first_gap
        key.recent = key.lasting = 1
    gap = f32(key.gap) * f32(1 / GAP_STEPS)
    model.latest_gaps += (gap - model.latest_gaps) * f32(1 / 8)
    model.usual_gaps += (gap - model.usual_gaps) * f32(1 / 64)


@inlined
def forecast(model: Record, key: Record, size: int, written: bool, curve: Record) -> None:
    """Write the `curve` of a resident key that was just read or stored."""
    inputs, units = model.inputs, model.units
    inputs[0] = octaves(size + 1)
    model.latest_sizes += (inputs[0] - model.latest_sizes) * f32(1 / 8)
    inputs[1], inputs[2] = f32(key.gap) * f32(1 / GAP_STEPS), f32(key.mean_gap) * f32(1 / GAP_STEPS)
    inputs[3], inputs[4], inputs[5] = octaves(key.recent), octaves(key.lasting), written
    inputs[6], inputs[7], inputs[8] = model.latest_gaps, model.usual_gaps, model.latest_sizes
    for index in range(INPUTS):
        inputs[index] = _lower(_higher(inputs[index], model.low[index]), model.high[index])
    layer(inputs, model.input_weights, model.biases, f32(0), units)
    layer(units, model.knot_weights, model.knots, f32(-CURVE_LIMIT), model.curve)
    cost = octaves(max(size + model.overhead, 1))
    for knot in range(KNOTS):
        curve[knot] = i32((_lower(model.curve[knot], f32(CURVE_LIMIT)) - cost) * f32(CURVE_STEPS))


@inlined
def least_worth(model: Record, items: np.ndarray, slots: np.ndarray, count: int, clock: int) -> int:
    """The first of the `slots` whose curve is lowest at its idle time, with its cohort's gain.

    Past the last knot, worth halves as idle time doubles. The middle loop runs on vectors.
    """
    for index in range(count):
        model.used[index] = items[slots[index]].used
    now, shift, spacing = i32(clock), i32(model.shift & 31), model.knot_spacing
    first, per_octave = model.first_knot, f32(1) / spacing
    for index in range(count):
        used = model.used[index]
        past = _higher(octaves(i32(now - used + 1)) - first, f32(0))
        within = _lower(past, spacing * f32(KNOTS - 1))
        place = within * per_octave
        knot = min(i32(place), i32(KNOTS - 2))
        model.knot[index], model.share[index] = knot, place - f32(knot)
        model.beyond[index] = past - within
        model.age[index] = min(i32(i32(now >> shift) - i32(used >> shift)), i32(COHORTS - 1))
    best, lowest = 0, f32(np.inf)
    for index in range(count):
        curve, knot = items[slots[index]].curve, model.knot[index]
        left, right = f32(curve[knot]), f32(curve[knot + 1])
        height = (left + (right - left) * model.share[index]) * f32(1 / CURVE_STEPS)
        worth = height - model.beyond[index] + model.gain[model.age[index]]
        best, lowest = index if worth < lowest else best, _lower(worth, lowest)
    return best


@inlined
def _lower(first: Any, second: Any) -> Any:
    """Unlike min, it spends no time on NaN."""
    return first if first < second else second


@inlined
def _higher(first: Any, second: Any) -> Any:
    return first if first > second else second


@inlined
def _start_cohort(model: Record) -> None:
    for age in range(COHORTS - 2, 0, -1):
        model.heat[age] = model.heat[age - 1] * model.keep
    model.heat[0] = 0
    for age in range(COHORTS - 1):
        _weigh(model, age)


@inlined
def _warm(model: Record, age: int) -> None:
    if age < COHORTS - 1:
        model.heat[age] += f32(FULL_HEAT) / f32(1 << model.shift)
        _weigh(model, age)
        _weigh(model, max(age - 1, 0))


@inlined
def _weigh(model: Record, age: int) -> None:
    own, earlier = octaves(f32(1) + model.heat[age]), octaves(f32(1) + model.heat[age + 1])
    model.gain[age] = model.own * own + model.earlier * earlier
