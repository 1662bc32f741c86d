"""Judges whether a retry would stall too. A log with no time-outs shows that only indirectly."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from scipy.special import bdtrc

from harvest.balancing.fit.upstream_model import UpstreamModel
from harvest.core.arrays import Floats
from harvest.timeouts.stalls import Stalls

LEAST_CASES = 10
SIGNIFICANT = 0.005

# From best to worst: retries that the log has, repeats of a stalled request's URL, a rate no higher
# than that of classes whose stalls do not recur, or nothing.
Evidence = Literal["retries", "repeats", "rate", "none"]


@dataclass(frozen=True)
class Recurrence:
    """By class: the share of stalls that would come again on any server, and how that is known."""

    share: Floats
    evidence: list[Evidence]


class _Sequels(NamedTuple):
    """What followed a class's stalls. Each entry is 1 for another stall, and 0 for none."""

    # The retry of the same request.
    retries: Floats
    # The other requests for the same URL, as the share of them that stalled.
    repeats: Floats
    # The next request, if it went to another server. Both stall when all wait for one database.
    neighbours: Floats


def find_recurrence(model: UpstreamModel, stalls: Stalls, urls: pl.Series) -> Recurrence:
    """`urls` has each request's."""
    attempts = model.timeline.attempts
    table = pl.DataFrame(
        {
            "request": attempts.request,
            "server": attempts.server,
            "kind": model.kind,
            "stalled": stalls.stalled,
            "url": urls[attempts.request],
        }
    ).filter(~np.isnan(stalls.work))
    stalling = {
        kind: table.filter(pl.col("kind") == kind)
        for kind in np.unique(model.kind[stalls.stalled]).tolist()
    }

    share = np.zeros(len(stalls.usual))
    evidence: list[Evidence] = ["none"] * len(share)
    for kind, own in stalling.items():
        share[kind], evidence[kind] = _judge_class(own)

    # Where servers are known to stall at random, a class that stalls no more needs no other cause.
    at_random = [kind for kind in stalling if evidence[kind] != "none" and not share[kind]]
    if at_random:
        rate = table.filter(pl.col("kind").is_in(at_random))["stalled"].to_numpy().mean()
        for kind, own in stalling.items():
            if evidence[kind] == "none" and not _beyond_chance(own["stalled"].to_numpy(), rate):
                evidence[kind] = "rate"
    return Recurrence(share, evidence)


def _judge_class(attempts: pl.DataFrame) -> tuple[float, Evidence]:
    chance = attempts["stalled"].to_numpy().mean()
    sequels = _sequels(attempts)
    if len(sequels.retries) >= LEAST_CASES:
        return _beyond_chance(sequels.retries, chance), "retries"
    share = max(_beyond_chance(again, chance) for again in sequels)
    return share, "repeats" if len(sequels.repeats) >= LEAST_CASES else "none"


def _sequels(attempts: pl.DataFrame) -> _Sequels:
    def values(table: pl.DataFrame, value: pl.Expr, where: pl.Expr) -> Floats:
        return table.select(value.filter(where)).to_series().cast(pl.Float64).to_numpy()

    stalled = pl.col("stalled")
    next_stalled = stalled.shift(-1)
    next_is_retry = pl.col("request").diff(-1) == 0
    next_is_elsewhere = pl.col("server").diff(-1) != 0
    others = pl.len().over("url") - 1
    others_stalled = (stalled.sum().over("url") - 1) / others
    is_repeated = (others > 0) & pl.col("url").is_not_null()
    first_attempts = attempts.unique("request", keep="first", maintain_order=True)
    return _Sequels(
        retries=values(attempts, next_stalled, stalled & next_is_retry),
        repeats=values(first_attempts, others_stalled, stalled & is_repeated),
        neighbours=values(first_attempts, next_stalled, stalled & next_is_elsewhere),
    )


def _beyond_chance(stalled: Floats, chance: float) -> float:
    """The share that stalled for another reason than this chance, or 0 unless some surely did."""
    count = int(stalled.sum())
    if not count or bdtrc(count - 1, len(stalled), chance) > SIGNIFICANT:
        return 0.0
    return float((stalled.mean() - chance) / (1 - chance))
