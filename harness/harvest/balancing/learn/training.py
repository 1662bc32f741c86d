"""Learns a policy on the earlier part of a log, and validates it on the later part."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from harvest.balancing.estimate.answer import UpstreamEvaluation
from harvest.balancing.estimate.study import Study
from harvest.balancing.estimate.verdicts import LEAST_DECISIONS
from harvest.balancing.fit.failures import pooled
from harvest.balancing.learn.objective import Objective
from harvest.balancing.learn.scores import GREEDY, fit_scores
from harvest.balancing.learn.search import tune_price
from harvest.balancing.learn.stock import tune_stock
from harvest.balancing.learn.validation import validate
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.balancing.policy.format import BalancingPolicy
from harvest.balancing.policy.specs import stock_spec
from harvest.core.errors import InputError
from harvest.core.estimates import Json
from harvest.core.intervals import Interval
from harvest.core.progress import task

TRAINING_SHARE = 2 / 3
# Enough for the held-out third to support an estimate.
FEWEST_DECISIONS = 3 * LEAST_DECISIONS + 10


@dataclass(frozen=True)
class Training:
    """What training a balancer found. Deploy `policy`, unless it is None."""

    # The best policy that was found, whether or not it beats what runs, and its row in `results`.
    candidate: BalancingPolicy
    candidate_name: str
    # The SPEC of the best stock setting, and the share of its cost that the learned policy saves.
    stock: str
    gain: Interval | None
    validation: UpstreamEvaluation

    @property
    def recommended(self) -> str | None:
        """The candidate's name if it beats what runs today, and otherwise None."""
        return self.validation.recommended

    @property
    def policy(self) -> BalancingPolicy | None:
        """The candidate if it beats what runs today, and otherwise None."""
        return self.candidate if self.recommended else None

    @property
    def results(self) -> pd.DataFrame:
        """Each policy's estimate on the held-out requests."""
        return self.validation.results

    def summary(self) -> Json:
        """Return what `--json` prints."""
        summary = self.validation.summary()
        # What to export is the policy's file, and no SPEC.
        del summary["export"]
        return summary | {
            "candidate": self.candidate_name,
            "stock": self.stock,
            "gain": asdict(self.gain) if self.gain else None,
        }


def train_balancer(
    log: UpstreamLog,
    explore: float = 0,
    workers: int | None = None,
    seed: int = 0,
    drop_stickiness: bool = False,
) -> Training:
    """Learn a policy for an upstream. The arguments are options of `harvest nginx train`."""
    if not 0 <= explore <= 1:
        raise InputError("--explore is a share of requests from 0 to 1, such as 0.02.")
    if len(log.decisions) < FEWEST_DECISIONS:
        raise InputError(
            f"The log has {len(log.decisions)} decisions for {log.upstream.name}, and learning "
            f"and then validating takes {FEWEST_DECISIONS}. Give a longer log."
        )
    early_log, late_log = log.split(TRAINING_SHARE)
    early = Study(early_log, workers=workers)
    late = Study(late_log, workers=workers, drop_stickiness=drop_stickiness)
    model = early.upstream_model
    if len(model.posteriors) < 2 or not late.upstream_model.posteriors:
        raise InputError(
            f"The log does not show two servers of {log.upstream.name} answering throughout, so "
            "there is nothing to choose between. `harvest nginx explore` spreads the traffic."
        )

    with task("Learning the servers"):
        covered = early.replayer.covered
        # A load that either part of the log shows is not a guess.
        late.replayer.covered = np.maximum(covered, late.replayer.covered)
        model.failures = pooled(model.failures, model.timeline)
        scores = fit_scores(model, log.servers, covered)
    with task("Searching"):
        objective = Objective(early)
        stock = tune_stock(early, objective, scores)
        learned = tune_price(early, objective, scores, seed)
    with task("Validating"):
        found = validate(late, learned, scores.policy(GREEDY), stock, explore)

    found.evaluation.facts["trained_on"] = len(early_log.decisions)
    return Training(
        candidate=found.best.policy,
        candidate_name=found.best.name,
        stock=stock_spec(found.stock),
        gain=found.gain,
        validation=found.evaluation,
    )
