"""peers.py harvest|vw|obp [DECISIONS POLICIES]: one side's estimates and their time, as JSON.

Each side gives every policy an estimate and a 95% interval, from arrays in the form that it takes.
speed.py runs all three. obp needs an environment of its own:

    uv run --isolated --no-project --python 3.10 --with obp benchmarks/peers.py obp
"""

import json
import sys
import time

import numpy as np

COUNT, POLICIES = map(int, sys.argv[2:] or (200_000, 5))
ACTIONS = 4
# obp's default is 10,000, which would take it hours.
BOOTSTRAP_SAMPLES = 100

random = np.random.RandomState(0)
logging = random.dirichlet([3] * ACTIONS, COUNT)
action = (random.rand(COUNT, 1) > logging.cumsum(axis=1)).sum(axis=1)
rows = np.arange(COUNT)
propensity = logging[rows, action]
model = random.rand(COUNT, ACTIONS)
reward = np.clip(model[rows, action] + random.normal(0.05, 0.2, COUNT), 0, 1)


def targets():
    for _ in range(POLICIES):
        mass = random.rand(COUNT, ACTIONS)
        yield mass / mass.sum(axis=1, keepdims=True)


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def harvest_side():
    import pandas as pd

    from harvest import evaluate

    table = pd.DataFrame({"action": action, "reward": reward, "probability": propensity})
    table = table.join(pd.DataFrame(model).add_prefix("model_"))
    policies = {str(number): pd.DataFrame(target) for number, target in enumerate(targets())}
    for name in ("ips", "snips", "dm", "dr"):
        found, seconds = timed(evaluate, table, policies, estimators=[name], predictions="model_")
        yield from ((name, mean, seconds / POLICIES) for mean in found.results["mean"])


def vw_side():
    """Its Gaussian interval is its fastest, and has the estimate in the middle."""
    from estimators.bandits import gaussian

    def estimate(chances):
        interval = gaussian.Interval()
        for example in zip(*logged, chances):  # noqa: B905
            interval.add_example(*example)
        return sum(interval.get()) / 2

    logged = propensity.tolist(), reward.tolist()
    for target in targets():
        yield "ips", *timed(estimate, target[rows, action].tolist())


def obp_side():
    from obp import ope

    logged = {"reward": reward, "action": action, "pscore": propensity}
    logged["estimated_rewards_by_reg_model"] = model[:, :, None]
    kinds = {
        "ips": ope.InverseProbabilityWeighting,
        "snips": ope.SelfNormalizedInverseProbabilityWeighting,
        "dm": ope.DirectMethod,
        "dr": ope.DoublyRobust,
    }
    for target in targets():
        for name, kind in kinds.items():
            given = logged | {"action_dist": target[:, :, None]}
            interval = kind().estimate_interval
            seconds = timed(interval, n_bootstrap_samples=BOOTSTRAP_SAMPLES, **given)[1]
            yield name, kind().estimate_policy_value(**given), seconds


found = {}
for name, mean, seconds in {"harvest": harvest_side, "vw": vw_side, "obp": obp_side}[sys.argv[1]]():
    own = found.setdefault(name, {"means": [], "seconds_each": 0})
    own["means"].append(float(mean))
    own["seconds_each"] += seconds / POLICIES
print(json.dumps(found))
