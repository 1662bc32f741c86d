"""This module scores load indices and a policy on a table, beside simpler ways to place jobs."""

from typing import NamedTuple

import numpy as np

from harvest.core.arrays import Floats
from harvest.core.intervals import mean_interval
from harvest.migration.pairing import side_by_side
from harvest.migration.replay import Cases, Delays, Outcomes, cases_for
from harvest.migration.rules import at_random, least_index, rules_of, stay_home
from harvest.migration.saved import Trained
from harvest.migration.utilisation import Measurements

# More would take memory, and barely narrow an interval.
MOST_RUNS = 200_000


class PolicyScore(NamedTuple):
    """This is a policy's mean speed-up with its interval, its `mean` seconds and share `moved`."""

    policy: str
    speed_up: float
    low: float
    high: float
    mean: float
    moved: float


class MeasureScore(NamedTuple):
    """This is how often a measure of load is `right` about the faster of two sites."""

    measure: str
    right: float
    low: float
    high: float


class Sample:
    """These are the `runs` of a table that are replayed: side by side, and not too many.

    `left_out` counts the runs of jobs that did not run on every site.
    """

    def __init__(self, measured: Measurements) -> None:
        self.measured = measured
        paired = side_by_side(measured)
        self.left_out = len(measured.runs) - _distinct(paired)
        drawn = np.random.default_rng(0).permutation(len(paired))
        self.runs = paired[np.sort(drawn[: MOST_RUNS // len(measured.sites)])]

    def __len__(self) -> int:
        return _distinct(self.runs)

    def replay(self, trained: Trained, delays: Delays) -> tuple[Cases, Outcomes]:
        """Return the cases as these indices see them, and how they go under this policy."""
        measured = trained.aligned(self.measured)
        rules = rules_of(trained.policy, measured.sites)
        cases = cases_for(trained.indices, measured, self.runs, delays)
        return cases, cases.outcomes(rules)

    def score_policy(self, name: str, outcomes: Outcomes) -> PolicyScore:
        """Sum up how all the cases went under one policy."""
        speed_up = mean_interval(self._by_row(outcomes.speed_up))
        return PolicyScore(
            policy=name,
            speed_up=speed_up.value,
            low=max(speed_up.low, 0.0),
            high=speed_up.high,
            mean=float(outcomes.seconds.mean()),
            moved=float(outcomes.moved.mean()),
        )

    def score_measures(self, cases: Cases) -> list[MeasureScore]:
        """Score the load index, and then each utilisation as it was last sampled."""
        scores = [_score_measure("load index", cases.own, cases.completion)]
        latest = self.measured.runs["latest"].to_numpy()[self.runs]
        for name, use in zip(self.measured.resources, self.measured.use.T, strict=True):
            scores.append(_score_measure(name, use[latest], cases.completion))
        return scores

    def surely_faster(self, outcomes: Outcomes, rival: Outcomes) -> bool:
        """Say whether the whole interval of the time saved over a rival is above zero.

        Speed-up would not do: a mean of ratios is above 1 even for moves that gain nothing.
        """
        saved = self._by_row(rival.seconds - outcomes.seconds)
        return mean_interval(saved).low > 0

    def _by_row(self, of_cases: Floats) -> Floats:
        """Average the cases that share a row of runs, since they are far from independent."""
        return np.asarray(of_cases.reshape(self.runs.shape).mean(axis=1))


def baselines(cases: Cases) -> dict[str, Outcomes]:
    """Replay the policies that need no tuning, from the simplest up."""
    return {
        "local": cases.outcomes(stay_home(cases.sites)),
        "random": cases.outcomes(at_random(cases.sites)),
        "fastest_site": cases.by_least(cases.completion.mean(axis=0)),
        "least_index": cases.outcomes(least_index(cases.sites)),
    }


def picks_faster(load: Floats, completion: Floats) -> Floats:
    """Return, for each row, the share of pairs of sites in which the less loaded is the faster.

    A tie counts as half.
    """
    rows, sites = load.shape
    right = np.zeros(rows)
    for site in range(sites - 1):
        predicted = np.sign(load[:, site + 1 :] - load[:, [site]])
        observed = np.sign(completion[:, site + 1 :] - completion[:, [site]])
        # The product is 1 where they agree, −1 where they differ and 0 for a tie.
        right += (1 + predicted * observed).sum(axis=1) / 2
    pairs = sites * (sites - 1) / 2
    return np.asarray(right / pairs)


def _score_measure(name: str, load: Floats, completion: Floats) -> MeasureScore:
    right = mean_interval(picks_faster(load, completion))
    return MeasureScore(name, right.value, max(right.low, 0.0), min(right.high, 1))


def _distinct(runs: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(runs.ravel())))
