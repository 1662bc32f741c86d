"""Hides what random waits would not have revealed of a table that reveals every wait."""

from dataclasses import replace

import numpy as np

from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.core.intervals import Interval, mean_interval
from harvest.waiting.candidates import usual_wait, usual_waits
from harvest.waiting.downtime import WaitStudy
from harvest.waiting.implied import implied_outcomes, reboot_costs
from harvest.waiting.incidents import Waits
from harvest.waiting.learner import WaitLearner

LEAST_INCIDENTS = 200
# Real reboots begin a little off their time.
NEARLY = 0.91


class Experiment:
    """Incidents with the downtime that each wait would have given. Half train, and half test.

    A policy is an array that gives each test incident a place in `waits`.
    """

    def __init__(self, log: Waits, source: str) -> None:
        self.default = usual_wait(log)
        shortest = log.ended[~log.came_back].min(initial=self.default)
        if shortest < NEARLY * self.default:
            raise InputError(
                f"{source}: a machine was rebooted after {log.label(shortest)}, and others after "
                f"{log.label(self.default)}. This suite needs one wait for all. "
                "`harvest wait` takes any table."
            )
        if len(log) < LEAST_INCIDENTS:
            raise InputError(f"{source}: this suite needs at least {LEAST_INCIDENTS} incidents.")
        log = replace(log, reboot=reboot_costs(log))
        self.log = log
        self.waits = np.array([wait for wait in usual_waits(log) if wait < NEARLY * self.default])
        self.downtime = implied_outcomes(log, self.waits, [np.arange(len(log))]).downtime
        self.training, self.testing = np.array_split(np.arange(len(log)), 2)
        self.learner = WaitLearner(log.context, log.weight)
        self._examples = self.learner.examples(self.training)

    def costs(self, policy: np.ndarray) -> Floats:
        """Return each test incident's weighted downtime under a policy."""
        return np.asarray(self.log.weight[self.testing] * self.downtime[self.testing, policy])

    def full_feedback_policy(self) -> np.ndarray:
        """Learn from the downtime of every wait, which no real log could show."""
        weights = self.learner.fit(self.training, self.downtime)
        return self.learner.choose(weights, self.testing)

    def bandit_policy(self, size: int, seed: list[int], implied: bool = False) -> np.ndarray:
        """Learn in one pass over incidents with random waits, as an online learner would."""
        rows, logged = self._explore(self.training, size, seed)
        if implied:
            seen = WaitStudy(self._as_logged(rows, logged), [*self.waits]).implied.downtime
        else:
            taken = logged[:, None] == np.arange(len(self.waits))
            seen = np.where(taken, self.downtime[rows], np.nan)
        weights = self.learner.learn(rows, self._examples[rows], seen, passes=1)
        return self.learner.choose(weights, self.testing)

    def estimates(self, policy: np.ndarray, size: int, seed: list[int]) -> dict[str, Interval]:
        """Return each estimator's answer, from the same test incidents and random waits."""
        rows, logged = self._explore(self.testing, size, seed)
        log = self._as_logged(rows, logged)
        count = len(self.waits)
        chosen = policy[rows - self.testing[0]]
        cost = log.weight * self.downtime[rows, chosen]
        revealed = log.came_back | (logged >= chosen)
        # Any wait from this one up reveals the outcome.
        outlasts_recovery = np.where(log.came_back, self.waits.searchsorted(log.ended), count)
        enough = np.minimum(chosen, outlasts_recovery)
        found = WaitStudy(log, [*self.waits]).estimate("", chosen, 1)
        answers = {
            "ips": mean_interval(np.where(logged == chosen, cost * count, 0)),
            "unweighted": mean_interval(cost[revealed]),
            "sayer": mean_interval(np.where(revealed, cost * count / (count - enough), 0)),
        }
        if found.mean is not None and found.low is not None and found.high is not None:
            answers["implied"] = Interval(found.mean, found.low, found.high)
        return answers

    def _explore(
        self, rows: np.ndarray, size: int, seed: list[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw so many of the rows, and a random wait for each."""
        random = np.random.default_rng(seed)
        return random.choice(rows, size), random.integers(len(self.waits), size=size)

    def _as_logged(self, rows: np.ndarray, logged: np.ndarray) -> Waits:
        """Return the log that those waits would have left."""
        log = self.log.rows(rows)
        given = self.waits[logged]
        return replace(
            log,
            ended=np.minimum(log.ended, given),
            came_back=log.came_back & (log.ended <= given),
            longest=float(given.max()),
        )
