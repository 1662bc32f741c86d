"""Puts advice about an upstream into an operator's words."""

import re
import shlex

from harvest.balancing.estimate.answer import UpstreamEvaluation
from harvest.balancing.estimate.current import DEPLOYED
from harvest.core.estimates import Estimate

# A SPEC with more weights than this is too long to read.
MOST_WEIGHTS_SHOWN = 6
# A change in the share of failed requests is worth a mention from this size.
NOTABLE_ERRORS = 0.005
RISK = "a server that fails at once has no open connections, so it would draw more of the traffic"


def headline(found: UpstreamEvaluation, change: str) -> str:
    """Return the finding in a sentence or two. `change` is what to call the advised policy."""
    advice = found.advice
    if advice.stickiness:
        return f"Keep `{advice.stickiness}`: any other policy would end the upstream's stickiness."
    if advice.change is None:
        if advice.current and advice.current.verdict == "overloaded":
            return "What runs today would be overloaded, and the log supports no other policy."
        return f"Keep {_what_runs(found)}: the log shows nothing that is clearly better."
    return f"Recommended: {change}. {_promise(found, advice.change)}"


def how_to_export(found: UpstreamEvaluation, spec: str) -> str:
    """Return the command that puts a policy in place."""
    command = f"harvest nginx export {shlex.quote(spec)} --conf CONF --out INCLUDE"
    if "stickiness" in found.facts:
        command += " --drop-stickiness"
    return f"To use it: {command}"


def cautions(found: UpstreamEvaluation) -> list[str]:
    """Return what the advised change needs or risks, and what could be done instead."""
    advice = found.advice
    if advice.stickiness:
        return [
            "That can empty the servers' caches, and log users out. If stickiness may go, give "
            "--drop-stickiness."
        ]
    notes = []
    if advice.unguarded:
        notes.append(f"It has no guard: {RISK}.")
    elif advice.in_lua:
        notes.append("It runs in Harvest's Lua balancer, so it needs Nginx's Lua module.")
    if stock := advice.without_lua:
        note = f"Without Lua, {readable(stock.policy)} would give {stock.mean:.3f} s."
        if advice.without_lua_is_unguarded:
            note += f" It has no guard: {RISK}."
        notes.append(note)
    return notes


def readable(spec: str) -> str:
    """Return a SPEC, without its weights if they are many."""
    return spec if spec.count("=") <= MOST_WEIGHTS_SHOWN else without_weights(spec)


def without_weights(spec: str) -> str:
    """Return a SPEC in a form that fits a table's cell."""
    return re.sub(":.*", ", weighted", spec)


def _promise(found: UpstreamEvaluation, change: Estimate) -> str:
    current = found.advice.current
    promise = f"Mean latency would be {change.mean:.3f} s"
    if current is None:
        return f"{promise}, against {found.facts['logged_mean']:.3f} s in the log."
    if current.mean is None:
        return f"{promise}, where {_what_runs(found)} would be overloaded."
    promise += f", against {current.mean:.3f} s under {_what_runs(found)}."
    errors_before = current.error_rate or 0
    errors_after = change.error_rate or 0
    if abs(errors_after - errors_before) >= NOTABLE_ERRORS:
        promise += f" {errors_after:.1%} of requests would fail, against {errors_before:.1%}."
    return promise


def _what_runs(found: UpstreamEvaluation) -> str:
    current = found.advice.current
    if current and current.policy == DEPLOYED:
        return "the deployed policy"
    if current and current.policy == found.facts["method"]:
        return current.policy
    return "the policy that runs today"
