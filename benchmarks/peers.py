"""Checks Harvest's point estimates against vw-estimators and Open Bandit Pipeline, and times them.

Each peer needs an environment of its own:

    uv run --with vw-estimators benchmarks/peers.py vw
    uv run --isolated --no-project --python 3.10 --with obp benchmarks/peers.py obp
    uv run benchmarks/peers.py harvest
"""

import sys
import time

import numpy as np

COUNT, ACTIONS, POLICIES = 200_000, 4, 5

random = np.random.RandomState(0)
logging = random.dirichlet([3] * ACTIONS, COUNT)
action = (random.rand(COUNT, 1) > logging.cumsum(axis=1)).sum(axis=1)
rows = np.arange(COUNT)
propensity = logging[rows, action]
model = random.rand(COUNT, ACTIONS)
reward = np.clip(model[rows, action] + random.normal(0.05, 0.2, COUNT), 0, 1)
targets = [random.dirichlet([1] * ACTIONS, COUNT) for _ in range(POLICIES)]


def harvest_side():
    import pandas as pd

    import harvest

    table = pd.DataFrame({"action": action, "reward": reward, "probability": propensity})
    table = table.join(pd.DataFrame(model).add_prefix("model_"))
    policies = {str(number): pd.DataFrame(target) for number, target in enumerate(targets)}
    evaluate = harvest.evaluate
    return {
        name: lambda name=name: evaluate(
            table, policies, estimators=[name], predictions="model_"
        ).results["mean"]
        for name in ("ips", "snips", "dm", "dr")
    }


def vw_side():
    from estimators.bandits import ips, snips

    def run(module):
        for target in targets:
            estimator = module.Estimator()
            for example in zip(propensity.tolist(), reward.tolist(), target[rows, action].tolist()):  # noqa: B905
                estimator.add_example(*example)
            yield estimator.get()

    return {"ips": lambda: run(ips), "snips": lambda: run(snips)}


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
    return {
        name: lambda kind=kind: [
            kind().estimate_policy_value(action_dist=t[:, :, None], **logged) for t in targets
        ]
        for name, kind in kinds.items()
    }


for name, estimate in {"harvest": harvest_side, "vw": vw_side, "obp": obp_side}[
    sys.argv[1]
]().items():
    start = time.perf_counter()
    values = " ".join(f"{value:.12f}" for value in estimate())
    print(f"{name:6}{values}  {time.perf_counter() - start:.2f} s")
