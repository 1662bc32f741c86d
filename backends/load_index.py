"""A running site's load index, from a file that `harvest small train` wrote.

This needs only the standard library. Its twin, for tables, is harvest/migration/load_index.py.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import exp, log1p, tanh
from operator import mul

from specs import Indices


class LoadIndex:
    """A small network over each resource's present use, and its use smoothed over several spans."""

    def __init__(self, indices: Indices, site: str) -> None:
        self.usual_levels = indices["resources"]
        self.spans = indices["spans"]
        self.hidden = indices["sites"][site]["hidden"]
        self.output = indices["sites"][site]["output"]
        self.resources: list[_Resource] = []

    def observe(self, now: float, use: Mapping[str, float]) -> None:
        """Take the use of each of the file's resources, which holds until the next call."""
        levels = [use[name] / usual for name, usual in self.usual_levels.items()]
        if not self.resources:
            self.resources = [_Resource(self.spans, now, level) for level in levels]
        for resource, level in zip(self.resources, levels, strict=True):
            if level != resource.level:
                resource.advance(now)
                resource.level = level

    def at(self, now: float) -> float:
        """Return the index at a time no earlier than the last observation."""
        inputs = [1.0]
        for resource in self.resources:
            resource.advance(now)
            inputs += resource.features()
        inputs += [tanh(_dot(weights, inputs)) for weights in self.hidden]
        return _dot(self.output, inputs)


def _dot(weights: Sequence[float], inputs: Sequence[float]) -> float:
    return float(sum(map(mul, weights, inputs)))


@dataclass(slots=True)
class _Filter:
    """A level that is smoothed exponentially over `span` seconds, `once` and then `twice`."""

    span: float
    once: float
    twice: float


class _Resource:
    """One resource's present level, and a filter of it for each span."""

    def __init__(self, spans: Sequence[float], now: float, level: float) -> None:
        self.updated = now
        self.level = level
        self.filters = [_Filter(span, level, level) for span in spans]

    def advance(self, now: float) -> None:
        """Let each filter decay towards the level, which has held since the last call."""
        seconds = now - self.updated
        if seconds <= 0:
            return
        self.updated = now
        for smoothed in self.filters:
            spans = seconds / smoothed.span
            kept = exp(-spans)
            once_gap = smoothed.once - self.level
            twice_gap = smoothed.twice - self.level
            smoothed.once = self.level + once_gap * kept
            smoothed.twice = self.level + (twice_gap + once_gap * spans) * kept

    def features(self) -> list[float]:
        """Return the logarithm of the level, and for each span its mean and two forecasts."""
        features = [log1p(self.level)]
        for smoothed in self.filters:
            mean = log1p(smoothed.once)
            linear_forecast = log1p(max(2 * smoothed.once - smoothed.twice, 0))
            geometric_forecast = 2 * mean - log1p(smoothed.twice)
            features += [mean, linear_forecast, geometric_forecast]
        return features
