"""peers.py harvest|vw|obp [DECISIONS POLICIES]: one side's estimates and their time, as JSON.

Each side gives every policy an estimate and a 95% interval, from arrays in the form that it takes.
speed.py runs all three. A side imports its own library, since obp needs an environment of its own:

    uv run --isolated --no-project --python 3.10 --with obp benchmarks/peers.py obp
"""

import argparse
import json
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

ACTIONS = 4
# obp's default is 10,000, which would take it hours.
BOOTSTRAP_SAMPLES = 100


class Timed(NamedTuple):
    """An estimator's mean for each policy, and the seconds that it took for one."""

    means: list[float]
    seconds_each: float


class Answer(NamedTuple):
    """One estimate of one policy, and the seconds that it took."""

    estimator: str
    mean: float
    seconds: float


class Log:
    """Seeded decisions, with a model's prediction of each action's reward."""

    def __init__(self, decisions: int, policies: int) -> None:
        # Unlike default_rng, this draws the same numbers under every version of numpy.
        self.random = np.random.RandomState(0)
        self.policies = policies
        self.rows = np.arange(decisions)
        probabilities = self.random.dirichlet([3] * ACTIONS, decisions)
        self.action = (self.random.rand(decisions, 1) > probabilities.cumsum(axis=1)).sum(axis=1)
        self.propensity = probabilities[self.rows, self.action]
        self.model = self.random.rand(decisions, ACTIONS)
        noise = self.random.normal(0.05, 0.2, decisions)
        self.reward = np.clip(self.model[self.rows, self.action] + noise, 0, 1)

    def targets(self) -> Iterator[np.ndarray]:
        """Draw each policy's probability of every action, in every decision."""
        for _ in range(self.policies):
            mass = self.random.rand(len(self.rows), ACTIONS)
            yield mass / mass.sum(axis=1, keepdims=True)


def harvest_side(log: Log) -> Iterator[Answer]:
    """Estimate all policies at once."""
    import pandas as pd

    from harvest import evaluate

    table = pd.DataFrame(
        {"action": log.action, "reward": log.reward, "probability": log.propensity}
    )
    table = table.join(pd.DataFrame(log.model).add_prefix("model_"))
    policies = {str(number): pd.DataFrame(target) for number, target in enumerate(log.targets())}
    for name in ("ips", "snips", "dm", "dr"):
        start = time.perf_counter()
        found = evaluate(table, policies, estimators=[name], predictions="model_")
        seconds = time.perf_counter() - start
        for mean in found.results["mean"]:
            yield Answer(name, mean, seconds / log.policies)


def vw_side(log: Log) -> Iterator[Answer]:
    """Use its Gaussian interval, which is its fastest, and has the estimate in the middle."""
    from estimators.bandits import gaussian

    propensities = log.propensity.tolist()
    rewards = log.reward.tolist()
    for target in log.targets():
        chances = target[log.rows, log.action].tolist()
        start = time.perf_counter()
        interval = gaussian.Interval()
        for example in zip(propensities, rewards, chances, strict=True):
            interval.add_example(*example)
        low, high = interval.get()
        yield Answer("ips", (low + high) / 2, time.perf_counter() - start)


def obp_side(log: Log) -> Iterator[Answer]:
    """Time its interval alone, and take the estimate from a second call."""
    from obp import ope

    kinds = {
        "ips": ope.InverseProbabilityWeighting,
        "snips": ope.SelfNormalizedInverseProbabilityWeighting,
        "dm": ope.DirectMethod,
        "dr": ope.DoublyRobust,
    }
    for target in log.targets():
        given = {
            "reward": log.reward,
            "action": log.action,
            "pscore": log.propensity,
            "estimated_rewards_by_reg_model": log.model[:, :, None],
            "action_dist": target[:, :, None],
        }
        for name, kind in kinds.items():
            start = time.perf_counter()
            kind().estimate_interval(n_bootstrap_samples=BOOTSTRAP_SAMPLES, **given)
            seconds = time.perf_counter() - start
            yield Answer(name, kind().estimate_policy_value(**given), seconds)


SIDES = {"harvest": harvest_side, "vw": vw_side, "obp": obp_side}


def main() -> None:
    """Print a `Timed` for each of the side's estimators."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("side", choices=SIDES)
    parser.add_argument("decisions", type=int, nargs="?", default=200_000)
    parser.add_argument("policies", type=int, nargs="?", default=5)
    options = parser.parse_args()
    means = defaultdict(list)
    seconds = defaultdict(float)
    for answer in SIDES[options.side](Log(options.decisions, options.policies)):
        means[answer.estimator].append(float(answer.mean))
        seconds[answer.estimator] += answer.seconds
    print(
        json.dumps({name: Timed(means[name], seconds[name] / options.policies) for name in means})
    )


if __name__ == "__main__":
    main()
