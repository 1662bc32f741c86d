"""Whether a retry would stall too. A log with no time-outs shows that only indirectly."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import bdtrc

from harvest.balancing.fit.upstream_model import UpstreamModel
from harvest.core.arrays import Floats
from harvest.timeouts.stalls import Stalls

LEAST_WITNESSES = 10
SIGNIFICANT = 0.005


@dataclass(frozen=True)
class Recurrence:
    """By class. `heavy` is the share of stalls that would come again on any server.

    `evidence` is `retries` that the log has, `repeats` of a stalled request's URL, a `rate`
    no higher than that of classes whose stalls do not recur, or `none`.
    """

    heavy: Floats
    evidence: list[str]


def find_recurrence(upstream_model: UpstreamModel, stalls: Stalls, urls: pl.Series) -> Recurrence:
    """`urls` has each request's."""
    attempts = upstream_model.timeline.attempts
    table = pl.DataFrame(
        {
            "request": attempts.request,
            "server": attempts.server,
            "kind": upstream_model.kind,
            "stalled": stalls.stalled,
            "url": urls[attempts.request],
        }
    ).filter(~np.isnan(stalls.work))
    heavy, evidence = np.zeros(len(stalls.usual)), ["none"] * len(stalls.usual)
    for kind in np.unique(upstream_model.kind[stalls.stalled]).tolist():
        own = table.filter(pl.col("kind") == kind)
        chance = own["stalled"].to_numpy().mean()
        retries, repeats, neighbours = _witnesses(own)
        if len(retries) >= LEAST_WITNESSES:
            heavy[kind], evidence[kind] = _surplus(retries, chance), "retries"
            continue
        heavy[kind] = max(_surplus(again, chance) for again in (retries, repeats, neighbours))
        if len(repeats) >= LEAST_WITNESSES:
            evidence[kind] = "repeats"

    # Where servers are known to stall at random, a class that stalls no more needs no other cause.
    cleared = [kind for kind, shown in enumerate(evidence) if shown != "none" and not heavy[kind]]
    known = table.filter(pl.col("kind").is_in(cleared))["stalled"].to_numpy()
    for kind in np.unique(upstream_model.kind[stalls.stalled]).tolist() if len(known) else []:
        own_stalls = table.filter(pl.col("kind") == kind)["stalled"].to_numpy()
        if evidence[kind] == "none" and not _surplus(own_stalls, known.mean()):
            evidence[kind] = "rate"
    return Recurrence(heavy, evidence)


def _witnesses(attempts: pl.DataFrame) -> list[Floats]:
    """For stalled attempts: whether the retry stalled; the share of other requests for the URL that
    did; and whether the next request did on another server, as when all wait for one database."""
    stalled, others = pl.col("stalled"), pl.len().over("url") - 1
    retried, elsewhere = pl.col("request").diff(-1) == 0, pl.col("server").diff(-1) != 0
    first = attempts.unique("request", keep="first", maintain_order=True)
    repeated = stalled & (others > 0) & pl.col("url").is_not_null()
    found = [
        attempts.select(stalled.shift(-1).filter(stalled & retried)),
        first.select(((stalled.sum().over("url") - 1) / others).filter(repeated)),
        first.select(stalled.shift(-1).filter(stalled & elsewhere)),
    ]
    return [again.to_series().cast(pl.Float64).to_numpy() for again in found]


def _surplus(again: Floats, chance: float) -> float:
    """The share that recurred beyond chance, if it surely did."""
    if again.sum() < 1 or bdtrc(int(again.sum()) - 1, len(again), chance) > SIGNIFICANT:
        return 0.0
    return float((again.mean() - chance) / (1 - chance))
