"""numba, with a cache that is safe to keep."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from harvest.core.cache import CACHE, digest

F = TypeVar("F", bound=Callable[..., Any])

# numba notices a change to a function's own file, and not to the files whose code it calls.
_SOURCES = [
    file
    for file in Path(__file__).parents[1].rglob("*.py")
    if b"core.compiled" in file.read_bytes()
]
_FOLDER = CACHE / f"numba-{digest(_SOURCES)}"


def compiled(function: F) -> F:
    return _compile(function)


def hot(function: F) -> F:
    """A loop that allocates nothing, and so need not count references to its arrays."""
    return _compile(function, _nrt=False)


def inlined(function: F) -> F:
    """A helper that becomes part of a compiled loop. Called from Python, it is not compiled."""
    return register_jitable(forceinline=True, _nrt=False, error_model="numpy")(function)


def _compile(function: F, **options: Any) -> F:
    settings = vars(numba.config)
    usual, settings["CACHE_DIR"] = settings["CACHE_DIR"], str(_FOLDER)
    try:
        return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function))
    finally:
        settings["CACHE_DIR"] = usual
