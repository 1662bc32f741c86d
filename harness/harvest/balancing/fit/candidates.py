"""The models that are tried for a server: a coarse grid, and then sizes near the best ones."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from harvest.balancing.fit.fits import Fit, Parameter
from harvest.balancing.fit.likelihood import Likelihood
from harvest.balancing.sim.models import UNLIMITED, ServerModel

# About how many sizes the grid has up to the log's peak. A pool's fit falls off faster around its
# true size than that of shared cores does, so it needs more.
POOL_SIZES = 14
CORE_COUNTS = 10
# The limit may lie beyond what the log shows. These multiples of its peak stand for such limits.
UNREACHED = (1.25, 1.8, 3)
# Knees are tried at these quantiles of load. Most are high, since a server seldom runs past one.
KNEE_QUANTILES = (0.3, 0.6, 0.85, 0.96, 0.99)
# Candidates are screened on one in this many of the simulations.
SCREENING_DIVISOR = 4
# The gaps beside the best size are halved this many times, which is exact up to gaps of 16.
BISECTIONS = 4
# Sizes are refined only if their best is this close to the best of all, in units of chi-squared.
# It is wide, because a pool that is a few workers off fits very badly.
REFINING_LEAD = 300
# What a change of speed costs a model, in units of chi-squared. Changes can mimic any response to
# load, so they must buy more than the two parameters of each would by chance.
COST_OF_CHANGE = 14


class Candidate(NamedTuple):
    """A model, and the parameter of it that is still to be estimated."""

    model: ServerModel
    parameter: Parameter | None = None


def _pool(workers: float) -> Candidate:
    return Candidate(ServerModel(workers=float(workers)))


def _sharing(cores: float) -> Candidate:
    return Candidate(ServerModel(cores=float(cores), share=1 / cores))


def _collapse(knee: float) -> Candidate:
    return Candidate(ServerModel(knee=float(knee), power=2.0), "gain")


# The models whose size is refined, by the name of that size.
SIZED: dict[str, Callable[[float], Candidate]] = {
    "workers": _pool,
    "cores": _sharing,
    "knee": _collapse,
}


def cost(fit: Fit) -> float:
    """Minus twice the log of a fit's likelihood, up to a constant. Less is better."""
    return fit.distance + COST_OF_CHANGE * len(fit.incidents.since)


def screen(likelihood: Likelihood) -> list[Fit]:
    """Fit every candidate and score it briefly. Returns the best first."""
    search = _Search(likelihood)
    for candidate in _grid(likelihood):
        search.add(candidate)
    for _ in range(BISECTIONS):
        for size_name, build in SIZED.items():
            for size in _sizes_beside_best(search.ranked(), size_name, build(1)):
                search.add(build(size))
    return search.ranked()


class _Search:
    """The candidates that have been tried, and the fits that came of them."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood = likelihood
        self._simulations = max(1, len(likelihood.simulations) // SCREENING_DIVISOR)
        self._tried: set[Candidate] = set()
        self._fits: list[Fit] = []

    def add(self, candidate: Candidate) -> None:
        if candidate in self._tried:
            return
        self._tried.add(candidate)
        model = candidate.model
        if candidate.parameter == "gain":
            model = model.having("ceiling", self._likelihood.ceiling)
        if fit := self._likelihood.fit(model, candidate.parameter):
            self._fits.append(self._likelihood.score(fit, self._simulations))

    def ranked(self) -> list[Fit]:
        return sorted(self._fits, key=cost)


def _grid(likelihood: Likelihood) -> Iterator[Candidate]:
    peak = likelihood.peak_load + 1
    unreached = np.ceil(np.array(UNREACHED) * peak)
    for workers in [*_sizes_up_to(peak, POOL_SIZES), *unreached, UNLIMITED]:
        yield _pool(workers)
    for cores in [*_sizes_up_to(peak, CORE_COUNTS), *unreached]:
        yield _sharing(cores)

    yield Candidate(ServerModel(), "delay")
    yield Candidate(ServerModel(), "gain")
    yield Candidate(ServerModel(cores=1.0), "share")
    loads = likelihood.load[likelihood.load <= likelihood.ceiling]
    for knee in np.unique(np.quantile(loads, KNEE_QUANTILES, method="higher")):
        yield _collapse(knee)
        if knee > 1:
            yield Candidate(ServerModel(cores=float(knee)), "share")


def _sizes_up_to(most: int, count: int) -> list[float]:
    """Every whole number up to `most`, or `count` of them evenly spread and a few small ones."""
    spread = np.concatenate([np.geomspace(1, most, count // 2), np.linspace(1, most, count)])
    return [float(size) for size in np.unique(spread.round())]


def _sizes_beside_best(ranked: list[Fit], size_name: str, example: Candidate) -> list[float]:
    """Among the fits like the example, the sizes half-way from the best to its two neighbours."""
    alike = [fit for fit in ranked if _is_like(fit, size_name, example)]
    if not alike or not cost(alike[0]) < cost(ranked[0]) + REFINING_LEAD:
        return []
    sizes = [getattr(fit.model, size_name) for fit in alike]
    best = sizes[0]
    below = max((size for size in sizes if size < best), default=best)
    above = min((size for size in sizes if size > best), default=best)
    return [(below + best) // 2, (above + best) // 2]


def _is_like(fit: Fit, size_name: str, example: Candidate) -> bool:
    parameter = fit.free.name if fit.free else None
    has_size = 0 < getattr(fit.model, size_name) < UNLIMITED
    return has_size and parameter == example.parameter
