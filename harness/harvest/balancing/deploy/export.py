"""`harvest nginx export`: a balancing policy as config for a user's own Nginx."""

from pathlib import Path
from typing import NotRequired, TypedDict

from harvest.balancing.deploy.balancer_socket import ask
from harvest.balancing.deploy.blocks import LUA, Block
from harvest.balancing.deploy.change import Change, changing
from harvest.balancing.deploy.folder import LuaFolder, read_if_there
from harvest.balancing.deploy.policies import (
    Spec,
    check_stickiness,
    equivalent_policy,
    policy_for,
    stock_block,
)
from harvest.balancing.log.nginx_config import Upstream, read_config
from harvest.balancing.policy.format import BalancingPolicy
from harvest.balancing.policy.programs import known_servers
from harvest.balancing.policy.specs import GUARDED, GUARDED_NAMES
from harvest.core.errors import RunError


class Exported(TypedDict):
    """What an export wrote. The last three keys are for the Lua balancer."""

    upstream: str
    include: str
    method: str
    block: list[str]
    notes: list[str]
    lua: NotRequired[str]
    socket: NotRequired[str]
    unknown_servers: NotRequired[list[str]]


def export(
    policy: Spec,
    *,
    conf: str | Path,
    out: str | Path,
    upstream: str | None = None,
    lua: bool | None = None,
    own_hooks: bool = False,
    drop_stickiness: bool = False,
) -> Exported:
    """Write an include that takes the place of an upstream block.

    With `lua` false it holds the best stock directive and weights, and with `lua` true the Lua
    balancer. By default it uses Lua only for a policy that stock Nginx does not have.
    """
    config = read_config(conf)
    group = config.upstream(upstream, conf)
    with changing(Path(out), config) as change:
        source = change.source_block(group)
        running = change.running_block(group)
        check_stickiness(source, drop_stickiness)
        check_stickiness(running, drop_stickiness)

        block = None if lua else stock_block(policy, source, or_nearest=lua is False)
        lua_policy = None
        if block is None:
            block = source.with_method(LUA)
            lua_policy = policy_for(policy, block.weights_when_up)
            set_policy(change, block, lua_policy, running)
        change.put(block, in_place_of=running)
        change.choose_hooks(own_hooks)
        change.commit()

    written = Exported(
        upstream=block.name,
        include=str(out),
        method=block.method,
        block=list(block.lines()),
        notes=change.notes,
    )
    if lua_policy:
        _describe_lua(written, change, block, lua_policy)
    elif block.method != running.method and GUARDED + block.method in GUARDED_NAMES:
        written["notes"].append(
            f"Under stock {block.method}, a server that fails at once draws more of the traffic. "
            f"{GUARDED}{block.method} guards against that, and needs Lua."
        )
    return written


def set_policy(change: Change, block: Block, policy: BalancingPolicy, running: Block) -> None:
    """Give a Lua block its policy's file, and keep what is `running` today for a rollback."""
    folder = change.include.folder
    name = running.name
    if running.method == LUA:
        candidates = [_running_policy(folder, name), read_if_there(folder.previous(name))]
    else:
        equivalent = equivalent_policy(running, block)
        candidates = [equivalent.text() if equivalent else None]
    different = [text for text in candidates if text and text != policy.text()]
    change.files[folder.previous(name)] = different[0] if different else None
    change.files[folder.policy(name)] = policy.text()


def _running_policy(folder: LuaFolder, upstream: str) -> str | None:
    """The file may be an export that was never loaded, so Nginx is asked first."""
    stored = read_if_there(folder.policy(upstream))
    try:
        state = ask(folder, upstream)
    except RunError:
        return stored
    return stored if state.exploration_ends else state.policy


def _describe_lua(written: Exported, change: Change, block: Block, policy: BalancingPolicy) -> None:
    folder = change.include.folder
    unknown = sorted(set(block.addresses) - set(known_servers(policy, block.addresses)))
    written["lua"] = str(folder.path)
    written["socket"] = str(folder.socket)
    written["unknown_servers"] = unknown
    for address in unknown:
        written["notes"].append(f"The policy does not know {address}: least connections applies.")
    written["notes"] += lua_notes(change.surroundings.config.upstreams.get(block.name))


def lua_notes(upstream: Upstream | None) -> list[str]:
    """What the Lua balancer needs and costs on an upstream."""
    notes = ["It needs Nginx's Lua module, and lua-cjson."]
    if upstream and upstream.resumes_tls:
        notes.append(
            "Under Lua, Nginx cannot resume TLS sessions with these servers, so each new "
            "connection takes a full handshake. `keepalive` in the block makes those rare."
        )
    return notes
