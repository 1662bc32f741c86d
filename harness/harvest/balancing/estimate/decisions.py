"""An upstream's log as bandit decisions: their context, and the chance that each choice had.

That chance is its propensity. It is known only if the logging policy drew its choices at random.
"""

import re
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from harvest.balancing.log.schema import feature_column
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.bandits import propensities
from harvest.bandits.decisions import Decisions
from harvest.bandits.propensities import Propensities
from harvest.core.arrays import Floats

# An attempt with this status or a higher one failed through the server's fault.
SERVER_ERROR = 500
NOT_COIN_FLIPS = {
    "round_robin": "Round robin takes turns",
    "least_conn": "least_conn follows the open connections",
    "least_time": "least_time follows recent latencies",
}
# The variables that give away a request's class, its arguments, and its client.
PATH_VARIABLES = {"uri", "request_uri", "request", "document_uri", "request_method"}
QUERY_VARIABLES = {"args", "query_string", "request_uri", "request"}
ADDRESS_VARIABLES = {"remote_addr", "binary_remote_addr"}
# Servers take turns if one follows itself less than this share as often as draws would have it.
RARE_REPEATS = 0.8
# Nginx counts fail_timeout in whole seconds, so it lasts this much longer on average.
TIMEOUT_ROUNDING = 0.5


class PropensitySource(NamedTuple):
    """Where a log's propensities come from, and why, in words for the user."""

    name: Literal["log", "config", "regression", "none"]
    explanation: str


def as_decisions(log: UpstreamLog) -> Decisions:
    """Return each request's first choice of server, with the open connections as its context."""
    # A hash is as good as a draw only to someone who does not see what was hashed.
    hashed = _hashed_variables(log)
    columns = [feature_column(name) for name in log.log.features if name not in hashed]
    if not hashed & PATH_VARIABLES:
        columns.append("class")
    load_columns = [f"open at {server}" for server in log.servers]
    loads = pl.from_numpy(log.connections, load_columns, orient="row")
    return Decisions(
        actions=log.servers,
        action=log.decisions["server"].to_numpy().astype(np.intp),
        cost=log.decisions["latency"].to_numpy(),
        context=loads.hstack(log.decisions.select(columns).cast(pl.String)),
    )


def propensity_source(log: UpstreamLog) -> PropensitySource:
    """Return where the propensities would come from, without fitting anything."""
    method = log.upstream.method
    if not log.decisions["propensity"].has_nulls():
        return PropensitySource("log", "Probabilities come from the log.")
    if method in NOT_COIN_FLIPS:
        return PropensitySource(
            "none",
            f"{NOT_COIN_FLIPS[method]}. That is not a coin flip, so its choices have no "
            "probabilities, and ips, snips and dr cannot be used on this log.",
        )
    if method == "random":
        if propensities.shares_fit(log.decisions["server"].to_numpy(), _configured_shares(log)):
            return PropensitySource(
                "config",
                "Probabilities come from the weights of `random` in the config, "
                "and the log's traffic shares agree with them.",
            )
        return PropensitySource(
            "regression",
            "The log's traffic shares do not match the weights in the config, so those are not "
            "the probabilities: max_fails took servers out, or the config has changed.",
        )
    if log.upstream.hash_key:
        return PropensitySource(
            "regression",
            f"Hashing counts as random here, as the context leaves out {log.upstream.hash_key}. "
            "That holds if no few keys make up much of the traffic. The log has no probabilities.",
        )
    return PropensitySource("regression", "Neither the log nor the config gives probabilities.")


def find_propensities(log: UpstreamLog, decisions: Decisions) -> Propensities:
    """Return the chance that the logging policy gave to each of its choices, if that is known."""
    source = propensity_source(log)
    if source.name == "log":
        return propensities.from_log(decisions, log.decisions["propensity"].to_numpy())
    possible = propensities.taken_actions(decisions)
    if source.name == "config":
        chosen = _configured_shares(log)[decisions.action]
        return Propensities("config", source.explanation, chosen, possible)
    if source.name == "none":
        return Propensities("none", source.explanation, None, possible)
    if log.upstream.method == "unknown" and _takes_turns(log):
        why = "The servers take turns in this log, as in round robin. That is not a coin flip."
        return Propensities("none", why, None, possible)
    return propensities.from_regression(_with_recent_failures(log, decisions), source.explanation)


def _hashed_variables(log: UpstreamLog) -> set[str]:
    """Return the variables in the upstream's hash key, and those that give them away."""
    hashed = set(re.findall(r"\$\{?(\w+)", log.upstream.hash_key.lower()))
    if hashed & QUERY_VARIABLES:
        hashed |= {name for name in log.log.features if name.startswith("arg_")}
    if hashed & ADDRESS_VARIABLES:
        hashed |= ADDRESS_VARIABLES
    return hashed


def _configured_shares(log: UpstreamLog) -> Floats:
    servers = log.upstream.servers
    weights = np.array([0 if server.down or server.backup else server.weight for server in servers])
    return np.asarray(weights / (weights.sum() or 1))


def _takes_turns(log: UpstreamLog) -> bool:
    """Draws repeat the last server as often as their shares predict. Turns seldom do."""
    server = log.decisions["server"].to_numpy()
    shares = np.bincount(server) / len(server)
    expected = (shares**2).sum() * (len(server) - 1)
    repeats = (server[1:] == server[:-1]).sum()
    is_significant = repeats < expected - propensities.SIGNIFICANT * np.sqrt(expected)
    return bool(is_significant and repeats < RARE_REPEATS * expected)


def _with_recent_failures(log: UpstreamLog, decisions: Decisions) -> Decisions:
    """Add to the context whether max_fails may have had each server out, for the regression."""
    sent = log.clock(log.decisions, "sent")
    failures = log.attempts.filter(pl.col("status") >= SERVER_ERROR)
    columns = []
    for (server,), failed in failures.partition_by("server", as_dict=True).items():
        # With a failure at time 0, long before the log, every request has one before it.
        times = np.sort(np.append(log.clock(failed, "end"), 0))
        seconds_since = (sent - times[times.searchsorted(sent) - 1]) / 1000
        out_for = log.upstream.servers[server].fail_timeout + TIMEOUT_ROUNDING
        columns.append(pl.Series(f"out {server}", seconds_since <= out_for))
    context = decisions.context.hstack(columns)
    return Decisions(decisions.actions, decisions.action, decisions.cost, context)
