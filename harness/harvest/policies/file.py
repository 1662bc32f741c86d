"""Reading a policy file."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from harvest.errors import InputError
from harvest.policies.formats.balancing import BalancingPolicy
from harvest.policies.formats.eviction import EvictionPolicy
from harvest.policies.formats.load_index import LoadIndices
from harvest.policies.formats.table import TablePolicy

Policy = BalancingPolicy | EvictionPolicy | TablePolicy | LoadIndices
_POLICY: TypeAdapter[Policy] = TypeAdapter(Annotated[Policy, Field(discriminator="system")])


def load_policy(path: str | Path) -> Policy:
    """Read a policy file of any system."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
        return _POLICY.validate_json(text, strict=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:]))
        raise InputError(
            f"{path} is not a policy file that this version reads: "
            f"{place + ': ' if place else ''}{first['msg']}. See docs/policies.md for the format."
        ) from None
