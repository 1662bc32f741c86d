"""Builds a learned policy's score: what it costs to send a request to each server.

The cost is the request's own expected latency, plus a price for the delay that it causes others.
The first comes from the fitted servers, as a curve over open connections. The second has a few
parameters, which the search tunes.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from harvest.balancing.estimate.baseline import FAILURE_COST
from harvest.balancing.fit.posterior import Posterior
from harvest.balancing.fit.upstream_model import UpstreamModel
from harvest.balancing.policy.format import (
    BalancingFeature,
    BalancingPolicy,
    RequestType,
    ServerTerm,
)
from harvest.balancing.sim.models import response
from harvest.bandits import vowpal
from harvest.core.arrays import Floats
from harvest.core.policy_file import Lowest

# Times `failing` to the fourth: nothing for a stray error, and prohibitive for a run of them.
FAILING_COST = 400
# The log may correct a modelled curve by at most this factor, either way.
MOST_CORRECTION = 4
# A bend in a curve gets no term if it is under this share of the curve's height.
LEAST_BEND = 1e-4


class Price(NamedTuple):
    """What a request pays, beyond its own latency, for taking up a server.

    With u for how full the server is, its `crowding` is u ** `steepness`, or u once that passes 1.
    """

    # It pays the crowding times this much of its own work, and this much of the server's mean.
    own_work: float = 0.5
    mean_work: float = 0.15
    steepness: float = 4
    # Its wait counts this many times, since those behind it wait too.
    wait: float = 1.5
    # Past the loads that the log shows, a server might collapse. So each further connection costs
    # this many times the server's mean work.
    unknown: float = 4


# Each request minds only its own latency.
GREEDY = Price(own_work=0, mean_work=0, steepness=1, wait=1, unknown=0)


@dataclass(frozen=True)
class Curve:
    """At each of the `loads`, a request on a server takes `stretch` × its work + `wait` seconds.

    The server is full at `capacity`, and the log covers it up to the last load.
    """

    loads: Floats
    stretch: Floats
    wait: Floats
    capacity: float
    mean_work: float


@dataclass(frozen=True)
class Scores:
    """All that the log says of cost. With a price, it makes a policy."""

    curves: dict[str, Curve]
    requests: tuple[RequestType, ...]
    mean_latency: float

    def policy(self, price: Price, bias: Floats | None = None) -> BalancingPolicy:
        """`bias` multiplies each server's score."""
        terms = [
            ServerTerm(weight=_rounded(FAILURE_COST * self.mean_latency), features=("risk",)),
            ServerTerm(
                weight=_rounded(FAILING_COST * self.mean_latency), features=("failing",) * 4
            ),
        ]
        for place, (name, curve) in enumerate(self.curves.items()):
            terms += _server_terms(name, curve, price, 1 if bias is None else bias[place])
        return BalancingPolicy(
            servers=tuple(self.curves), requests=self.requests, score=tuple(terms), rule=Lowest()
        )


def fit_scores(model: UpstreamModel, names: list[str], covered: Floats) -> Scores:
    """`covered` is the highest load that the log covers on each server."""
    timeline = model.timeline
    work = model.mean_work()
    requests_by_kind = np.bincount(timeline.kind, minlength=len(timeline.kinds))
    mean_work = work @ requests_by_kind / len(timeline.kind)
    modelled = {
        server: _curve(posterior, mean_work[server], covered[server])
        for server, posterior in model.posteriors.items()
    }
    corrected = _corrected(model, work, modelled)
    return Scores(
        curves={names[server]: curve for server, curve in corrected.items()},
        requests=_request_types(model, work, mean_work, names),
        mean_latency=float(timeline.latency.mean()),
    )


def _curve(posterior: Posterior, mean_work: float, covered: float) -> Curve:
    """Average the responses of all the models that the log allows for a server."""
    models = [fit.model for fit in posterior.fits]
    weights = posterior.support / posterior.support.sum()
    covered = max(covered, 1)
    capacities = np.array([model.capacity for model in models]).clip(1, covered + 2)
    capacity = float(np.exp(weights @ np.log(capacities)))
    # A curve bends most around the capacity, so most of its points go there.
    bends = np.round([0, capacity / 2, capacity - 2, capacity - 1, capacity, 2 * capacity, covered])
    loads = np.unique(bends.clip(0, covered))
    stretch = np.zeros((len(models), len(loads)))
    wait = np.zeros_like(stretch)
    for row, model in enumerate(models):
        for column, load in enumerate(loads):
            expected = response(model, load, mean_work)
            stretch[row, column] = expected.stretch
            wait[row, column] = expected.wait
    return Curve(loads, weights @ stretch, weights @ wait, capacity, mean_work)


def _corrected(model: UpstreamModel, work: Floats, curves: dict[int, Curve]) -> dict[int, Curve]:
    """Correct the curves by what they miss in the logged latencies.

    A curve predicts a latency in two parts: on an idle server, and what load adds. Vowpal Wabbit
    learns a correction to each part for each server, so where the log is silent the curve stands.
    """
    parts = []
    misses = []
    places = []
    for place, (server, curve) in enumerate(curves.items()):
        own = model.answered[server]
        own = own[model.load[own] <= curve.loads[-1]]
        stretch = np.interp(model.load[own], curve.loads, curve.stretch)
        wait = np.interp(model.load[own], curve.loads, curve.wait)
        when_idle = work[server, model.kind[own]]
        from_load = when_idle * (stretch - 1) + wait
        parts.append(np.column_stack([when_idle, from_load]))
        misses.append(model.end[own] - model.start[own] - (when_idle + from_load))
        places.append(np.full(len(own), place))

    unit = model.timeline.latency.mean()
    features = np.concatenate(parts) / unit
    slot = 2 * np.concatenate(places)
    # The load is in the context, so weighting by propensity would add only noise.
    learned = vowpal.fit(
        [[(slot, features[:, 0]), (slot + 1, features[:, 1])]],
        np.zeros(len(slot), int),
        np.concatenate(misses) / unit,
        np.ones(len(slot)),
    )
    factors = (1 + learned.weights.reshape(-1, 2)).clip(1 / MOST_CORRECTION, MOST_CORRECTION)
    return {
        server: replace(curve, stretch=idle + busy * (curve.stretch - 1), wait=busy * curve.wait)
        for (server, curve), (idle, busy) in zip(curves.items(), factors, strict=True)
    }


def _request_types(
    model: UpstreamModel, work: Floats, mean_work: Floats, names: list[str]
) -> tuple[RequestType, ...]:
    """Make a type for each kind of request that Nginx can tell, and a last one for the rest."""

    def by_name(values: Floats) -> dict[str, float]:
        servers = [server for server in model.posteriors if values[server]]
        return {names[server]: _rounded(values[server]) for server in servers}

    risk = _risk(model)
    types = []
    for kind, context in enumerate(model.timeline.kinds.iter_rows(named=True)):
        request_class = context.pop("class")
        route = request_class if request_class and " /" in request_class else None
        when = {
            name.removeprefix("$"): value for name, value in context.items() if value is not None
        }
        if route or when:
            types.append(
                RequestType(
                    route=route,
                    when=when or None,
                    work=by_name(work[:, kind]),
                    risk=by_name(risk[:, kind]) or None,
                )
            )
    # The first that matches is taken, so the most specific go first.
    types.sort(key=lambda kind: (not kind.route, -len(kind.when or ())))
    mean_risk = risk[:, model.timeline.kind].mean(axis=1)
    return (*types, RequestType(work=by_name(mean_work), risk=by_name(mean_risk) or None))


def _risk(model: UpstreamModel) -> Floats:
    """By server and kind: the chance of a failure that is not retried, above the best server's."""
    timeline = model.timeline
    when_idle = model.failures.chance[:, 0]
    extra = when_idle - when_idle[list(model.posteriors)].min()
    idempotent = np.bincount(timeline.kind, ~timeline.idempotent, len(timeline.kinds)) == 0
    retried = model.failures.retried[:, idempotent.astype(int)]
    return np.asarray(extra[:, None] * (1 - retried))


def _server_terms(server: str, curve: Curve, price: Price, bias: float) -> list[ServerTerm]:
    fullness = (curve.loads + 1) / (curve.capacity + 1)
    crowding = np.minimum(fullness, fullness**price.steepness)
    by_work = curve.stretch + price.own_work * crowding
    fixed = price.wait * curve.wait + price.mean_work * curve.mean_work * crowding
    terms = _broken_line(server, curve.loads, bias * by_work, ("work",))
    terms += _broken_line(server, curve.loads, bias * fixed, ())
    if past_the_log := _rounded(price.unknown * curve.mean_work):
        terms.append(ServerTerm(weight=past_the_log, past=curve.loads[-1], server=server))
    return terms


def _broken_line(
    server: str, loads: Floats, values: Floats, features: tuple[BalancingFeature, ...]
) -> list[ServerTerm]:
    """Make the terms for a line through the values at these open connections.

    One term gives its start, and one more each change of its slope.
    """
    slopes = np.diff(values) / np.diff(loads)
    bends = np.diff(slopes, prepend=0)
    pieces = [(None, values[0]), *zip(loads[:-1], bends, strict=True)]
    return [
        ServerTerm(weight=_rounded(weight), features=features, past=past, server=server)
        for past, weight in pieces
        if abs(weight) > LEAST_BEND * values.max()
    ]


def _rounded(value: float) -> float:
    """Four figures keep a policy file readable."""
    return float(f"{value:.4g}")
