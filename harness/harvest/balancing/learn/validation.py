"""Replays what training found on requests that it has not seen, and chooses what to offer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harvest.balancing.estimate.advice import advise
from harvest.balancing.estimate.answer import UpstreamEvaluation, names_in_lua
from harvest.balancing.estimate.baseline import Baseline
from harvest.balancing.estimate.inspection import log_notes
from harvest.balancing.estimate.replayed import Prediction
from harvest.balancing.estimate.study import Study
from harvest.balancing.policy import catalogue
from harvest.balancing.policy.format import BalancingPolicy, Stock
from harvest.balancing.policy.specs import BALANCERS, GUARDED, stock_policy, stock_spec
from harvest.core.estimates import NEAR_TIE
from harvest.core.intervals import Interval

LEARNED = "learned"
GREEDY = "greedy"
LEAST_CONN = Stock(method="least_conn", weights={})


@dataclass(frozen=True)
class Offer:
    """A policy file that training could write, and the name of its row in the results."""

    name: str
    policy: BalancingPolicy


@dataclass(frozen=True)
class Validation:
    """The `best` offer, whether or not it beats what runs, and the figures behind that choice."""

    best: Offer
    stock: Stock
    # The share of the stock setting's cost that the learned policy saves.
    gain: Interval | None
    evaluation: UpstreamEvaluation


def validate(
    study: Study, learned: BalancingPolicy, greedy: BalancingPolicy, tuned: Stock, explore: float
) -> Validation:
    """Compare the learned policy, the `tuned` stock setting and what runs, on a study's log."""
    learned_offer = Offer(LEARNED, learned.model_copy(update={"explore": explore or None}))
    settings = {stock_spec(setting): setting for setting in (LEAST_CONN, tuned)}
    setting_offers = {spec: _offer(study, setting, explore) for spec, setting in settings.items()}
    guarded_offer = _offer(study, LEAST_CONN, explore, always_guard=True)

    make = study.candidates
    candidates = [
        make.lua(LEARNED, learned_offer.policy),
        make.lua(GREEDY, greedy),
        *(make.stock(spec) for spec in settings),
        *(make.from_spec(spec) for spec in BALANCERS),
        *(make.from_policy(o.name, o.policy) for o in (*setting_offers.values(), guarded_offer)),
    ]
    candidates = list({candidate.spec: candidate for candidate in candidates}.values())
    predictions = study.replayer.predict(candidates)
    by_name = {prediction.name: prediction for prediction in predictions}
    baseline = study.baseline(predictions)

    # Weights that were tuned to the earlier requests must earn their place on these too.
    holds = _holds_up(baseline, by_name[stock_spec(tuned)], by_name[stock_spec(LEAST_CONN)])
    stock = tuned if holds else LEAST_CONN
    offers = {o.name: o for o in (setting_offers[stock_spec(stock)], guarded_offer, learned_offer)}
    rivals = [by_name[name] for name in offers]
    change = _plainest_best(baseline, [one for one in rivals if baseline.is_beaten_by(one)])
    best = change or _plainest_best(baseline, [one for one in rivals if baseline.is_sound(one)])
    offer = offers[best.name] if best else guarded_offer

    advice = advise(baseline, [by_name[stock_spec(stock)]], change, change)
    evaluation = UpstreamEvaluation(
        estimates=[prediction.estimate for prediction in predictions],
        recommended=change.name if change else None,
        facts=study.facts(),
        notes=log_notes(study.log.log) + study.cost_notes(candidates),
        advice=advice,
        in_lua=names_in_lua(candidates, advice),
    )
    return Validation(
        best=Offer(offer.name, offer.policy.model_copy(update={"stock": stock})),
        stock=stock,
        gain=baseline.gain(by_name[LEARNED], by_name[stock_spec(stock)]),
        evaluation=evaluation,
    )


def _offer(study: Study, setting: Stock, explore: float, always_guard: bool = False) -> Offer:
    """Return a stock setting as a policy file.

    A method that follows load gets its guard, and so runs in Lua. The exception is new weights for
    the method that already runs, which bring no new risk.
    """
    name = stock_spec(setting)
    policy = stock_policy(setting, study.candidates.weights_when_up).policy
    is_new_method = setting.method != study.log.upstream.method
    if catalogue.needs_guard(policy) and (is_new_method or explore or always_guard):
        name = GUARDED + name
        policy = catalogue.guarded(policy)
    elif explore:
        name = f"exploring_{name}"
    return Offer(name, policy.model_copy(update={"stock": setting, "explore": explore or None}))


def _holds_up(baseline: Baseline, tuned: Prediction, plain: Prediction) -> bool:
    typical_ratio = float(np.median(baseline.log_ratios(tuned, plain)))
    return baseline.is_sound(tuned) and typical_ratio <= NEAR_TIE


def _plainest_best(baseline: Baseline, rivals: Sequence[Prediction]) -> Prediction | None:
    """The rivals come plainest first, and each must clearly beat the best before it."""
    best = None
    for rival in rivals:
        if best is None or baseline.is_better(rival, best):
            best = rival
    return best
