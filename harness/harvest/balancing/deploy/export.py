"""A balancing policy as config for a user's own Nginx."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harvest.balancing.deploy.blocks import DIRECTIVES, Block, rewrite
from harvest.balancing.deploy.include import LuaFolder, write_include
from harvest.balancing.log.nginx_config import Upstream, drops_hashing, read_config
from harvest.balancing.policy.format import BalancingPolicy
from harvest.balancing.policy.programs import known_servers
from harvest.balancing.policy.specs import balancing_spec, spec_weights
from harvest.core.errors import InputError

Spec = str | Path | BalancingPolicy


def export(
    policy: Spec,
    *,
    conf: str | Path,
    out: str | Path,
    upstream: str | None = None,
    lua: bool | None = None,
    own_hooks: bool = False,
) -> dict[str, Any]:
    """Write an include that takes the place of an upstream block.

    With `lua` false it holds the best stock directive and weights, and with `lua` true the Lua
    balancer. By default it uses Lua only for a policy that stock Nginx does not have.
    """
    config, out = read_config(conf), Path(out)
    group = config.upstream(upstream, conf)
    block = None if lua else _stock_block(policy, group, or_nearest=lua is False)
    written: dict[str, Any] = {"upstream": group.name, "include": str(out)}
    notes = [drops_hashing(group)] * bool(group.hash_key)
    if block:
        block = block if config.workers == 1 and not config.is_fragment else block.sharing_counts()
        write_include(out, "export", config, block, own_hooks=own_hooks)
    else:
        block = rewrite(group, "lua")
        file, folder = policy_for(policy, block.weights), LuaFolder.beside(out)
        write_include(out, "export", config, block, file, own_hooks)
        unknown = sorted(set(block.weights) - set(known_servers(file, list(block.weights))))
        written |= {"lua": str(folder.path), "socket": str(folder.socket)}
        written |= {"unknown_servers": unknown}
        notes += [
            f"The policy does not know {name}: least connections applies." for name in unknown
        ]
        notes.append("It needs Nginx's Lua module, and lua-cjson.")
    return written | {"method": block.method, "block": list(block.lines()), "notes": notes}


def policy_for(policy: Spec, weights: Mapping[str, float]) -> BalancingPolicy:
    """Raises if it is for other servers."""
    if not isinstance(policy, BalancingPolicy):
        policy = balancing_spec(str(policy), weights)[0]
    known_servers(policy, list(weights))
    return policy


def _stock_block(policy: Spec, group: Upstream, or_nearest: bool) -> Block | None:
    name = policy.partition(":")[0] if isinstance(policy, str) else ""
    # Only Nginx 1.31 and later have least_time.
    if name in (*DIRECTIVES, "only") and (
        name != "least_time" or or_nearest or group.method == name
    ):
        block = rewrite(group, "round_robin" if name == "only" else name)
        policy_for(policy, block.weights)
        return block.weighted(spec_weights(str(policy), block.weights))
    file = policy if isinstance(policy, BalancingPolicy) else None
    file = file or balancing_spec(str(policy), rewrite(group, "round_robin").weights)[0]
    if file.stock and (or_nearest or file.is_stock):
        return rewrite(group, file.stock.method).weighted(file.stock.weights)
    if or_nearest:
        raise InputError(
            "Stock Nginx does not have this policy, and it names no stock alternative. "
            "Leave out --stock, or give a file from `harvest nginx train`."
        )
    return None
