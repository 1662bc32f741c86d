"""Randomised upstream weights for a user's Nginx: section 5 of the paper."""

from pathlib import Path
from typing import Any

import numpy as np

from harvest.balancing.deploy.blocks import require_addresses, rewrite
from harvest.balancing.deploy.include import LuaFolder, write_include
from harvest.balancing.log.nginx_config import read_config
from harvest.balancing.policy import catalogue
from harvest.core.errors import InputError

# Weights are whole numbers, so they start high enough to be drawn finely.
LEAST_WEIGHT = 10


def explore(
    conf: str | Path,
    out: str | Path,
    *,
    upstream: str | None = None,
    spread: float = 10,
    lua: bool = False,
    every: int = 100,
    seed: int | None = None,
    own_hooks: bool = False,
) -> dict[str, Any]:
    """Write an include that gives an upstream random weights, up to `spread` times apart.

    For stock Nginx it holds one draw: call again and reload for the next. With `lua`, the
    balancer redraws `every` so many requests by itself.
    """
    config, out = read_config(conf), Path(out)
    group = config.upstream(upstream, conf)
    if not 1 <= spread <= 1000 or every < 1:
        raise InputError("--spread is from 1 to 1000, and --every is at least 1.")
    block, written = rewrite(group, "lua" if lua else "random"), {"upstream": group.name}
    require_addresses(group)
    live = [name for name, weight in block.weights.items() if weight]
    if len(live) < 2:
        raise InputError(f"The upstream {group.name} has no two servers to share traffic.")
    if lua:
        policy = catalogue.random_weights(every, spread)
        write_include(out, "explore", config, block, policy, own_hooks)
        return written | {"include": str(out), "lua": str(LuaFolder.beside(out).path)}
    draws = np.random.default_rng(seed).random(len(live))
    weights = {name: round(LEAST_WEIGHT * spread**d) for name, d in zip(live, draws, strict=True)}
    write_include(out, "explore", config, block.weighted(weights), own_hooks=own_hooks)
    shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
    return written | {"include": str(out), "shares": shares}
