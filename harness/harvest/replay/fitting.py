"""Keeps every model of a server that its log cannot reject, each with a weight."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from harvest.arrays import Floats
from harvest.replay.models import UNLIMITED, ServerModel
from harvest.replay.trials import Court, Fit

FAMILIES = {"pool": 0.45, "sharing": 0.3, "crowding": 0.25}
# Servers in one group usually run the same software.
SAME_FAMILY = 0.9
# In units of chi-squared: what a change of speed costs a model, and the lead that rejects one.
COST_OF_CHANGE = 8
REJECTING_LEAD = 30
FINALISTS = 10


@dataclass(frozen=True)
class Beliefs:
    """`support` is each fit's prior times its likelihood."""

    fits: list[Fit]
    support: Floats

    @property
    def best(self) -> Fit:
        return self.fits[int(self.support.argmax())]

    def within(self, family: str) -> Floats:
        return self.support * [fit.model.family == family for fit in self.fits]


def _counts(most: int, how_many: int) -> list[float]:
    """Every whole number up to `most`, or as many as `how_many` spread among them."""
    spread = np.concatenate([np.geomspace(1, most, how_many // 2), np.linspace(1, most, how_many)])
    return [float(count) for count in np.unique(spread.round())]


def _candidates(court: Court) -> Iterator[tuple[ServerModel, str | None]]:
    peak = int(court.load.max()) + 1
    # A limit that the log never reached is as likely as none.
    for workers in [*_counts(peak, 14), np.ceil(1.4 * peak), UNLIMITED]:
        yield ServerModel(workers=float(workers)), None
    for cores in _counts(peak, 10):
        yield ServerModel(cores=cores, share=1 / cores), None
    yield ServerModel(), "delay"
    yield ServerModel(), "gain"
    yield ServerModel(cores=1.0), "share"
    for knee in np.unique(np.quantile(court.load, [0.3, 0.6, 0.85, 0.96, 0.99], method="higher")):
        yield ServerModel(knee=float(knee), power=2.0), "gain"
        if knee > 1:
            yield ServerModel(knee=float(knee)), "gain"
            yield ServerModel(cores=float(knee)), "share"


def _cost(fit: Fit) -> float:
    return fit.distance + COST_OF_CHANGE * len(fit.incidents.since)


def fit_server(court: Court) -> Beliefs:
    tried: dict[tuple[ServerModel, str | None], Fit | None] = {}
    screening = max(1, len(court.stages) // 4)

    def attempt(model: ServerModel, free: str | None) -> None:
        if (model, free) not in tried:
            fit = court.fit(model, free)
            tried[model, free] = fit and court.judge(fit, screening)

    def ranked() -> list[Fit]:
        return sorted(filter(None, tried.values()), key=_cost)

    for model, free in _candidates(court):
        attempt(model, free)
    # Close in on the size of a large pool or machine, which the first candidates step over.
    for name in ("workers", "cores") * 4:
        plain = [fit for fit in ranked() if not fit.free and getattr(fit.model, name) < UNLIMITED]
        sizes = np.array([getattr(fit.model, name) for fit in plain])
        for others in (sizes[sizes < sizes[0]], sizes[sizes > sizes[0]]):
            if len(others) and _cost(plain[0]) < _cost(ranked()[0]) + 10 * REJECTING_LEAD:
                size = float((others[np.abs(others - sizes[0]).argmin()] + sizes[0]) // 2)
                attempt(
                    ServerModel(workers=size)
                    if name == "workers"
                    else ServerModel(cores=size, share=1 / size),
                    None,
                )
    # Real workers also compete for the processor.
    for fit in [
        fit for fit in ranked() if fit.model.family == "pool" and 1 < fit.model.workers < UNLIMITED
    ][:2]:
        attempt(ServerModel(workers=fit.model.workers, cores=1.0), "share")

    fits = ranked()
    temperature = 1.5 * max(1, fits[0].distance / court.evidence.size)
    kept = [fit for fit in fits if _cost(fit) <= _cost(fits[0]) + REJECTING_LEAD * temperature]
    leaders = [
        next(fit for fit in fits if fit.model.family == family)
        for family in {f.model.family for f in fits}
    ]
    finalists = [
        fit for fit in fits if any(fit is other for other in [*kept[: 2 * FINALISTS], *leaders])
    ]
    finalists = [court.judge(fit, len(court.stages)) for fit in finalists]

    costs = np.nan_to_num([_cost(fit) for fit in finalists], posinf=1e12)
    temperature = 1.5 * max(1, min(finalists[costs.argmin()].distance, 1e6) / court.evidence.size)
    totals = {
        family: sum(_prior(fit) for fit in fits if fit.model.family == family)
        for family in FAMILIES
    }
    priors = np.array([_prior(fit) / totals[fit.model.family] for fit in finalists])
    return Beliefs(
        finalists, priors * np.exp(np.maximum((costs.min() - costs) / 2 / temperature, -60))
    )


def _prior(fit: Fit) -> float:
    """Small whole numbers are common, and a parameter that was fitted must earn its place."""
    size = (
        min(fit.model.workers, fit.model.cores, 16)
        if fit.model.family != "crowding"
        else 1 + 3 * bool(fit.model.knee)
    )
    return float(size**-0.5 * (0.15 if fit.free == "share" else 1))


def draw_fits(servers: Sequence[Beliefs], random: np.random.Generator) -> list[Fit]:
    """One plausible model for each server."""
    evidence = np.array(
        [[beliefs.within(family).sum() for family in FAMILIES] for beliefs in servers]
    )
    priors = np.array(list(FAMILIES.values()))
    evidence /= (evidence @ priors)[:, None]
    logs = np.append(
        np.log(SAME_FAMILY * priors) + np.log(evidence + 1e-300).sum(axis=0),
        np.log(1 - SAME_FAMILY),
    )
    story = _pick(np.exp(logs - logs.max()), random)
    families = list(FAMILIES)
    return [
        beliefs.fits[
            _pick(
                beliefs.within(
                    families[story if story < len(families) else _pick(own * priors, random)]
                ),
                random,
            )
        ]
        for beliefs, own in zip(servers, evidence, strict=True)
    ]


def _pick(weights: Floats, random: np.random.Generator) -> int:
    return int(random.choice(len(weights), p=weights / weights.sum()))
