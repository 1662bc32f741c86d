"""A running site's load index, from a file that `harvest small train` wrote.

This needs only the standard library. Its twin, for tables, is harvest/migration/load_index.py.
"""

from collections.abc import Mapping, Sequence
from math import exp, log1p, tanh
from operator import mul
from typing import Any


class LoadIndex:
    def __init__(self, indices: Mapping[str, Any], site: str) -> None:
        self.usual, self.spans = indices["resources"], indices["spans"]
        self.hidden, self.output = (indices["sites"][site][part] for part in ("hidden", "output"))
        self.filters: list[_Filters] = []

    def observe(self, now: float, use: Mapping[str, float]) -> None:
        """`use` has each of the file's `resources`, and holds until the next call."""
        values = [use[name] / usual for name, usual in self.usual.items()]
        self.filters = self.filters or [_Filters(self.spans, now, value) for value in values]
        for filters, value in zip(self.filters, values, strict=True):
            if value != filters.held:
                filters.smooth(now)
                filters.held = value

    def at(self, now: float) -> float:
        inputs = [1.0]
        for filters in self.filters:
            filters.smooth(now)
            inputs.append(log1p(filters.held))
            for _, once, twice in filters.states:
                level = log1p(once)
                inputs += level, log1p(max(2 * once - twice, 0)), 2 * level - log1p(twice)
        inputs += [tanh(sum(map(mul, weights, inputs))) for weights in self.hidden]
        return float(sum(map(mul, self.output, inputs)))


class _Filters:
    """One resource's value, and for each span that value smoothed once and twice."""

    def __init__(self, spans: Sequence[float], now: float, held: float) -> None:
        self.updated, self.held = now, held
        self.states = [[span, held, held] for span in spans]

    def smooth(self, now: float) -> None:
        seconds, held = now - self.updated, self.held
        if seconds <= 0:
            return
        self.updated = now
        for state in self.states:
            spent, once, twice = seconds / state[0], state[1] - held, state[2] - held
            kept = exp(-spent)
            state[1:] = held + once * kept, held + (twice + once * spent) * kept
