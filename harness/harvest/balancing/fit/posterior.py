"""Keeps every model of a server that its log cannot reject, each with a weight."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harvest.balancing.fit.likelihood import Fit, Likelihood
from harvest.balancing.sim.models import UNLIMITED, ServerModel
from harvest.core.arrays import Floats

FAMILIES = {"pool": 0.45, "sharing": 0.3, "crowding": 0.25}
# Servers in one group usually run the same software.
SAME_FAMILY = 0.9
# And their sizes differ by about this much in the logarithm.
SIZE_SPREAD = 0.8
SURE = 0.995
# In units of chi-squared: what a change of speed costs a model, and the lead that rejects one.
COST_OF_CHANGE = 14
REJECTING_LEAD = 30
FINALISTS = 24


def _pool(workers: float) -> ServerModel:
    return ServerModel(workers=float(workers))


def _sharing(cores: float) -> ServerModel:
    return ServerModel(cores=float(cores), share=1 / cores)


def _collapse(knee: float) -> ServerModel:
    return ServerModel(knee=float(knee), power=2.0)


# Models with a whole-numbered size: its name, their free parameter, and how to build one.
SIZED: tuple[tuple[str, str | None, Callable[[float], ServerModel]], ...] = (
    ("workers", None, _pool),
    ("cores", None, _sharing),
    ("knee", "gain", _collapse),
)


@dataclass(frozen=True)
class Posterior:
    """`support` is each fit's prior times its likelihood."""

    fits: list[Fit]
    support: Floats

    @property
    def best(self) -> Fit:
        return self.fits[int(self.support.argmax())]

    def within(self, family: str) -> Floats:
        return self._by_family[family]

    @cached_property
    def evidence(self) -> Floats:
        """For each family."""
        return np.array([support.sum() for support in self._by_family.values()])

    @cached_property
    def _by_family(self) -> dict[str, Floats]:
        families = np.array([fit.model.family for fit in self.fits])
        return {family: self.support * (families == family) for family in FAMILIES}


def _counts(most: int, how_many: int) -> list[float]:
    """Every whole number up to `most`, or as many as `how_many` spread among them."""
    spread = np.concatenate([np.geomspace(1, most, how_many // 2), np.linspace(1, most, how_many)])
    return [float(count) for count in np.unique(spread.round())]


def _candidates(likelihood: Likelihood) -> Iterator[tuple[ServerModel, str | None]]:
    peak = int(likelihood.load.max()) + 1
    unreached = np.ceil(np.array([1.25, 1.8, 3]) * peak)
    for workers in [*_counts(peak, 14), *unreached, UNLIMITED]:
        yield _pool(workers), None
    for cores in [*_counts(peak, 10), *unreached]:
        yield _sharing(cores), None
    yield ServerModel(), "delay"
    yield ServerModel(), "gain"
    yield ServerModel(cores=1.0), "share"
    loads = likelihood.load[likelihood.load <= likelihood.ceiling]
    for knee in np.unique(np.quantile(loads, [0.3, 0.6, 0.85, 0.96, 0.99], method="higher")):
        yield _collapse(knee), "gain"
        if knee > 1:
            yield ServerModel(knee=float(knee)), "gain"
            yield ServerModel(cores=float(knee)), "share"


def _cost(fit: Fit) -> float:
    return fit.distance + COST_OF_CHANGE * len(fit.incidents.since)


def fit_server(likelihood: Likelihood) -> Posterior:
    fits = _screen(likelihood)
    # A bottleneck's delay is modelled only roughly, and what is left of it looks like own load.
    doubt = 4 if likelihood.wait.any() else 1.5

    def temperature(best: Fit) -> float:
        """Where even the best model misses, differences between models count for less."""
        return doubt * max(1, min(best.distance, 1e6) / likelihood.evidence.size)

    near = [
        fit for fit in fits if _cost(fit) <= _cost(fits[0]) + REJECTING_LEAD * temperature(fits[0])
    ]
    leaders = {fit.model.family: fit for fit in reversed(fits)}.values()
    finalists = {id(fit): fit for fit in [*near[:FINALISTS], *leaders]}.values()
    judged = [likelihood.judge(fit, len(likelihood.stages)) for fit in finalists]

    peak = int(likelihood.load.max()) + 1
    totals = {
        family: sum(_prior(f, peak) for f in fits if f.model.family == family)
        for family in FAMILIES
    }
    priors = np.array(
        [_prior(fit, peak) / totals[fit.model.family] * _occam(fit) for fit in judged]
    )
    costs = np.nan_to_num([_cost(fit) for fit in judged], posinf=1e12)
    lead = (costs.min() - costs) / 2 / temperature(judged[costs.argmin()])
    return Posterior(judged, priors * np.exp(np.maximum(lead, -60)))


def _screen(likelihood: Likelihood) -> list[Fit]:
    """Try every candidate briefly, and close in on the best sizes. Returns the best first."""
    tried: dict[tuple[ServerModel, str | None], Fit | None] = {}

    def attempt(model: ServerModel, free: str | None) -> None:
        if free == "gain":
            model = model.having("ceiling", likelihood.ceiling)
        if (model, free) not in tried:
            fit = likelihood.fit(model, free)
            tried[model, free] = fit and likelihood.judge(fit, max(1, len(likelihood.stages) // 4))

    def ranked() -> list[Fit]:
        return sorted(filter(None, tried.values()), key=_cost)

    for model, free in _candidates(likelihood):
        attempt(model, free)
    for name, free, build in SIZED * 4:
        fits = [f for f in ranked() if f.free == free and 0 < getattr(f.model, name) < UNLIMITED]
        fits = [fit for fit in fits if fit.model.power == build(1).power]
        if fits and _cost(fits[0]) < _cost(ranked()[0]) + 10 * REJECTING_LEAD:
            best, *sizes = (getattr(fit.model, name) for fit in fits)
            below, above = [s for s in sizes if s < best], [s for s in sizes if s > best]
            for neighbour in (max(below, default=best), min(above, default=best)):
                attempt(build((neighbour + best) // 2), free)
    # Real workers also compete for the processor.
    for fit in [fit for fit in ranked() if not fit.free and 1 < fit.model.workers < UNLIMITED][:2]:
        attempt(ServerModel(workers=fit.model.workers, cores=1.0), "share")
    return ranked()


def _prior(fit: Fit, peak: int) -> float:
    """Small whole numbers are common. A size past the log's peak stands for those near it."""
    if fit.model.family == "crowding":
        return 0.5 if fit.model.knee else 1
    size = min(fit.model.workers, fit.model.cores)
    return 0.5 if size > peak else float(size**-0.5)


def _occam(fit: Fit) -> float:
    """A fitted parameter could have had any value over three decades, and few of them fit."""
    return float(np.clip(fit.doubt * np.sqrt(2 * np.pi) / np.log(1000), 0.03, 1)) if fit.free else 1


def learn_from_each_other(servers: Sequence[Posterior]) -> list[Posterior]:
    return _pool_sizes(_pool_curves(servers))


def _pool_curves(servers: Sequence[Posterior]) -> list[Posterior]:
    """Once one server has surely shown a curve, a like curve is no leap for the others."""
    sure = [
        own.best.model for own in servers if own.within("crowding").sum() > SURE * own.support.sum()
    ]

    def is_familiar(model: ServerModel) -> bool:
        return any(
            model.power == seen.power
            and abs(model.knee - seen.knee) <= 1 + seen.knee / 4
            and 1 / 3 < (model.gain + model.delay) / (seen.gain + seen.delay) < 3
            for seen in sure
        )

    return [
        Posterior(
            own.fits, own.support / [_occam(f) if is_familiar(f.model) else 1 for f in own.fits]
        )
        for own in servers
    ]


def _pool_sizes(servers: Sequence[Posterior]) -> list[Posterior]:
    """Servers in a group tend to be of like size, which tells on one that never met its limit."""
    sizes = [
        np.log([min(fit.model.workers, fit.model.cores) for fit in own.fits]) for own in servers
    ]

    known, place = np.unique(np.concatenate(sizes), return_inverse=True)
    shares = [own.support / own.support.sum() for own in servers]
    everyone = np.bincount(place, np.concatenate(shares))

    def likeness(mine: Floats, theirs: Floats, belief: np.ndarray) -> Floats:
        return np.asarray(np.exp(-(((mine[:, None] - theirs) / SIZE_SPREAD) ** 2) / 2) @ belief)

    pooled = []
    for own, size, share in zip(servers, sizes, shares, strict=True):
        others = likeness(size, known, everyone) - likeness(size, size, share)
        factor = 0.1 + others / max(len(servers) - 1, 1)
        # This moves belief within a family, and not between families.
        support = own.support.copy()
        for family in FAMILIES:
            if (weights := own.within(family)).any():
                support[weights > 0] *= factor[weights > 0] / np.average(factor, weights=weights)
        pooled.append(Posterior(own.fits, support))
    return pooled


def draw_fits(servers: Sequence[Posterior], random: np.random.Generator) -> list[Fit]:
    """One plausible model for each server."""
    evidence = np.array([posteriors.evidence for posteriors in servers])
    priors = np.array(list(FAMILIES.values()))
    evidence /= (evidence @ priors)[:, None]
    logs = np.append(
        np.log(SAME_FAMILY * priors) + np.log(evidence + 1e-300).sum(axis=0),
        np.log(1 - SAME_FAMILY),
    )
    story = _pick(np.exp(logs - logs.max()), random)
    families = list(FAMILIES)
    return [
        posteriors.fits[
            _pick(
                posteriors.within(
                    families[story if story < len(families) else _pick(own * priors, random)]
                ),
                random,
            )
        ]
        for posteriors, own in zip(servers, evidence, strict=True)
    ]


def _pick(weights: Floats, random: np.random.Generator) -> int:
    total = weights.cumsum()
    return int(total.searchsorted(random.random() * total[-1], "right"))
