"""Learns on the earlier part of a log, and decides on the later part what to recommend."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from harvest.balancing.estimate.inspection import log_notes
from harvest.balancing.estimate.replayed import LEAST_DECISIONS, Candidate
from harvest.balancing.estimate.study import Study
from harvest.balancing.fit.failures import pooled
from harvest.balancing.learn.scores import FAILURE_COST, GREEDY, fit_scores
from harvest.balancing.learn.search import Objective, stock_candidate, tune_price, tune_stock
from harvest.balancing.log.nginx_config import drops_hashing
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.balancing.policy.format import BalancingPolicy, Stock
from harvest.balancing.policy.specs import BALANCERS, stock_policy, stock_spec
from harvest.core.errors import InputError
from harvest.core.estimates import NEAR_TIE, Estimate, Evaluation, tolerable_error_rate
from harvest.core.intervals import Interval
from harvest.core.progress import task

LEARNED, GREEDY_NAME = "learned", "greedy"
TRAINING_SHARE = 2 / 3
FEWEST_DECISIONS = 3 * LEAST_DECISIONS + 10
# The learned policy must beat the stock one in this share of the reruns.
WINS = 0.8


@dataclass(frozen=True)
class Training:
    """`policy` is the learned one if it won on the held-out part, and else the `stock` one.

    `gain` is the share of the stock policy's cost that the learned one saved there.
    """

    policy: BalancingPolicy
    stock: str
    gain: Interval | None
    validation: Evaluation

    @property
    def recommended(self) -> str | None:
        """None if the log supports neither, and then the policy is plain least_conn."""
        return self.validation.recommended

    @property
    def candidate(self) -> BalancingPolicy:
        """The best policy that was found, whether or not it beats what runs."""
        return self.policy

    @property
    def candidate_name(self) -> str:
        """The candidate's row in the results."""
        return self.recommended or "least_conn"

    @property
    def results(self) -> pd.DataFrame:
        return self.validation.results

    def summary(self) -> dict[str, Any]:
        gain = self.gain and vars(self.gain)
        return self.validation.summary() | {
            "candidate": self.candidate_name,
            "stock": self.stock,
            "gain": gain,
        }


def train_balancer(
    log: UpstreamLog, explore: float = 0, workers: int | None = None, seed: int = 0
) -> Training:
    if not 0 <= explore <= 1:
        raise InputError("--explore is a share of requests from 0 to 1, such as 0.02.")
    if len(log.decisions) < FEWEST_DECISIONS:
        raise InputError(
            f"The log has {len(log.decisions)} decisions for {log.upstream.name}, and learning "
            f"and then validating takes {FEWEST_DECISIONS}. Give a longer log."
        )
    early, late = (Study(part, workers=workers) for part in log.split(TRAINING_SHARE))
    if len(early.upstream_model.posteriors) < 2 or not late.upstream_model.posteriors:
        raise InputError(
            f"The log does not show two servers of {log.upstream.name} answering throughout, so "
            "there is nothing to choose between. `harvest nginx explore` spreads the traffic."
        )
    with task("Learning the servers"):
        covered = np.maximum(early.replayer.covered, late.replayer.covered)
        early.upstream_model.failures = pooled(
            early.upstream_model.failures, early.upstream_model.timeline
        )
        scores = fit_scores(early.upstream_model, log.servers, early.replayer.covered)
    with task("Searching"):
        objective = Objective(early)
        stock = tune_stock(early, objective, scores)
        learned = tune_price(early, objective, scores, seed)

    with task("Validating"):
        late.replayer.covered = covered
        exploring = {"explore": explore or None}
        learned = learned.model_copy(update=exploring)
        policies = {LEARNED: learned, GREEDY_NAME: scores.policy(GREEDY)}
        down = [name for name, weight in late.weights.items() if not weight]
        candidates = [late.candidate(n, p, down, shares_counts=True) for n, p in policies.items()]
        stock, gain, validation = _validate(late, candidates, stock)
    if validation.recommended != LEARNED:
        learned = stock_policy(stock, late.weights)[0]
    policy = learned.model_copy(update=exploring | {"stock": stock})
    validation.facts["trained_on"] = len(early.log.decisions)
    return Training(policy, stock_spec(stock), gain, validation)


def _validate(
    study: Study, learned: list[Candidate], tuned: Stock
) -> tuple[Stock, Interval | None, Evaluation]:
    """Weights that were tuned to the earlier part must also earn their place."""
    plain = Stock(method="least_conn", weights={})
    stocks = {stock_spec(stock): stock for stock in (plain, tuned)}
    candidates = [
        *learned,
        *(replace(stock_candidate(study, stock), spec=spec) for spec, stock in stocks.items()),
        *(study.named(spec) for spec in BALANCERS if spec not in stocks),
    ]
    replayer = study.replayer
    runs = replayer.run(candidates)
    estimates = {estimate.policy: estimate for estimate in replayer.summarise(candidates, runs)}
    failure_cost = FAILURE_COST * replayer.logged_mean
    costs = {
        candidate.spec: np.log(
            [1e9 if f.overloaded is not None else f.mean + failure_cost * f.error_rate for f in own]
        )
        for candidate, own in zip(candidates, runs, strict=True)
    }
    most_errors = tolerable_error_rate(study.log.decisions["failed"].to_numpy().mean())

    def sound(estimate: Estimate) -> bool:
        return estimate.verdict == "supported" and (estimate.error_rate or 0) <= most_errors

    best = stock_spec(tuned)
    if not sound(estimates[best]) or np.median(costs[best] - costs["least_conn"]) > NEAR_TIE:
        best = "least_conn"
    gain, ratios = None, costs[LEARNED] - costs[best]
    if estimates[LEARNED].mean is not None and estimates[best].mean is not None:
        gain = Interval(*(-np.expm1(np.quantile(ratios, [0.5, 0.975, 0.025]))).tolist())
    # The verdict limits how often it may collapse, so here a collapse is just a bad rerun.
    better = ratios.clip(-1, 1).mean() < -NEAR_TIE and (ratios < 0).mean() >= WINS
    wins = better and sound(estimates[LEARNED])
    recommended, notes = LEARNED if wins else best, log_notes(study.log.log)
    notes += [drops_hashing(study.log.upstream)] * bool(study.log.upstream.hash_key)
    supported = recommended if sound(estimates[recommended]) else None
    found = Evaluation(list(estimates.values()), supported, study.facts(), notes)
    return stocks[best], gain, found
