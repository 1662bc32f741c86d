"""How the eviction suites name the policies that they deployed to replay, and read its answers."""

from pathlib import Path

import pandas as pd

from harvest.core.intervals import Interval
from harvest.lab.eviction.redis_server import POLICY_FILE

# Deployments of these names run Redis's own `allkeys-NAME`.
STOCK = ("random", "lru", "lfu")


def replay_spec(deployment: Path) -> str | Path:
    """Return the policy that ran in a deployment's folder, as `harvest.redis.evaluate` takes it."""
    if deployment.name in STOCK:
        return deployment.name
    return deployment / POLICY_FILE


def replayed_hit_rates(results: pd.DataFrame) -> list[Interval]:
    """Return the hit rate in each row of an evaluation's results."""
    return [Interval(*row) for row in results[["hit_rate", "low", "high"]].to_numpy().tolist()]
