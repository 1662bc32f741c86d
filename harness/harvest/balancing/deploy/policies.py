"""The block or the policy file that a SPEC stands for, on a particular upstream."""

from collections.abc import Mapping
from pathlib import Path

from harvest.balancing.deploy.blocks import METHOD_LINES, Block
from harvest.balancing.log.nginx_config import STICKY_DIRECTIVES
from harvest.balancing.policy.format import BalancingPolicy
from harvest.balancing.policy.programs import known_servers
from harvest.balancing.policy.specs import (
    ONLY,
    balancing_spec,
    is_stock_spec,
    lua_policy,
    spec_name,
    spec_weights,
)
from harvest.core.errors import InputError

Spec = str | Path | BalancingPolicy


def policy_for(policy: Spec, weights: Mapping[str, float]) -> BalancingPolicy:
    """Return what the Lua balancer runs for a SPEC. Raises if it is meant for other servers."""
    if isinstance(policy, BalancingPolicy):
        file = policy
    elif spec_name(str(policy)):
        file = for_servers(lua_policy(str(policy), weights), weights)
    else:
        file = lua_policy(str(policy), weights)
    known_servers(file, list(weights))
    return file


def for_servers(policy: BalancingPolicy, weights: Mapping[str, float]) -> BalancingPolicy:
    """List a named policy's servers in it, so that it outlasts edits to the `server` lines.

    A server added later would otherwise have no score, which is the lowest.
    """
    return policy.model_copy(update={"servers": tuple(weights)})


def equivalent_policy(stock: Block, lua: Block) -> BalancingPolicy | None:
    """Return the policy under which a Lua block does what a stock one does, if there is one."""
    if METHOD_LINES.get(stock.method) != stock.method_lines:
        return None
    if stock.addresses_up != lua.addresses_up:
        return None
    weights = stock.weights_when_up
    return for_servers(balancing_spec(stock.method, weights).policy, weights)


def stock_block(policy: Spec, block: Block, or_nearest: bool) -> Block | None:
    """Return the block under a policy, or None if stock Nginx does not have that policy."""
    name = spec_name(policy) if isinstance(policy, str) else None
    if name and (is_stock_spec(str(policy), block.method) or (or_nearest and name in METHOD_LINES)):
        # This refuses a SPEC that would leave no server.
        balancing_spec(str(policy), block.weights)
        method = "round_robin" if name == ONLY else str(name)
        return block.with_method(method).with_weights(spec_weights(str(policy), block.weights))

    if not isinstance(policy, BalancingPolicy):
        policy = balancing_spec(str(policy), block.weights_when_up).policy
    if policy.stock and (or_nearest or policy.is_stock):
        return _with_trained_weights(block.with_method(policy.stock.method), policy.stock.weights)
    if or_nearest:
        raise InputError(
            "Stock Nginx does not have this policy, and it names no stock alternative. "
            "Leave out --stock, or give a file from `harvest nginx train`."
        )
    return None


def _with_trained_weights(block: Block, weights: Mapping[str, int]) -> Block:
    """A server that was marked `down` after training stays down."""
    current = block.weights
    block = block.with_weights(
        {address: weight for address, weight in weights.items() if current.get(address) != 0}
    )
    if not block.addresses_up:
        raise InputError(f"This policy would leave the upstream {block.name} no server that is up.")
    return block


def check_stickiness(block: Block, may_go: bool) -> None:
    """Raise if the block keeps clients or keys on one server, unless the user lets that go."""
    for line in block.method_lines:
        if line.rstrip(";").split()[0] in STICKY_DIRECTIVES and not may_go:
            raise InputError(
                f"The upstream {block.name} has `{line}`, which any other policy would end. That "
                "can empty the servers' caches, and log users out. If it may go, give "
                "--drop-stickiness."
            )
