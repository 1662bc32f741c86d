"""`harvest nginx deploy`: swaps the policy of a running Lua balancer, or goes back one change."""

import json
import os
from pathlib import Path
from typing import TypedDict

from harvest.balancing.deploy.balancer_socket import (
    BalancerState,
    NotRunningError,
    ServerState,
    ask,
)
from harvest.balancing.deploy.blocks import LUA
from harvest.balancing.deploy.change import Change, changing, locked
from harvest.balancing.deploy.folder import LuaFolder, read_if_there
from harvest.balancing.deploy.include import Include
from harvest.balancing.deploy.policies import Spec, equivalent_policy, policy_for
from harvest.balancing.policy.format import BalancingPolicy
from harvest.balancing.policy.programs import known_servers
from harvest.core.errors import InputError
from harvest.core.files import write_together


class Deployed(TypedDict):
    """What runs after a deployment.

    With `needs_reload`, only the files have changed, so there is no `policy` and no `servers`.
    """

    upstream: str
    changed: bool
    needs_reload: bool
    policy: dict[str, object] | None
    servers: list[ServerState]
    exploration_ends: int | None


def deploy(
    policy: Spec | None = None,
    *,
    to: str | Path,
    upstream: str | None = None,
    rollback: bool = False,
) -> Deployed:
    """Swap the policy of the Nginx that runs the include `to`, or go back to the one before.

    With neither, only report its state. A swap outlasts reloads and restarts.
    """
    if policy is not None and rollback:
        raise InputError("Give a policy or --rollback, not both.")
    include = Include.read(Path(to))
    name = _choose_upstream(include, upstream, rollback)
    if rollback:
        with changing(Path(to)) as change:
            return _roll_back(change, name)
    if policy is None:
        return _report(name, ask(include.folder, name), changed=False)
    with locked(include.path.resolve().parent):
        return swap(include.folder, name, policy_for(policy, include.blocks[name].weights_when_up))


def _choose_upstream(include: Include, name: str | None, rollback: bool) -> str:
    in_lua = [block.name for block in include.blocks.values() if block.method == LUA]
    names = list(include.blocks) if rollback else in_lua
    if not names:
        raise InputError(
            f"{include.path} has no Lua balancer. Export with --lua, and reload Nginx."
        )
    if not name and len(names) == 1:
        return names[0]
    if name is None or name not in names:
        raise InputError(f"Give --upstream one of those in {include.path}: {', '.join(names)}.")
    return name


def swap(folder: LuaFolder, upstream: str, policy: BalancingPolicy) -> Deployed:
    """Run a policy at once, and keep the one that it replaces for a rollback."""
    before = ask(folder, upstream)
    known_servers(policy, [server["server"] for server in before.servers])
    replaced = read_if_there(folder.policy(upstream)) if before.exploration_ends else before.policy
    after = _run_and_store(folder, upstream, before, policy.text(), replaced)
    return _report(upstream, after, changed=after.policy != before.policy)


def _run_and_store(
    folder: LuaFolder, upstream: str, before: BalancerState, policy: str, replaced: str | None
) -> BalancerState:
    """Nginx is asked first, so the files never hold a policy that it refused."""
    after = ask(folder, upstream, policy)
    try:
        _store(folder, upstream, policy, replaced)
    except OSError:
        # An exploration that was put back would never end.
        standing = replaced if before.exploration_ends else before.policy
        ask(folder, upstream, standing)
        raise
    return after


def _store(folder: LuaFolder, upstream: str, policy: str, replaced: str | None) -> None:
    current = folder.policy(upstream)
    previous = folder.previous(upstream)
    files = {}
    if replaced and replaced != policy:
        files[previous] = replaced
    if read_if_there(current) != policy:
        files[current] = policy

    is_exchange = files == {current: read_if_there(previous), previous: read_if_there(current)}
    if is_exchange and not current.is_symlink() and not previous.is_symlink():
        _exchange(current, previous)
    else:
        write_together(files)
    folder.exploration(upstream).unlink(missing_ok=True)


def _exchange(current: Path, previous: Path) -> None:
    """Swap two files' names. That takes no room, so a rollback works on a full disk."""
    kept = current.stat()
    os.chown(previous, kept.st_uid, kept.st_gid)
    previous.chmod(kept.st_mode)
    spare = current.with_name(f".{current.name}.spare")
    spare.unlink(missing_ok=True)
    spare.hardlink_to(current)
    previous.replace(current)
    spare.replace(previous)


def _roll_back(change: Change, name: str) -> Deployed:
    """Undo the latest change: an exploration, or else a swap, or else an export."""
    include = change.include
    block = include.blocks[name]
    if name in include.history.exploring:
        end_exploration(change, name)
        return _awaiting_reload(name)
    if block.method == LUA and (deployed := _roll_back_policy(include, name)):
        return deployed
    if name not in include.history.before:
        raise InputError(f"The upstream {name} has had only one policy, so none to go back to.")
    change.put(include.history.before[name].apply(block), in_place_of=block)
    # The way back is now to this block, and not to an older policy.
    change.files[include.folder.previous(name)] = None
    change.commit()
    return _awaiting_reload(name)


def _roll_back_policy(include: Include, name: str) -> Deployed | None:
    """Go back to the Lua balancer's earlier policy. Returns None if the block must change."""
    folder = include.folder
    stored = read_if_there(folder.policy(name))
    target = stored if folder.is_exploring(name) else read_if_there(folder.previous(name))
    if target is None or (target == stored and not folder.is_exploring(name)):
        return None
    try:
        before = ask(folder, name)
    except NotRunningError:
        # A first rollout may have failed for want of Lua, and then only the stock block will do.
        if target == _stock_policy_before(include, name):
            return None
        _store(folder, name, target, replaced=stored)
        return _awaiting_reload(name)
    return _report(name, _run_and_store(folder, name, before, target, stored), changed=True)


def _stock_policy_before(include: Include, name: str) -> str | None:
    undo = include.history.before.get(name)
    block = include.blocks[name]
    policy = equivalent_policy(undo.apply(block), block) if undo else None
    return policy.text() if policy else None


def end_exploration(change: Change, name: str) -> None:
    """Put a block back as it was before it was explored."""
    block = change.include.standing_block(name)
    change.put(block, in_place_of=block)
    change.commit()


def _report(upstream: str, state: BalancerState, changed: bool) -> Deployed:
    policy = json.loads(state.policy)
    for server in state.servers:
        server["known"] = "servers" not in policy or server["server"] in policy["servers"]
    return Deployed(
        upstream=upstream,
        changed=changed,
        needs_reload=False,
        policy=policy,
        servers=state.servers,
        exploration_ends=state.exploration_ends,
    )


def _awaiting_reload(upstream: str) -> Deployed:
    return Deployed(
        upstream=upstream,
        changed=True,
        needs_reload=True,
        policy=None,
        servers=[],
        exploration_ends=None,
    )
