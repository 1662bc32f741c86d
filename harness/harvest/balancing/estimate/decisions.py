"""An upstream's log as bandit decisions: their context, and the chance of each choice."""

import re

import numpy as np
import polars as pl

from harvest.balancing.log.nginx_requests import feature_column
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.bandits import propensities
from harvest.bandits.decisions import Decisions
from harvest.bandits.propensities import Propensities

SERVER_ERROR = 500
NOT_COIN_FLIPS = {
    "round_robin": "Round robin takes turns",
    "least_conn": "least_conn follows the open connections",
    "least_time": "least_time follows recent latencies",
}
_PATH_VARIABLES = {"uri", "request_uri", "request", "document_uri", "request_method"}


def as_decisions(log: UpstreamLog) -> Decisions:
    """A hash is as good as a draw only to someone who does not see what was hashed."""
    hashed = set(re.findall(r"\$\{?(\w+)", log.upstream.hash_key.lower()))
    if hashed & {"args", "query_string", "request_uri", "request"}:
        hashed |= {name for name in log.log.features if name.startswith("arg_")}
    if hashed & {"remote_addr", "binary_remote_addr"}:
        hashed |= {"remote_addr", "binary_remote_addr"}
    names = [feature_column(name) for name in log.log.features if name not in hashed]
    names += [] if hashed & _PATH_VARIABLES else ["class"]
    loads = pl.from_numpy(log.connections, [f"open at {s}" for s in log.servers], orient="row")
    return Decisions(
        actions=log.servers,
        action=log.decisions["server"].to_numpy().astype(np.intp),
        cost=log.decisions["latency"].to_numpy(),
        context=loads.hstack(log.decisions.select(names).cast(pl.String)),
    )


def propensity_source(log: UpstreamLog) -> tuple[str, str]:
    """Where the probabilities will come from, and why. Fits nothing."""
    method = log.upstream.method
    if not log.decisions["propensity"].has_nulls():
        return "log", "Probabilities come from the log."
    if method in NOT_COIN_FLIPS:
        return "none", (
            f"{NOT_COIN_FLIPS[method]}. That is not a coin flip, so its choices have no "
            "probabilities, and ips, snips and dr cannot be used on this log."
        )
    if method == "random":
        if propensities.shares_fit(log.decisions["server"].to_numpy(), _configured_shares(log)):
            return "config", (
                "Probabilities come from the weights of `random` in the config, "
                "and the log's traffic shares agree with them."
            )
        return "regression", (
            "The log's traffic shares do not match the weights in the config, so those are not "
            "the probabilities: max_fails took servers out, or the config has changed."
        )
    if log.upstream.hash_key:
        return "regression", (
            f"Hashing counts as random here, as the context leaves out {log.upstream.hash_key}. "
            "That holds if no few keys make up much of the traffic. The log has no probabilities."
        )
    return "regression", "Neither the log nor the config gives probabilities."


def find_propensities(log: UpstreamLog, decisions: Decisions) -> Propensities:
    source, why = propensity_source(log)
    if source == "log":
        return propensities.from_log(decisions, log.decisions["propensity"].to_numpy())
    taken = propensities.taken_actions(decisions)
    if source == "config":
        return Propensities(source, why, _configured_shares(log)[decisions.action], taken)
    if source == "regression":
        fitted = propensities.from_regression(_with_recent_failures(log, decisions), why)
        if log.upstream.method != "unknown" or not _takes_turns(log):
            return fitted
        why = "The servers take turns in this log, as in round robin. That is not a coin flip."
    return Propensities("none", why, None, taken)


def _configured_shares(log: UpstreamLog) -> np.ndarray:
    weights = np.array([s.weight * (not s.down and not s.backup) for s in log.upstream.servers])
    return np.asarray(weights / (weights.sum() or 1))


def _takes_turns(log: UpstreamLog) -> bool:
    """Draws repeat the last server as often as their shares predict. Turns seldom do."""
    server = log.decisions["server"].to_numpy()
    expected = ((np.bincount(server) / len(server)) ** 2).sum() * (len(server) - 1)
    repeats = (server[1:] == server[:-1]).sum()
    return bool(repeats < min(0.8 * expected, expected - propensities.SIGNIFICANT * expected**0.5))


def _with_recent_failures(log: UpstreamLog, decisions: Decisions) -> Decisions:
    """Lets the regression see when max_fails may have had a server out."""
    sent, columns = log.clock(log.decisions, "sent"), []
    failures = log.attempts.filter(pl.col("status") >= 500)
    for (index,), failed in failures.partition_by("server", as_dict=True).items():
        times = np.sort(np.append(log.clock(failed, "end"), 0))
        since = (sent - times[times.searchsorted(sent) - 1]) / 1000
        columns.append(
            pl.Series(f"out {index}", since <= log.upstream.servers[index].fail_timeout + 0.5)
        )
    return Decisions(
        decisions.actions, decisions.action, decisions.cost, decisions.context.hstack(columns)
    )
