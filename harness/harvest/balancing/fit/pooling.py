"""The servers of an upstream are usually alike, so each one's log says something of the others.

That matters most for a server that never met its limit while the log was written.
"""

from collections.abc import Sequence

import numpy as np

from harvest.balancing.fit.fits import Fit
from harvest.balancing.fit.posterior import FAMILIES, Posterior, occam_factor
from harvest.balancing.sim.models import ServerModel
from harvest.core.arrays import Floats

# The prior chance that all the servers run the same kind of software.
SAME_FAMILY = 0.9
# Their sizes differ by about this much in the logarithm, which is a factor of two.
SIZE_SPREAD = 0.8
# A size unlike every other server's keeps this weight, against 1 more for one like them all.
UNLIKE_SIZE = 0.1
# A server has shown that it slows with crowding if that family has this share of its support.
SURE = 0.995
# Two such curves are alike if their knees are within one request and this share of each other, and
# their slopes within this factor.
KNEE_TOLERANCE = 0.25
SLOPE_TOLERANCE = 3


def learn_from_each_other(servers: Sequence[Posterior]) -> list[Posterior]:
    """Give more weight to the models of each server that are like those of the others."""
    return _favour_like_sizes(_favour_like_curves(servers))


def draw_fits(servers: Sequence[Posterior], random: np.random.Generator) -> list[Fit]:
    """Draw one plausible fit for each server: first their families, and then a fit within each."""
    families = list(FAMILIES)
    priors = np.array(list(FAMILIES.values()))
    # By server and family: how much likelier its log is in that family than in an unknown one.
    evidence = np.array([server.family_support for server in servers])
    evidence /= (evidence @ priors)[:, None]

    # Either all the servers are of one family, or each is of its own.
    log_odds_of_shared = np.log(SAME_FAMILY * priors) + np.log(evidence + 1e-300).sum(axis=0)
    log_odds = np.append(log_odds_of_shared, np.log(1 - SAME_FAMILY))
    shared = _pick(np.exp(log_odds - log_odds.max()), random)

    fits = []
    for server, own_evidence in zip(servers, evidence, strict=True):
        family = shared if shared < len(families) else _pick(own_evidence * priors, random)
        fits.append(server.fits[_pick(server.within(families[family]), random)])
    return fits


def _pick(weights: Floats, random: np.random.Generator) -> int:
    total = weights.cumsum()
    return int(total.searchsorted(random.random() * total[-1], "right"))


def _favour_like_curves(servers: Sequence[Posterior]) -> list[Posterior]:
    """Once one server has surely shown a curve, a like curve pays nothing for its parameter."""
    shown = [
        server.best.model
        for server in servers
        if server.within("crowding").sum() > SURE * server.support.sum()
    ]

    def refund(fit: Fit) -> float:
        is_familiar = any(_is_like_curve(fit.model, model) for model in shown)
        return occam_factor(fit) if is_familiar else 1

    return [
        Posterior(server.fits, server.support / [refund(fit) for fit in server.fits])
        for server in servers
    ]


def _is_like_curve(model: ServerModel, shown: ServerModel) -> bool:
    return (
        model.power == shown.power
        and abs(model.knee - shown.knee) <= 1 + KNEE_TOLERANCE * shown.knee
        and 1 / SLOPE_TOLERANCE
        < (model.gain + model.delay) / (shown.gain + shown.delay)
        < SLOPE_TOLERANCE
    )


def _favour_like_sizes(servers: Sequence[Posterior]) -> list[Posterior]:
    log_sizes = [
        np.log([min(fit.model.workers, fit.model.cores) for fit in server.fits])
        for server in servers
    ]
    chances = [server.support / server.support.sum() for server in servers]
    all_sizes, place = np.unique(np.concatenate(log_sizes), return_inverse=True)
    all_chances = np.bincount(place, np.concatenate(chances)).astype(float)
    others = max(len(servers) - 1, 1)

    pooled = []
    for server, sizes, own_chances in zip(servers, log_sizes, chances, strict=True):
        like_all = _likeness(sizes, all_sizes, all_chances)
        like_others = like_all - _likeness(sizes, sizes, own_chances)
        pooled.append(_reweighted_within_families(server, UNLIKE_SIZE + like_others / others))
    return pooled


def _likeness(sizes: Floats, others: Floats, chances: Floats) -> Floats:
    """For each of the `sizes`, the sum of the `chances` of the `others`, by a Gaussian kernel."""
    distance = (sizes[:, None] - others) / SIZE_SPREAD
    return np.asarray(np.exp(-(distance**2) / 2) @ chances)


def _reweighted_within_families(server: Posterior, factor: Floats) -> Posterior:
    """Each family keeps its total, since a size says nothing of the software."""
    support = server.support.copy()
    for family in FAMILIES:
        weights = server.within(family)
        if weights.any():
            support[weights > 0] *= factor[weights > 0] / np.average(factor, weights=weights)
    return Posterior(server.fits, support)
