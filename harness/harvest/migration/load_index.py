"""This module computes load indices along a table. A running site uses backends/load_index.py.

A job's time depends on the load that is still to come, so an index looks at trends. Each
utilisation goes through two low-pass filters in a row. The second lags the first, and the gap
between them shows where the load is going.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from harvest.core.arrays import Floats
from harvest.core.compiled import compiled
from harvest.migration.policy import LoadIndices, Network
from harvest.migration.utilisation import Measurements

# The filters' state has an axis for resources, one for spans, and one for these two stages.
ONCE = 0
TWICE = 1
STAGES = 2
# These are the columns of a range of samples.
FIRST = 0
LATEST = 1


class Filtered(NamedTuple):
    """These are utilisations at some moments: as last sampled, smoothed once and smoothed twice.

    Each has an axis for moments and one for resources. The smoothed ones have a third, for spans.
    """

    sampled: Floats
    once: Floats
    twice: Floats


def indices_before(indices: LoadIndices, measured: Measurements, age: Floats) -> Floats:
    """Return the index of each run's site, `age` seconds before the run began."""
    network_inputs = inputs_before(indices, measured, measured.runs, age)
    site_of_run = measured.runs["site"].to_numpy()
    values = np.empty(len(age))
    for site, name in enumerate(measured.sites):
        runs = np.flatnonzero(site_of_run == site)
        values[runs] = index(indices.sites[name], network_inputs[runs])
    return values


def inputs_before(
    indices: LoadIndices, measured: Measurements, runs: pl.DataFrame, age: Floats
) -> Floats:
    """Return the inputs of each run's site's network, `age` seconds before the run began."""
    samples = runs.select("first", "latest").to_numpy(order="c", writable=True)
    start = runs["time"].to_numpy()
    # Where samples are far apart, one taken as the job began says more than the one before it.
    latest_time = measured.times[samples[:, LATEST]]
    previous_time = measured.times[np.maximum(samples[:, LATEST] - 1, samples[:, FIRST])]
    latest_is_nearer = (latest_time == start) & (start - previous_time > 2 * age)
    moments = np.where(latest_is_nearer, start, start - age)

    use = filtered(measured.times, measured.use, indices.spans, samples, moments)
    usual = np.array(list(indices.resources.values()))
    return inputs(use.sampled, use.once, use.twice, usual)


def filtered(
    times: Floats, use: Floats, spans: Sequence[float], samples: np.ndarray, moments: Floats
) -> Filtered:
    """Filter the utilisations that were sampled at `times`, and read them at some `moments`.

    Each moment has a row in `samples`, with the first and the latest sample that it may see.
    """
    order = np.lexsort((moments, samples[:, FIRST]))
    sampled, states = _filter_in_order(
        times, np.ascontiguousarray(use), np.array(spans, float), samples, np.array(moments), order
    )
    return Filtered(sampled, states[..., ONCE], states[..., TWICE])


def inputs(sampled: Floats, once: Floats, twice: Floats, usual: Floats) -> Floats:
    """Return a network's inputs, with a row for each moment.

    They are 1, and for each resource its latest value, and then by span its level and two trends.
    """
    sampled = sampled / usual
    once = once / usual[:, None]
    twice = twice / usual[:, None]
    # `twice` lags `once` by a span, so a curve through both carries the level one span forward.
    linear = np.maximum(2 * once - twice, 0)
    exponential = (1 + once) ** 2 / (1 + twice) - 1

    trends = np.stack([once, linear, exponential], axis=-1).reshape(*sampled.shape, -1)
    values = np.concatenate([sampled[..., None], trends], axis=-1).reshape(len(sampled), -1)
    return np.column_stack([np.ones(len(sampled)), np.log1p(values)])


def index(network: Network, network_inputs: Floats) -> Floats:
    """Apply a network to each row of inputs."""
    hidden_units = np.tanh(network_inputs @ np.array(network.hidden).T)
    return np.asarray(np.column_stack([network_inputs, hidden_units]) @ np.array(network.output))


@compiled
def _advance(state: Floats, sampled: Floats, seconds: float, spans: Floats) -> None:
    """Run the filters on a steady input. They are solved exactly, so `seconds` may be long."""
    for span in range(len(spans)):
        elapsed = seconds / spans[span]
        kept = np.exp(-elapsed)
        for resource in range(len(sampled)):
            once = state[resource, span, ONCE] - sampled[resource]
            twice = state[resource, span, TWICE] - sampled[resource]
            state[resource, span, ONCE] = sampled[resource] + once * kept
            state[resource, span, TWICE] = sampled[resource] + (twice + once * elapsed) * kept


@compiled
def _filter_in_order(
    times: Floats,
    use: Floats,
    spans: Floats,
    samples: np.ndarray,
    moments: Floats,
    order: np.ndarray,
) -> tuple[Floats, Floats]:
    """Pass once through each series of samples, and note the filters' state at each moment."""
    resources = use.shape[1]
    sampled = np.empty((len(moments), resources))
    states = np.empty((len(moments), resources, len(spans), STAGES))
    state = np.empty((resources, len(spans), STAGES))
    series = -1
    row = 0
    for moment in order:
        if samples[moment, FIRST] != series:
            series = samples[moment, FIRST]
            row = series
            for resource in range(resources):
                state[resource].fill(use[row, resource])
        while row < samples[moment, LATEST] and times[row + 1] <= moments[moment]:
            _advance(state, use[row], times[row + 1] - times[row], spans)
            row += 1
        # These loops copy the state, which numba does slowly by slices.
        for resource in range(resources):
            sampled[moment, resource] = use[row, resource]
            for span in range(len(spans)):
                for stage in range(STAGES):
                    states[moment, resource, span, stage] = state[resource, span, stage]
        _advance(states[moment], use[row], max(moments[moment] - times[row], 0.0), spans)
    return sampled, states
