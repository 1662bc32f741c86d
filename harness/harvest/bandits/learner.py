"""This module learns a policy for any table of decisions, by Vowpal Wabbit."""

import numpy as np

from harvest.bandits import vowpal
from harvest.bandits.decisions import Decisions
from harvest.bandits.encoding import Encoding
from harvest.bandits.fingerprints import fingerprint
from harvest.bandits.policy import TablePolicy
from harvest.core.arrays import Floats


def train_table_policy(decisions: Decisions, propensity: Floats) -> TablePolicy:
    """Learn a cost for each action that the log took, linear in the numbers and categories."""
    taken, chosen = np.unique(decisions.action, return_inverse=True)
    encoding = Encoding(decisions.context)
    slots = len(encoding.slots)
    # Each action has its own run of weights.
    features = []
    for action in range(len(taken)):
        features.append([(action * slots + index, value) for index, value in encoding.features])

    # SGD's steps suit costs of about 1, whatever their unit.
    mean = decisions.cost.mean()
    scale = decisions.cost.std() or 1
    model = vowpal.fit(features, chosen, (decisions.cost - mean) / scale, propensity)
    weights = model.weights.reshape(len(taken), slots) * scale
    weights[:, 0] += mean

    names = [decisions.actions[action] for action in taken]
    return encoding.policy(names, weights, fingerprint(decisions.cost))
