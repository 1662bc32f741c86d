"""What it costs to send a request to a server: its own latency, and a price for others' delay."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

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

# A failure costs as much as this many requests of average latency.
FAILURE_COST = 50
# Times `failing` to the fourth: nothing for a stray error, and prohibitive for a run of them.
FAILING_COST = 400


class Price(NamedTuple):
    """With u for how full a server is, a request pays u ** `steepness` (u, once that passes 1)
    for `own_work` times its work and `mean_work` times the server's mean. Its wait counts
    `wait` times, since those behind it wait too. Past the loads that the log shows, a server
    might collapse, so each further connection costs `unknown` times its mean work."""

    own_work: float = 0.5
    mean_work: float = 0.15
    steepness: float = 4
    wait: float = 1.5
    unknown: float = 4


GREEDY = Price(0, 0, 1, 1, 0)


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
    curves: dict[str, Curve]
    requests: tuple[RequestType, ...]
    mean_latency: float

    def policy(self, price: Price, bias: Floats | None = None) -> BalancingPolicy:
        """`bias` multiplies each server's score."""
        terms = [
            ServerTerm(weight=_short(FAILURE_COST * self.mean_latency), features=("risk",)),
            ServerTerm(weight=_short(FAILING_COST * self.mean_latency), features=("failing",) * 4),
        ]
        for place, (name, curve) in enumerate(self.curves.items()):
            fullness = (curve.loads + 1) / (curve.capacity + 1)
            crowding = np.minimum(fullness, fullness**price.steepness)
            by_work = curve.stretch + price.own_work * crowding
            fixed = price.wait * curve.wait + price.mean_work * curve.mean_work * crowding
            factor = 1 if bias is None else bias[place]
            terms += _line(name, curve.loads, factor * by_work, ("work",))
            terms += _line(name, curve.loads, factor * fixed, ())
            if guard := _short(price.unknown * curve.mean_work):
                terms.append(ServerTerm(weight=guard, past=curve.loads[-1], server=name))
        return BalancingPolicy(
            servers=tuple(self.curves), requests=self.requests, score=tuple(terms), rule=Lowest()
        )


def fit_scores(upstream_model: UpstreamModel, names: list[str], covered: Floats) -> Scores:
    work, kinds = upstream_model.mean_work(), len(upstream_model.timeline.kinds)
    mean_work = (
        work
        @ np.bincount(upstream_model.timeline.kind, minlength=kinds)
        / len(upstream_model.timeline.kind)
    )
    modelled = {
        server: _curve(posteriors, mean_work[server], covered[server])
        for server, posteriors in upstream_model.posteriors.items()
    }
    curves = {names[server]: c for server, c in _calibrated(upstream_model, work, modelled).items()}
    requests = _request_types(upstream_model, work, mean_work, names)
    return Scores(curves, requests, float(upstream_model.timeline.latency.mean()))


def _curve(posteriors: Posterior, mean_work: float, covered: float) -> Curve:
    """The average over the models that the log allows."""
    models, belief = (
        [fit.model for fit in posteriors.fits],
        posteriors.support / posteriors.support.sum(),
    )
    covered = max(covered, 1)
    limits = np.array([m.capacity for m in models])
    capacity = float(np.exp(belief @ np.log(limits.clip(1, covered + 2))))
    bends = np.round([0, capacity / 2, capacity - 2, capacity - 1, capacity, 2 * capacity, covered])
    loads = np.unique(bends.clip(0, covered))
    stretch, wait = np.zeros((2, len(models), len(loads)))
    for row, m in enumerate(models):
        for column, load in enumerate(loads):
            stretch[row, column], wait[row, column] = response(m, load, mean_work)
    return Curve(loads, belief @ stretch, belief @ wait, capacity, mean_work)


def _calibrated(
    upstream_model: UpstreamModel, work: Floats, curves: dict[int, Curve]
) -> dict[int, Curve]:
    """Vowpal Wabbit predicts each answered attempt's latency from its work and the load that it
    met. It learns what the models miss, so where the log is silent they stand."""
    rows, errors, servers = [], [], list[np.ndarray]()
    for server, curve in curves.items():
        own = upstream_model.answered[server]
        own = own[upstream_model.load[own] <= curve.loads[-1]]
        expected = work[server, upstream_model.kind[own]]
        stretch, wait = (
            np.interp(upstream_model.load[own], curve.loads, y) for y in (curve.stretch, curve.wait)
        )
        rows.append(np.column_stack([expected, expected * (stretch - 1) + wait]))
        errors.append(upstream_model.end[own] - upstream_model.start[own] - rows[-1].sum(axis=1))
        servers.append(np.full(len(own), len(servers)))
    unit, place = upstream_model.timeline.latency.mean(), np.concatenate(servers)
    features = np.concatenate(rows) / unit
    # The load is in the context, so weighting by propensity would add only noise.
    model = vowpal.fit(
        [[(2 * place, features[:, 0]), (2 * place + 1, features[:, 1])]],
        np.zeros(len(place), int),
        np.concatenate(errors) / unit,
        np.ones(len(place)),
    )
    factors = (1 + model.weights.reshape(-1, 2)).clip(0.25, 4)
    return {
        server: replace(curve, stretch=idle + busy * (curve.stretch - 1), wait=busy * curve.wait)
        for (server, curve), (idle, busy) in zip(curves.items(), factors, strict=True)
    }


def _request_types(
    upstream_model: UpstreamModel, work: Floats, mean_work: Floats, names: list[str]
) -> tuple[RequestType, ...]:
    timeline, failures = upstream_model.timeline, upstream_model.failures
    chance = failures.chance[:, :1] - failures.chance[list(upstream_model.posteriors), 0].min()
    idempotent = np.bincount(timeline.kind, ~timeline.idempotent, len(timeline.kinds)) == 0
    risk = chance * (1 - failures.retried[:, idempotent.astype(int)])

    def by_name(values: Floats) -> dict[str, float]:
        return {
            names[server]: _short(values[server])
            for server in upstream_model.posteriors
            if values[server]
        }

    types = []
    for kind, context in enumerate(timeline.kinds.iter_rows(named=True)):
        route = context.pop("class")
        when = {name[1:]: value for name, value in context.items() if value is not None}
        route = route if route and " /" in route else None
        if route or when:
            costs = {"work": by_name(work[:, kind]), "risk": by_name(risk[:, kind]) or None}
            types.append(RequestType.model_validate({"route": route, "when": when or None} | costs))
    # The first that matches is taken.
    types.sort(key=lambda kind: (not kind.route, -len(kind.when or ())))
    mean_risk = by_name(risk[:, timeline.kind].mean(axis=1))
    return (*types, RequestType(work=by_name(mean_work), risk=mean_risk or None))


def _line(
    server: str, loads: Floats, values: Floats, features: tuple[BalancingFeature, ...]
) -> list[ServerTerm]:
    """Terms for the broken line through the values at these open connections."""
    bends = np.diff(np.diff(values) / np.diff(loads), prepend=0)
    return [
        ServerTerm(weight=_short(weight), features=features, past=past, server=server)
        for past, weight in [(None, values[0]), *zip(loads, bends, strict=False)]
        if abs(weight) > 1e-4 * values.max()
    ]


def _short(value: float) -> float:
    return float(f"{value:.4g}")
