"""The parts of a SPEC that all subjects share: names, weights and policy files.

A SPEC is a policy as a user types it, such as `least_conn`, `random:A=3,B=1` or `policy.json`.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from harvest.core.errors import InputError
from harvest.core.policy_file import PolicyFile, read_policy, system_of

P = TypeVar("P", bound=PolicyFile)

MOST_NAMES_SHOWN = 30


def find_name(spec: str, name: str, names: Sequence[str]) -> str:
    """Return the one of `names` that a user means, though its case or spacing may differ."""
    if name in names:
        return name
    for known in names:
        if known.casefold() == name.strip().casefold():
            return known
    choices = ", ".join(names[:MOST_NAMES_SHOWN])
    raise InputError(f"{spec} names {name!r}, and the servers are: {choices}.")


def parse_weights(spec: str) -> dict[str, float]:
    """Read the `A=3,B=1` after a SPEC's colon."""
    weights = {}
    for pair in spec.partition(":")[2].split(","):
        name, _, text = pair.rpartition("=")
        try:
            weight = float(text)
        except ValueError:
            weight = math.nan
        if not name or not 0 <= weight < math.inf:
            raise InputError(f"In the policy {spec!r}, write {pair!r} as NAME=WEIGHT, from 0 up.")
        weights[name.strip()] = weight
    return weights


def policy_file(spec: str, kind: type[P], choices: str) -> P:
    """Read a SPEC that is no known name as a file. `choices` lists those names, for a message."""
    path = Path(spec)
    if not path.is_file():
        raise InputError(f"The policy {spec!r} is not a file, nor one of: {choices}.")
    system = system_of(path)
    wanted = kind.model_fields["system"].default
    if system != wanted:
        raise InputError(f"{spec} is a {system} policy. Give a {wanted} policy.")
    return read_policy(path, TypeAdapter(kind))
