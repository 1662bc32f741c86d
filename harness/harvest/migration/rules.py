"""Rules are the parameters of a migration policy, as an array with a row for each site.

A job arrives at a site, which takes the least index of all, or else zero, as its reference. If its
own index is more than SEND_ABOVE over the reference, it draws a destination from the sites that are
less than MARGIN over it. The destination takes the job if its index is under its ACCEPT_BELOW.
"""

from collections.abc import Sequence

import numpy as np

from harvest.balancing.policy.format import BalancingPolicy, ServerTerm, Site, Thresholds
from harvest.balancing.policy.programs import SITE, program_for
from harvest.core.arrays import Floats

# These are the columns, as the interpreter's `migrate` takes them. LEAST is 1 where the reference
# is the least index.
LEAST = 0
MARGIN = 1
SEND_ABOVE = 2
ACCEPT_BELOW = 3
PARAMETERS = 4

# An index is the logarithm of a slow-down, so none comes near this.
UNLIMITED = 1000.0
# Within this margin of the least index there are only the sites that tie for it.
TIE = 1e-6
# In a policy file, a site's score is the index that it reported.
SCORE = (ServerTerm(weight=1, features=("reported",)),)


def least_index(sites: int) -> Floats:
    """Return the rules that send every job to the site with the least index."""
    return _same_for_all(sites, margin=TIE, send_above=0)


def stay_home(sites: int) -> Floats:
    """Return the rules that run every job where it arrives."""
    return _same_for_all(sites, margin=0, send_above=UNLIMITED)


def at_random(sites: int) -> Floats:
    """Return the rules that run every job on a site drawn evenly from all."""
    return _same_for_all(sites, margin=UNLIMITED, send_above=-1)


def _same_for_all(sites: int, margin: float, send_above: float) -> Floats:
    """Every site measures from the least index, and accepts whatever it is sent."""
    return np.tile([1, margin, send_above, UNLIMITED], (sites, 1))


def is_migration_policy(policy: BalancingPolicy) -> bool:
    """Say whether a balancing policy is nothing but thresholds on reported indices."""
    return isinstance(policy.rule, Thresholds) and policy.score == SCORE and not policy.explore


def rules_of(policy: BalancingPolicy, sites: Sequence[str]) -> Floats:
    """Return a migration policy's rules for these sites, in their order."""
    return np.ascontiguousarray(program_for(policy, sites).servers[:, SITE:])


def as_policy(rules: Floats, sites: Sequence[str], home: str) -> BalancingPolicy:
    """Make a policy that Nginx can run. `home` is the variable that names where a job arrived."""
    by_name = {}
    for name, rule in zip(sites, rules, strict=True):
        by_name[name] = Site(
            reference="least" if rule[LEAST] else "zero",
            margin=rule[MARGIN],
            send_above=rule[SEND_ABOVE],
            accept_below=rule[ACCEPT_BELOW],
        )
    thresholds = Thresholds(home=home, sites=by_name)
    return BalancingPolicy(servers=tuple(sites), score=SCORE, rule=thresholds)
