"""Computes load indices along a table. Its twin, for a running site, is backends/load_index.py."""

from collections.abc import Sequence

import numpy as np

from harvest.core.arrays import Floats
from harvest.core.compiled import compiled
from harvest.migration.policy import Network


@compiled
def _smooth(state: Floats, held: Floats, seconds: float, spans: Floats) -> None:
    """Two low-pass filters in a row, solved exactly, so that samples may come at any times."""
    for span in range(len(spans)):
        spent = seconds / spans[span]
        kept = np.exp(-spent)
        for resource in range(len(held)):
            once = state[resource, span, 0] - held[resource]
            twice = state[resource, span, 1] - held[resource]
            state[resource, span, 0] = held[resource] + once * kept
            state[resource, span, 1] = held[resource] + (twice + once * spent) * kept


@compiled
def _along(
    times: Floats, use: Floats, spans: Floats, rows: np.ndarray, at: Floats, order: np.ndarray
) -> tuple[Floats, Floats]:
    resources = use.shape[1]
    held, states = np.empty((len(at), resources)), np.empty((len(at), resources, len(spans), 2))
    state, series, row = np.empty((resources, len(spans), 2)), -1, 0
    for query in order:
        if rows[query, 0] != series:
            series = row = rows[query, 0]
            for resource in range(resources):
                state[resource].fill(use[row, resource])
        while row < rows[query, 1] and times[row + 1] <= at[query]:
            _smooth(state, use[row], times[row + 1] - times[row], spans)
            row += 1
        for resource in range(resources):
            held[query, resource] = use[row, resource]
            for span in range(len(spans)):
                for stage in range(2):
                    states[query, resource, span, stage] = state[resource, span, stage]
        _smooth(states[query], use[row], max(at[query] - times[row], 0.0), spans)
    return held, states


def filtered(
    times: Floats, use: Floats, spans: Sequence[float], rows: np.ndarray, at: Floats
) -> tuple[Floats, Floats, Floats]:
    """The utilisations `at` some times, as they were, smoothed once and smoothed twice.

    A row of `rows` has the first and the last sample that its time may see. The smoothed values
    have an axis for `spans`.
    """
    order = np.lexsort((at, rows[:, 0]))
    held, states = _along(
        times, np.ascontiguousarray(use), np.array(spans, float), rows, np.array(at), order
    )
    return held, states[..., 0], states[..., 1]


def inputs(held: Floats, once: Floats, twice: Floats, usual: Floats) -> Floats:
    """1, and for each resource its latest value, then by span its smoothed value and two trends.

    `twice` lags `once` by a span. So the line through them, and the exponential, carry the
    smoothed value one span forward.
    """
    held, once, twice = held / usual, once / usual[:, None], twice / usual[:, None]
    linear, exponential = np.maximum(2 * once - twice, 0), (1 + once) ** 2 / (1 + twice) - 1
    trends = np.stack([once, linear, exponential], axis=-1).reshape(*held.shape, -1)
    values = np.concatenate([held[..., None], trends], axis=-1).reshape(len(held), -1)
    return np.column_stack([np.ones(len(held)), np.log1p(values)])


def index(network: Network, seen: Floats) -> Floats:
    units = np.column_stack([seen, np.tanh(seen @ np.array(network.hidden).T)])
    return np.asarray(units @ np.array(network.output))
