"""`harvest nginx explore`: random weights for a while, so that a log shows uneven loads.

This is section 5 of "Harvesting Randomness to Optimize Distributed Systems".
"""

import math
import time
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np

from harvest.balancing.deploy import timer
from harvest.balancing.deploy.blocks import LUA, Block, Undo
from harvest.balancing.deploy.change import Change, changing
from harvest.balancing.deploy.export import lua_notes, set_policy
from harvest.balancing.deploy.folder import exploration_text
from harvest.balancing.deploy.include import TimedChange
from harvest.balancing.deploy.policies import check_stickiness, equivalent_policy, for_servers
from harvest.balancing.log.nginx_config import read_config
from harvest.balancing.policy import catalogue
from harvest.balancing.policy.format import RandomWeights
from harvest.core.errors import InputError

# Weights are whole numbers, so they are multiplied by this to be drawn finely.
WEIGHT_STEPS = 100
MOST_SPREAD = 1000
MOST_SECONDS = 7 * 86400


class Explored(TypedDict):
    """What `explore` wrote. It `ends` at that many seconds since the epoch."""

    upstream: str
    include: str
    ends: int
    notes: list[str]
    shares: NotRequired[dict[str, float]]
    lua: NotRequired[str]


def explore(
    conf: str | Path,
    out: str | Path,
    *,
    upstream: str | None = None,
    spread: float = 2,
    seconds: float = 3600,
    lua: bool = False,
    every: int = 100,
    seed: int | None = None,
    own_hooks: bool = False,
    drop_stickiness: bool = False,
) -> Explored:
    """Write an include that multiplies each server's weight by a random factor from 1 to `spread`.

    For stock Nginx it holds one draw: call again and reload for the next. With `lua`, the
    balancer redraws `every` so many requests by itself. After `seconds`, what ran before is back.
    """
    if not 1 <= spread <= MOST_SPREAD or every < 1:
        raise InputError(f"--spread is from 1 to {MOST_SPREAD}, and --every is at least 1.")
    if not 0 < seconds <= MOST_SECONDS:
        raise InputError(f"--seconds is above 0, and at most {MOST_SECONDS}, which is a week.")
    config = read_config(conf)
    group = config.upstream(upstream, conf)
    ends = math.ceil(time.time() + seconds)
    written = Explored(upstream=group.name, include=str(out), ends=ends, notes=[])

    with changing(Path(out), config) as change:
        source = change.source_block(group)
        running = change.running_block(group)
        check_stickiness(source, drop_stickiness)
        check_stickiness(running, drop_stickiness)
        source.require_addresses()
        if len(source.addresses_up) < 2:
            raise InputError(f"The upstream {group.name} has no two servers to share traffic.")

        if lua:
            _explore_in_lua(
                change, source, running, RandomWeights(every=every, spread=spread), ends
            )
            written["lua"] = str(change.include.folder.path)
            change.notes += lua_notes(change.surroundings.config.upstreams.get(group.name))
        else:
            block = _draw_weights(source, spread, seed)
            _put_until(change, block, running, ends)
            total = sum(block.weights.values())
            written["shares"] = {
                address: weight / total for address, weight in block.weights.items() if weight
            }
        change.choose_hooks(own_hooks)
        change.commit()

    written["notes"] = [*change.notes, _arrange_end(change, group.name, ends)]
    return written


def _draw_weights(block: Block, spread: float, seed: int | None) -> Block:
    up = {address: weight for address, weight in block.weights.items() if weight}
    draws = np.random.default_rng(seed).random(len(up))
    weights = {
        address: round(WEIGHT_STEPS * weight * spread**draw)
        for (address, weight), draw in zip(up.items(), draws, strict=True)
    }
    return block.with_method("random").with_weights(weights)


def _explore_in_lua(
    change: Change, source: Block, running: Block, rule: RandomWeights, ends: int
) -> None:
    """Give the balancer a policy to go back to, and one that stands in for it until the end."""
    block = source.with_method(LUA)
    weights = block.weights_when_up
    folder = change.include.folder
    if running.method == LUA:
        change.put(block, in_place_of=running)
    elif equivalent := equivalent_policy(running, block):
        set_policy(change, block, equivalent, running)
        change.put(block, in_place_of=running)
    else:
        set_policy(change, block, for_servers(catalogue.round_robin(weights), weights), running)
        _put_until(change, block, running, ends)

    policy = for_servers(catalogue.weighted_random(weights), weights)
    text = policy.model_copy(update={"rule": rule}).text()
    change.files[folder.exploration(block.name)] = exploration_text(text, ends)


def _put_until(change: Change, block: Block, running: Block, ends: int) -> None:
    """Put a block in the include for a while, without losing the way back from the one it hides."""
    change.put(block, in_place_of=block)
    if undo := Undo.between(running, block):
        change.include.history.exploring[block.name] = TimedChange(ends=ends, undo=undo)


def _arrange_end(change: Change, name: str, ends: int) -> str:
    """Start the timer, unless the Lua balancer needs none. Returns what will happen, in words."""
    when = time.strftime("%H:%M:%S %Z on %Y-%m-%d", time.localtime(ends))
    if name not in change.include.history.exploring:
        return f"At {when} the balancer goes back to the policy that ran before."
    surroundings = change.surroundings
    if surroundings.pid_file() is None:
        timer.start(change.include.path, name, ends, config=None)
        return (
            f"At {when} a background process puts the old block back in the include. It cannot "
            "find Nginx without a whole config that has a `pid` line, so reload Nginx then."
        )
    timer.start(change.include.path, name, ends, config=surroundings.config.files[0])
    return f"At {when} a background process puts the old block back, and reloads Nginx."
