"""numba, with a cache that is safe to keep."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from harvest.cache import CACHE, digest

F = TypeVar("F", bound=Callable[..., Any])

# numba notices a change to a function's own file, and not to the files whose code it calls.
_CALLED_FROM_OTHER_FILES = ("policies/balancing.py", "replay/migration.py", "replay/models.py")
_FOLDER = (
    CACHE / f"numba-{digest(Path(__file__).parent / name for name in _CALLED_FROM_OTHER_FILES)}"
)


def compiled(function: F) -> F:
    settings = vars(numba.config)
    usual, settings["CACHE_DIR"] = settings["CACHE_DIR"], str(_FOLDER)
    try:
        return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
    finally:
        settings["CACHE_DIR"] = usual
