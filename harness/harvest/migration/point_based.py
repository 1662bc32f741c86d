"""Point-based learning improves one set of rules, a job at a time.

After each job it knows where that job would have ended soonest, and it moves each threshold that
stood in the way a little towards the index that it misjudged. The rules are those of Figure 12 of
"Population-Based Learning of Load Balancing Policies for a Distributed Computer System".
"""

import numpy as np

from harvest.core.arrays import Floats
from harvest.core.compiled import compiled
from harvest.migration.replay import Cases, fill_known_loads, time_taken
from harvest.migration.rules import ACCEPT_BELOW, LEAST, MARGIN, SEND_ABOVE


def refine_rules(
    rules: Floats, known: Cases, cases: np.ndarray, rate: float, random: np.random.Generator
) -> Floats:
    """Return the rules after learning from the cases with these numbers, at a learning `rate`."""
    refined = rules.copy()
    draws = random.random(len(cases))
    _learn(refined, known.own, known.remote, known.completion, known.migration, cases, draws, rate)
    return refined


@compiled
def _learn(
    rules: Floats,
    own: Floats,
    remote: Floats,
    completion: Floats,
    migration: float,
    cases: np.ndarray,
    draws: Floats,
    rate: float,
) -> None:
    sites = len(rules)
    loads = np.empty(sites)
    destinations = np.empty(sites, np.int64)
    for place in range(len(cases)):
        row, home = divmod(cases[place], sites)
        fill_known_loads(own, remote, row, home, loads)
        reference = loads.min() if rules[home, LEAST] else 0.0

        count = 0
        highest_load = -np.inf
        for site in range(sites):
            if loads[site] - reference < rules[home, MARGIN]:
                destinations[count] = site
                count += 1
                highest_load = max(highest_load, loads[site])

        best = _fastest_site(completion[row], migration, home)
        if best != home:
            if loads[best] - reference >= rules[home, MARGIN]:
                # The best site was left out, so the margin widens.
                _nudge(rules, home, MARGIN, loads[best] - reference, rate)
            elif highest_load > loads[best]:
                # A busier site was let in beside it, so the margin narrows.
                _nudge(rules, home, MARGIN, highest_load - reference, rate)

        drawn = destinations[int(draws[place] * count)] if count > 0 else home
        if drawn == home:
            continue
        move_pays = time_taken(completion[row], migration, home, drawn) < completion[row, home]
        is_sent = loads[home] - reference > rules[home, SEND_ABOVE]
        if is_sent != move_pays:
            _nudge(rules, home, SEND_ABOVE, loads[home] - reference, rate)
        is_accepted = loads[drawn] < rules[drawn, ACCEPT_BELOW]
        if is_sent and is_accepted != move_pays:
            _nudge(rules, drawn, ACCEPT_BELOW, loads[drawn], rate)


@compiled
def _fastest_site(completion: Floats, migration: float, home: int) -> int:
    """Return the site where a job ends soonest. A tie keeps it at home."""
    best = home
    least_seconds = completion[home]
    for site in range(len(completion)):
        seconds = time_taken(completion, migration, home, site)
        if seconds < least_seconds:
            best = site
            least_seconds = seconds
    return best


@compiled
def _nudge(rules: Floats, site: int, threshold: int, towards: float, rate: float) -> None:
    rules[site, threshold] += rate * (towards - rules[site, threshold])
