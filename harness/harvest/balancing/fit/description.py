"""What the replay learned of an upstream, in words that its operator can check."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from harvest.balancing.fit.posterior import draw_fits
from harvest.balancing.fit.upstream_model import UpstreamModel

DRAWS = 200


def describe_model(upstream_model: UpstreamModel, names: Sequence[str]) -> dict[str, Any]:
    random = np.random.default_rng(0)
    draws = [draw_fits(list(upstream_model.posteriors.values()), random) for _ in range(DRAWS)]
    servers = []
    for server, fits in zip(upstream_model.posteriors, zip(*draws, strict=True), strict=True):
        peak = int(upstream_model.load[upstream_model.answered[server]].max()) + 1
        words = [fit.model.describe(peak) for fit in fits]
        model, votes = Counter(words).most_common(1)[0]
        fit = fits[words.index(model)]
        servers.append(
            {
                "server": names[server],
                "model": model,
                "confidence": votes / DRAWS,
                "mean_work": float(fit.work.mean()),
                "peak_open": peak,
                "speed_changes": len(fit.incidents.since) - 1,
                "pauses": len(fit.incidents.pauses),
                "outages": len(fit.incidents.outages),
            }
        )
    knee, delay = upstream_model.bottleneck.tolist()
    bottleneck = {"past_active": knee, "seconds_each": delay} if delay else None
    return {
        "servers": servers,
        "bottleneck": bottleneck,
        "requests": len(upstream_model.timeline.arrival),
    }


def model_notes(account: dict[str, Any]) -> list[str]:
    notes = [
        f"Replaying the logging policy gives the log's mean to within {abs(account['misfit']):.1%}."
    ]
    if bottleneck := account["bottleneck"]:
        notes.append(
            f"The servers share a bottleneck: each request past {bottleneck['past_active']:.0f}, "
            f"active on any of them, adds {1000 * bottleneck['seconds_each']:.1f} ms."
        )
    if (workers := account["workers"]) != [1]:
        count = workers[0] if len(workers) == 1 else f"{workers[0]} to {workers[-1]}"
        notes.append(
            f"Policies were replayed with {count} workers that each count alone, as they do "
            "without a `zone`. `--workers 1` shows what a `zone` would bring."
        )
    return notes
