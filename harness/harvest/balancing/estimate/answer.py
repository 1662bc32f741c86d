"""The answer to a question about an upstream's balancing policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NotRequired, TypedDict

from harvest.balancing.estimate.advice import Advice
from harvest.balancing.estimate.candidates import Candidate
from harvest.balancing.estimate.current import DEPLOYED
from harvest.balancing.fit.description import ModelDescription
from harvest.core.estimates import Evaluation, Json


class UpstreamFacts(TypedDict):
    """What an answer says of the log and of the question. These are keys of its JSON."""

    upstream: str
    method: str
    decisions: int
    logged_mean: float
    traffic: float
    without: list[str]
    # The directive that keeps clients on one server, if there is one.
    stickiness: NotRequired[str]
    # What the replay learned of the servers.
    replay: NotRequired[ModelDescription]
    # Where the logging policy's probabilities came from.
    probabilities: NotRequired[str]
    # How many earlier decisions a policy was learned from.
    trained_on: NotRequired[int]


@dataclass(frozen=True)
class UpstreamEvaluation(Evaluation):
    """Estimates of balancing policies, with advice on whether to change to one."""

    facts: UpstreamFacts
    advice: Advice
    # The policies that were estimated in the Lua balancer. The rest are stock directives.
    in_lua: list[str]

    def summary(self) -> Json:
        current = self.advice.current
        change = self.advice.change
        return super().summary() | {
            "export": change.policy if change else None,
            "current": current.row() if current else None,
            "in_lua": self.in_lua,
        }


def names_in_lua(candidates: Sequence[Candidate], advice: Advice) -> list[str]:
    """Return which of these policies, and of those in the advice, run in Lua."""
    names = [candidate.spec for candidate in candidates if candidate.in_lua]
    if advice.current and advice.current.policy == DEPLOYED:
        names.append(DEPLOYED)
    if advice.change and advice.in_lua and advice.change.policy not in names:
        names.append(advice.change.policy)
    return names
