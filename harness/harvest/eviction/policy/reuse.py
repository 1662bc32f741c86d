"""The arithmetic of a reuse model, which the Redis module repeats to the last bit.

A small network runs once for each request, and leaves the key a curve of its worth over idle time.
An eviction only reads curves. Logarithms are to base 2, so their unit is an octave.
All sums are of 32-bit floats, in the order written here.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from harvest.core.compiled import inlined
from harvest.eviction.policy.format import (
    KNOTS,
    LARGEST_COHORT_SHIFT,
    MAX_SAMPLES,
    MAX_UNITS,
    REUSE_INPUTS,
    Reuse,
)
from harvest.eviction.policy.intrinsics import layer
from harvest.eviction.policy.records import Record

INPUTS = len(REUSE_INPUTS)
COHORTS = 256
# The heat of a cohort when all its keys have returned.
FULL_HEAT = 32
# A gap and a curve are stored in 16 bits, with these many steps to the octave.
GAP_STEPS = 1024
CURVE_STEPS = 256
CURVE_LIMIT = 64
# The weight of the latest request in a moving average over all keys.
LATEST_WEIGHT = 1 / 8
USUAL_WEIGHT = 1 / 64

_BITS_OF_ONE = 0x3F800000
_NO_GAP_IS_LONGER = 2**31

_SIZE = REUSE_INPUTS.index("size")
_GAP = REUSE_INPUTS.index("gap")
_MEAN_GAP = REUSE_INPUTS.index("mean_gap")
_RECENT = REUSE_INPUTS.index("recent")
_LASTING = REUSE_INPUTS.index("lasting")
_WRITTEN = REUSE_INPUTS.index("written")
_LATEST_GAPS = REUSE_INPUTS.index("latest_gaps")
_USUAL_GAPS = REUSE_INPUTS.index("usual_gaps")
_LATEST_SIZES = REUSE_INPUTS.index("latest_sizes")

MODEL = np.dtype(
    [
        # What the policy file says.
        ("input_weights", "f4", (INPUTS, MAX_UNITS)),
        ("knot_weights", "f4", (MAX_UNITS, KNOTS)),
        ("biases", "f4", MAX_UNITS),
        ("knots", "f4", KNOTS),
        ("low", "f4", INPUTS),
        ("high", "f4", INPUTS),
        ("recent_span", "f4"),
        ("lasting_span", "f4"),
        ("first_knot", "f4"),
        ("knot_spacing", "f4"),
        ("keep", "f4"),
        ("own", "f4"),
        ("earlier", "f4"),
        ("first_gap", "i8"),
        ("overhead", "i8"),
        ("shift", "i8"),
        ("least_gap", "i8"),
        # What the model has seen lately. Cohorts are indexed by age, and the last stays cold.
        ("latest_gaps", "f4"),
        ("usual_gaps", "f4"),
        ("latest_sizes", "f4"),
        ("heat", "f4", COHORTS),
        ("gain", "f4", COHORTS),
        # Room for one forecast.
        ("inputs", "f4", INPUTS),
        ("units", "f4", MAX_UNITS),
        ("curve", "f4", KNOTS),
        # Room for one eviction's candidates.
        ("used", "i4", MAX_SAMPLES),
        ("knot", "u4", MAX_SAMPLES),  # the knot before its idle time
        ("age", "u4", MAX_SAMPLES),  # of its cohort
        ("share", "f4", MAX_SAMPLES),  # of the way from that knot to the next
        ("beyond", "f4", MAX_SAMPLES),  # octaves past the last knot
    ],
    align=True,
)


def load(model: Record, reuse: Reuse) -> None:
    """Fill a zeroed MODEL record from a policy file."""
    for index, unit in enumerate(reuse.units):
        model["biases"][index] = unit.bias
        model["input_weights"][:, index] = unit.inputs
        model["knot_weights"][index] = unit.knots
    model["knots"] = reuse.knots
    model["low"] = reuse.low
    model["high"] = reuse.high
    model["recent_span"] = reuse.recent_span
    model["lasting_span"] = reuse.lasting_span
    model["first_knot"] = reuse.first_knot
    model["knot_spacing"] = reuse.knot_spacing
    model["first_gap"] = int(reuse.first_gap * GAP_STEPS)
    model["overhead"] = reuse.overhead
    if reuse.cohorts:
        for name, value in reuse.cohorts:
            model[name] = value
    else:
        model["shift"] = LARGEST_COHORT_SHIFT
        model["least_gap"] = _NO_GAP_IS_LONGER


@inlined
def octaves(value: Any) -> Any:
    """Return log2 from a float's bits. It is exact at powers of two, and straight between them."""
    return f32(i32(f32(value).view(np.int32) - _BITS_OF_ONE)) * f32(2**-23)


@inlined
def note_request(model: Record, key: Record, clock: int, is_known: bool) -> None:
    """Update a key's inputs. `clock` has counted this request, and `key.used` has not."""
    if clock & ((1 << model.shift) - 1) == 0:
        _start_cohort(model)
    if is_known:
        idle = clock - key.used
        key.gap = int(octaves(idle + 1) * f32(GAP_STEPS))
        key.mean_gap = (3 * key.mean_gap + key.gap) >> 2
        key.recent = key.recent * (model.recent_span / (model.recent_span + f32(idle))) + f32(1)
        key.lasting = key.lasting * (model.lasting_span / (model.lasting_span + f32(idle))) + f32(1)
        if idle > model.least_gap:
            cohort_age = (clock >> model.shift) - (key.used >> model.shift)
            _warm_cohort(model, cohort_age)
    else:
        key.gap = model.first_gap
        key.mean_gap = model.first_gap
        key.recent = 1
        key.lasting = 1
    gap = f32(key.gap) * f32(1 / GAP_STEPS)
    model.latest_gaps += (gap - model.latest_gaps) * f32(LATEST_WEIGHT)
    model.usual_gaps += (gap - model.usual_gaps) * f32(USUAL_WEIGHT)


@inlined
def forecast(model: Record, key: Record, size: int, written: bool, curve: Record) -> None:
    """Write the `curve` of a resident key that was just read or stored."""
    log_size = octaves(size + 1)
    model.latest_sizes += (log_size - model.latest_sizes) * f32(LATEST_WEIGHT)

    inputs = model.inputs
    inputs[_SIZE] = log_size
    inputs[_GAP] = f32(key.gap) * f32(1 / GAP_STEPS)
    inputs[_MEAN_GAP] = f32(key.mean_gap) * f32(1 / GAP_STEPS)
    inputs[_RECENT] = octaves(key.recent)
    inputs[_LASTING] = octaves(key.lasting)
    inputs[_WRITTEN] = written
    inputs[_LATEST_GAPS] = model.latest_gaps
    inputs[_USUAL_GAPS] = model.usual_gaps
    inputs[_LATEST_SIZES] = model.latest_sizes
    for index in range(INPUTS):
        inputs[index] = _lower(_higher(inputs[index], model.low[index]), model.high[index])

    layer(inputs, model.input_weights, model.biases, f32(0), model.units)
    layer(model.units, model.knot_weights, model.knots, f32(-CURVE_LIMIT), model.curve)

    # The network gives the worth of a key, and the curve is the worth of each of its bytes.
    log_bytes = octaves(max(size + model.overhead, 1))
    for knot in range(KNOTS):
        worth = _lower(model.curve[knot], f32(CURVE_LIMIT)) - log_bytes
        curve[knot] = i32(worth * f32(CURVE_STEPS))


@inlined
def least_worth(model: Record, items: np.ndarray, slots: np.ndarray, count: int, clock: int) -> int:
    """Return the first candidate whose curve, with its cohort's gain, is lowest at its idle time.

    Past the last knot, worth halves as idle time doubles.
    """
    for index in range(count):
        model.used[index] = items[slots[index]].used
    _place_on_curves(model, count, clock)

    best = 0
    lowest = f32(np.inf)
    for index in range(count):
        curve = items[slots[index]].curve
        knot = model.knot[index]
        left = f32(curve[knot])
        right = f32(curve[knot + 1])
        height = (left + (right - left) * model.share[index]) * f32(1 / CURVE_STEPS)
        worth = height - model.beyond[index] + model.gain[model.age[index]]
        best = index if worth < lowest else best
        lowest = _lower(worth, lowest)
    return best


@inlined
def _place_on_curves(model: Record, count: int, clock: int) -> None:
    """Find where each candidate's idle time falls. With 32 bits throughout, it runs on vectors."""
    now = i32(clock)
    shift = i32(model.shift & 31)
    first_knot = model.first_knot
    curve_width = model.knot_spacing * f32(KNOTS - 1)
    knots_per_octave = f32(1) / model.knot_spacing
    for index in range(count):
        used = model.used[index]
        past_first = _higher(octaves(i32(now - used + 1)) - first_knot, f32(0))
        within = _lower(past_first, curve_width)
        place = within * knots_per_octave
        knot = min(i32(place), i32(KNOTS - 2))
        model.knot[index] = knot
        model.share[index] = place - f32(knot)
        model.beyond[index] = past_first - within
        model.age[index] = min(i32(i32(now >> shift) - i32(used >> shift)), i32(COHORTS - 1))


@inlined
def _lower(first: Any, second: Any) -> Any:
    """Unlike min, this spends no time on NaN."""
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
        _update_gain(model, age)


@inlined
def _warm_cohort(model: Record, age: int) -> None:
    if age < COHORTS - 1:
        model.heat[age] += f32(FULL_HEAT) / f32(1 << model.shift)
        _update_gain(model, age)
        _update_gain(model, max(age - 1, 0))


@inlined
def _update_gain(model: Record, age: int) -> None:
    own = octaves(f32(1) + model.heat[age])
    earlier = octaves(f32(1) + model.heat[age + 1])
    model.gain[age] = model.own * own + model.earlier * earlier
