"""What fitting learned of an upstream, in words that its operator can check.

The records are dicts, because they go into the answer's JSON as they are.
"""

from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from harvest.balancing.fit.clock import MS_PER_SECOND
from harvest.balancing.fit.fits import Fit
from harvest.balancing.fit.pooling import draw_fits
from harvest.balancing.fit.upstream_model import UpstreamModel

# This many draws give a confidence to within a few points.
DRAWS = 200


class ServerDescription(TypedDict):
    """A server's likeliest `model`. `confidence` is the share of draws that have those words."""

    server: str
    model: str
    confidence: float
    mean_work: float
    peak_open: int
    speed_changes: int
    pauses: int
    outages: int


class BottleneckDescription(TypedDict):
    past_active: float
    seconds_each: float


class ModelDescription(TypedDict):
    """`misfit` is the replay's relative miss of the log's mean, under the logging policy."""

    servers: list[ServerDescription]
    bottleneck: BottleneckDescription | None
    requests: int
    misfit: float
    workers: list[int]


def describe_model(
    upstream_model: UpstreamModel, names: Sequence[str], misfit: float, workers: list[int]
) -> ModelDescription:
    """Describe a fitted model. `names` are its servers', and `workers` the counts replayed."""
    random = np.random.default_rng(0)
    draws = [draw_fits(list(upstream_model.posteriors.values()), random) for _ in range(DRAWS)]
    servers = []
    for place, server in enumerate(upstream_model.posteriors):
        peak = int(upstream_model.load[upstream_model.answered[server]].max()) + 1
        servers.append(_describe_server(names[server], [fits[place] for fits in draws], peak))

    knee, delay = upstream_model.bottleneck
    return ModelDescription(
        servers=servers,
        bottleneck=BottleneckDescription(past_active=knee, seconds_each=delay) if delay else None,
        requests=len(upstream_model.timeline.arrival),
        misfit=misfit,
        workers=workers,
    )


def model_notes(description: ModelDescription) -> list[str]:
    """The sentences that go under a table of predictions."""
    misfit = abs(description["misfit"])
    notes = [f"Replaying the logging policy gives the log's mean to within {misfit:.1%}."]
    if bottleneck := description["bottleneck"]:
        notes.append(
            f"The servers share a bottleneck: each request past {bottleneck['past_active']:.0f}, "
            f"active on any of them, adds {MS_PER_SECOND * bottleneck['seconds_each']:.1f} ms."
        )
    workers = description["workers"]
    if workers != [1]:
        count = workers[0] if len(workers) == 1 else f"{workers[0]} to {workers[-1]}"
        notes.append(
            f"Policies were replayed with {count} workers that each count alone, as they do "
            "without a `zone`. `--workers 1` shows what a `zone` would bring."
        )
    return notes


def _describe_server(name: str, draws: Sequence[Fit], peak: int) -> ServerDescription:
    words = [fit.model.describe(peak) for fit in draws]
    commonest, count = Counter(words).most_common(1)[0]
    fit = draws[words.index(commonest)]
    return ServerDescription(
        server=name,
        model=commonest,
        confidence=count / len(draws),
        mean_work=float(fit.work.mean()),
        peak_open=peak,
        speed_changes=len(fit.incidents.since) - 1,
        pauses=len(fit.incidents.pauses),
        outages=len(fit.incidents.outages),
    )
