"""This module has what `harvest.wait` returns: estimates, facts about the log, and notes."""

from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np

from harvest.bandits.improvement import save_if_better
from harvest.bandits.policy import TablePolicy
from harvest.core.estimates import Evaluation
from harvest.waiting.downtime import Policy, WaitStudy


class WaitFacts(TypedDict):
    """These are the `facts` of an answer: what the scored incidents were like.

    Times are in `unit`, which is "s", or None if the table named no unit. `learned_waits` has the
    share of incidents to which the learned policy gives each wait.
    """

    incidents: int
    came_back: int
    unit: str | None
    table_unit: str | None
    longest_wait: float
    logged_mean: float
    logged_total: float
    weighted: bool
    context: list[str]
    learned_waits: NotRequired[dict[str, float]]


@dataclass(frozen=True)
class Waiting(Evaluation):
    """This is an evaluation of waits, with the `policy` that was learned if incidents were enough.

    The policy is `better` if it surely beats the logged waits, and any saved policy too.
    """

    policy: TablePolicy | None = None
    better: bool = False

    def save_if_better(self, path: Path) -> None:
        """Write the policy's file if it is `better`, and add a note on what was done."""
        if self.policy is None:
            self.notes.append(f"No policy was learned, so {path} was not written.")
        else:
            self.notes.append(save_if_better(self.policy, self.better, path))


def describe(study: WaitStudy, learned: Policy | None) -> WaitFacts:
    """Gather the facts about a study's log, and about the learned policy if there is one."""
    log = study.log
    facts = WaitFacts(
        incidents=len(log),
        came_back=int(log.came_back.sum()),
        unit="s" if log.unit else None,
        table_unit=log.unit,
        longest_wait=log.longest,
        logged_mean=float(log.downtime.mean()),
        logged_total=float(log.downtime.sum()),
        weighted=bool((log.weight != 1).any()),
        context=log.context.columns,
    )
    if learned is not None:
        waits, counts = np.unique(study.waits[learned], return_counts=True)
        shares = (counts / len(log)).tolist()
        facts["learned_waits"] = dict(zip(map(log.label, waits), shares, strict=True))
    return facts


def assumptions(study: WaitStudy) -> list[str]:
    """Write a note on each thing that the estimates rest on."""
    log = study.log
    notes = [
        f"No machine was given longer than {log.label(log.longest)}, "
        "so a longer wait cannot be known."
    ]
    if len(np.unique(log.ended[~log.came_back])) > 1:
        columns = study.groups.columns
        dependence = f", and depended on {', '.join(columns)}" if columns else ""
        notes.append(
            f"The logged waits varied{dependence}. Each outcome is weighted by its chance of being "
            "revealed, which is right unless something outside the context, such as an "
            "operator's hunch, steered both the wait and the recovery."
        )
    if missing := int(np.isnan(log.reboot).sum()):
        notes.append(
            f"{missing:,} machines that came back have no reboot cost. "
            "They are given that of like machines which were rebooted."
        )
    return notes
