"""Reading a policy file."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from harvest.errors import InputError
from harvest.files import read_small
from harvest.policies.formats.balancing import BalancingPolicy
from harvest.policies.formats.eviction import EvictionPolicy
from harvest.policies.formats.load_index import LoadIndices
from harvest.policies.formats.table import TablePolicy

MOST_MEGABYTES = 16

Policy = BalancingPolicy | EvictionPolicy | TablePolicy | LoadIndices
_POLICY: TypeAdapter[Policy] = TypeAdapter(Annotated[Policy, Field(discriminator="system")])


def load_policy(path: str | Path) -> Policy:
    """Read a policy file of any system."""
    try:
        return _POLICY.validate_json(read_small(Path(path), MOST_MEGABYTES), strict=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:]))
        raise InputError(
            f"{path} is not a policy file that this version reads: "
            f"{place + ': ' if place else ''}{first['msg']}. See docs/policies.md for the format."
        ) from None
