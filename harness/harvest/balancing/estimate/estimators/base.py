"""What an estimator is, and what it is given."""

from collections.abc import Callable
from dataclasses import dataclass

from harvest.balancing.estimate.bandit_log import BanditLog
from harvest.balancing.estimate.candidates import Candidate
from harvest.balancing.estimate.replayed import Replayer
from harvest.core.estimates import Estimate


@dataclass(frozen=True)
class Question:
    """One policy, and the log that it is to be estimated from."""

    candidate: Candidate
    bandit_log: BanditLog
    # The replay's answer, if an estimator asked for it, and the replayer, if the log allowed one.
    replayed: Estimate | None = None
    replayer: Replayer | None = None


@dataclass(frozen=True)
class Estimator:
    """A way to answer a question. Replays and propensities are prepared only if one needs them."""

    estimate: Callable[[Question], Estimate]
    needs_replay: bool = False
    needs_propensities: bool = False
