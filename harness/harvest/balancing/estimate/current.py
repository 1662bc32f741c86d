"""Finds the policy that an upstream runs today, which any other has to beat."""

from pathlib import Path

from harvest.balancing.estimate.candidates import Candidate, Candidates
from harvest.balancing.log.nginx_config import Upstream, read_config
from harvest.balancing.policy.format import BalancingPolicy
from harvest.balancing.policy.specs import BALANCERS, CHOICES
from harvest.core.errors import InputError
from harvest.core.specs import policy_file

# The name, in an answer, of the policy that Harvest's Lua balancer runs.
DEPLOYED = "deployed"


def current_candidate(candidates: Candidates) -> Candidate | None:
    """Return what runs today, or None if it cannot be replayed. The log then speaks for it."""
    upstream = candidates.log.upstream
    if upstream.stickiness:
        return None
    try:
        if upstream.method in BALANCERS:
            return candidates.stock(upstream.method)
        policy = _deployed_policy(upstream)
        if policy and set(policy.variables) <= set(candidates.log.log.features):
            return candidates.lua(DEPLOYED, policy)
    except InputError:
        # It is for other servers than the log's, or reads what no log has.
        return None
    return None


def deployed_variables(conf: str | Path | None, upstream: str | None) -> list[str]:
    """Return the variables that must be read from the log to replay the deployed policy."""
    # A pipe can be read only once, and the log's reader needs it.
    if conf is None or not Path(conf).is_file():
        return []
    upstreams = read_config(conf).upstreams
    variables = []
    for name, group in upstreams.items():
        if upstream in (None, name) and (policy := _deployed_policy(group)):
            variables += policy.variables
    return variables


def _deployed_policy(upstream: Upstream) -> BalancingPolicy | None:
    if upstream.policy_path is None:
        return None
    try:
        return policy_file(str(upstream.policy_path), BalancingPolicy, CHOICES)
    except (InputError, PermissionError):
        return None
