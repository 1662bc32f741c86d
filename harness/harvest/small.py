"""This is the API for learning when to move jobs between machines, by the method called SMALL.

It takes a table of the machines' utilisations, and of how long jobs took on them.
"""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

import pandas as pd

from harvest.balancing.policy.format import BalancingPolicy
from harvest.core.errors import InputError
from harvest.migration.comparator import learn_indices
from harvest.migration.policy import LoadIndices
from harvest.migration.replay import Delays, cases_for
from harvest.migration.rules import as_policy
from harvest.migration.saved import Trained
from harvest.migration.scoring import Sample, baselines
from harvest.migration.tuning import FEWEST_TESTS, TESTS, learn_rules
from harvest.migration.utilisation import Columns, read_measurements
from harvest.tables.reader import Source

__all__ = ["Columns", "Delays", "Result", "Trained", "evaluate", "train"]


class Summary(TypedDict):
    """This is a result as JSON."""

    sites: list[str]
    resources: list[str]
    results: list[dict[Hashable, object]]
    comparisons: list[dict[Hashable, object]]
    notes: list[str]


@dataclass(frozen=True)
class Result:
    """A result is load indices and a policy, with their scores on a table.

    `results` has a row for this policy and for each rival. `comparisons` says how often the index,
    or one utilisation as it stands, picks the faster of two sites. `low` and `high` are the ends of
    95% intervals. `unbeaten` names the row that must stay, if this policy is not surely faster:
    "local" or "running".
    """

    indices: LoadIndices
    policy: BalancingPolicy
    results: pd.DataFrame
    comparisons: pd.DataFrame
    notes: list[str]
    unbeaten: str | None = None

    @property
    def better(self) -> bool:
        """This says whether the policy is surely faster than what runs."""
        return self.unbeaten is None

    def save_if_better(self, indices: Path, policy: Path) -> None:
        """Write both files if the policy is `better`, and add a note on what was done."""
        if self.better:
            Trained(self.indices, self.policy).save(indices, policy)
            self.notes.append(f"The policy is in {policy}, and the load indices in {indices}.")
            return
        rival = "never moving them" if self.unbeaten == "local" else "the earlier policy"
        self.notes.append(
            f"The table does not show that the learned policy runs jobs faster than {rival}, "
            f"so {policy} and {indices} were not written."
        )

    def summary(self) -> Summary:
        """Return what `--json` prints."""
        return Summary(
            sites=list(self.indices.sites),
            resources=list(self.indices.resources),
            results=self.results.to_dict("records"),
            comparisons=self.comparisons.to_dict("records"),
            notes=self.notes,
        )


def train(
    table: Source,
    *,
    delays: Delays | None = None,
    holdout: float = 0.3,
    tests: int = TESTS,
    home: str = "arg_site",
    seed: int = 0,
    columns: Columns | None = None,
    running: Trained | None = None,
) -> Result:
    """Learn from the table's first load patterns, and score on the last `holdout` of them.

    `home` is the Nginx variable that names the site at which a job arrived. `running` is from an
    earlier training, which the new one must beat as well as never moving a job.
    """
    delays = delays or Delays()
    home = home.removeprefix("$").lower()
    if not re.fullmatch("[a-z0-9_]+", home):
        raise InputError(f"--home is an Nginx variable, such as arg_site, and {home!r} is not.")
    if tests < FEWEST_TESTS or seed < 0:
        raise InputError(f"--tests is at least {FEWEST_TESTS}, and --seed at least 0.")
    earlier, later = read_measurements(table, columns).split(holdout)
    training = Sample(earlier)
    held_out = Sample(later)

    indices = learn_indices(earlier, seed)
    cases = cases_for(indices, earlier, training.runs, delays, seed)
    policy = as_policy(learn_rules(cases, tests, seed), earlier.sites, home)

    result = _score(Trained(indices, policy), held_out, delays, running)
    result.notes.insert(0, f"Learned from the table's first {len(earlier.runs):,} runs.")
    return result


def evaluate(
    table: Source,
    indices: LoadIndices | str | Path,
    policy: BalancingPolicy | str | Path,
    *,
    delays: Delays | None = None,
    columns: Columns | None = None,
) -> Result:
    """Score what `train` learned on another table, or under other delays."""
    trained = Trained.load(indices, policy)
    columns = replace(columns or Columns(), resources=tuple(trained.indices.resources))
    measured = trained.aligned(read_measurements(table, columns))
    return _score(trained, Sample(measured), delays or Delays())


def _score(
    trained: Trained, sample: Sample, delays: Delays, running: Trained | None = None
) -> Result:
    notes = [f"Scored on {len(sample):,} runs, as if each job were the only one being moved."]
    if sample.left_out:
        notes.append(f"Left out {sample.left_out:,} runs of jobs that did not run on every site.")
    cases, learned = sample.replay(trained, delays)
    outcomes = baselines(cases)
    to_beat = ["local"]
    if running:
        try:
            _, outcomes["running"] = sample.replay(running, delays)
        except InputError:
            notes.append("The earlier policy is for other sites or utilisations than these.")
        else:
            # Nothing is lost by replacing a policy with one that places every job as it does.
            if (outcomes["running"].seconds != learned.seconds).any():
                to_beat.append("running")
    outcomes["learned"] = learned
    outcomes["best_possible"] = cases.best_possible()

    unbeaten = [name for name in to_beat if not sample.surely_faster(learned, outcomes[name])]
    return Result(
        indices=trained.indices,
        policy=trained.policy,
        results=pd.DataFrame([sample.score_policy(name, own) for name, own in outcomes.items()]),
        comparisons=pd.DataFrame(sample.score_measures(cases)),
        notes=notes,
        unbeaten=unbeaten[0] if unbeaten else None,
    )
