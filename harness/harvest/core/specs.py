"""The parts of a SPEC that all subjects share: names, weights and policy files."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from harvest.core.errors import InputError
from harvest.core.policy_file import PolicyFile, read_policy, system_of

P = TypeVar("P", bound=PolicyFile)


def find_name(spec: str, name: str, names: Sequence[str]) -> str:
    for known in sorted(names, key=lambda known: known != name):
        if known.casefold() == name.strip().casefold():
            return known
    raise InputError(f"{spec} names {name!r}, and the servers are: {', '.join(names[:30])}.")


def parse_weights(spec: str) -> dict[str, float]:
    """The `A=3,B=1` after the colon."""
    weights = {}
    for pair in spec.partition(":")[2].split(","):
        name, _, text = pair.rpartition("=")
        try:
            weights[name.strip()] = weight = float(text)
        except ValueError:
            weight = math.nan
        if not name or not 0 <= weight < math.inf:
            raise InputError(f"In the policy {spec!r}, write {pair!r} as NAME=WEIGHT, from 0 up.")
    return weights


def policy_file(spec: str, kind: type[P], choices: str) -> P:
    if not Path(spec).is_file():
        raise InputError(f"The policy {spec!r} is not a file, nor one of: {choices}.")
    system = system_of(Path(spec))
    wanted = kind.model_fields["system"].default
    if system != wanted:
        raise InputError(f"{spec} is a {system} policy. Give a {wanted} policy.")
    return read_policy(Path(spec), TypeAdapter(kind))
