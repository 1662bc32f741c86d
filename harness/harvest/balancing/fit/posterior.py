"""A server's posterior is every model of it that its log cannot reject, each with a weight."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harvest.balancing.fit.candidates import cost, screen
from harvest.balancing.fit.fits import Fit
from harvest.balancing.fit.likelihood import Likelihood
from harvest.core.arrays import Floats

# Each family's prior. Most application servers are pools of workers.
FAMILIES = {"pool": 0.45, "sharing": 0.3, "crowding": 0.25}
# The distance is only roughly a chi-squared, so differences in it are divided by a temperature.
TEMPERATURE = 1.5
# A bottleneck's delay is modelled only roughly, and what is left of it looks like own load.
TEMPERATURE_WITH_BOTTLENECK = 4
# A model that screening puts this far behind, in units of chi-squared, would have no weight.
REJECTING_LEAD = 30
# At most this many of the others are scored in full, which takes four times as long.
FINALISTS = 24
# Within a family, the prior of a size that the log never reached, which stands for all those near
# it, and that of a knee, which is one of several. A single worker has 1.
PRIOR_OF_UNREACHED = 0.5
PRIOR_OF_KNEE = 0.5
# Before the log is seen, a free parameter could be anywhere within this factor.
PARAMETER_RANGE = 1000
# On a long log its error is tiny, but no model is that exact, so its penalty is bounded.
LEAST_OCCAM_FACTOR = 0.03
# These keep the sums finite if every model collapses.
WORST_DISTANCE = 1e6
WORST_COST = 1e12


@dataclass(frozen=True)
class Posterior:
    """`support` is each fit's likelihood times its prior within its family."""

    fits: list[Fit]
    support: Floats

    @property
    def best(self) -> Fit:
        return self.fits[int(self.support.argmax())]

    def within(self, family: str) -> Floats:
        """The support of each fit, or 0 if it is of another family."""
        return self._by_family[family]

    @cached_property
    def family_support(self) -> Floats:
        """The support of each of the FAMILIES."""
        return np.array([support.sum() for support in self._by_family.values()])

    @cached_property
    def _by_family(self) -> dict[str, Floats]:
        families = np.array([fit.model.family for fit in self.fits])
        return {family: np.where(families == family, self.support, 0.0) for family in FAMILIES}


def fit_server(likelihood: Likelihood) -> Posterior:
    """Screen the candidates, score the best in full, and weigh them."""
    screened = screen(likelihood)
    finalists = _finalists(screened, _temperature(likelihood, screened[0]))
    fits = [likelihood.score(fit, len(likelihood.simulations)) for fit in finalists]

    peak = likelihood.peak_load + 1
    family_total = dict.fromkeys(FAMILIES, 0.0)
    for fit in screened:
        family_total[fit.model.family] += _size_prior(fit, peak)
    priors = [
        _size_prior(fit, peak) / family_total[fit.model.family] * occam_factor(fit) for fit in fits
    ]

    costs = np.nan_to_num([cost(fit) for fit in fits], posinf=WORST_COST)
    log_likelihood = (costs.min() - costs) / 2 / _temperature(likelihood, fits[costs.argmin()])
    return Posterior(fits, priors * np.exp(log_likelihood))


def occam_factor(fit: Fit) -> float:
    """The share of its free parameter's range in which a model fits: its price for having one."""
    if fit.free is None:
        return 1
    share = fit.free.relative_error * np.sqrt(2 * np.pi) / np.log(PARAMETER_RANGE)
    return float(np.clip(share, LEAST_OCCAM_FACTOR, 1))


def _temperature(likelihood: Likelihood, best: Fit) -> float:
    """Where even the best model misses, differences between models count for less."""
    temperature = TEMPERATURE_WITH_BOTTLENECK if likelihood.wait.any() else TEMPERATURE
    misfit = min(best.distance, WORST_DISTANCE) / likelihood.profile.size
    return temperature * max(1, misfit)


def _finalists(screened: list[Fit], temperature: float) -> list[Fit]:
    most_cost = cost(screened[0]) + REJECTING_LEAD * temperature
    return [fit for fit in screened if cost(fit) <= most_cost][:FINALISTS]


def _size_prior(fit: Fit, peak: int) -> float:
    """Small numbers of workers and cores are commoner than large ones."""
    if fit.model.family == "crowding":
        return PRIOR_OF_KNEE if fit.model.knee else 1
    size = fit.model.capacity
    return PRIOR_OF_UNREACHED if size > peak else float(size**-0.5)
