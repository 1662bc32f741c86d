"""Compiles loops with numba, and keeps the machine code for as long as its sources stand.

numba notices a change to a function's own file, but not to the files whose helpers, constants and
records were compiled into it. So each module's machine code is kept in a folder that is named
after the contents of that module and of every file of Harvest that it imports, however indirectly.
"""

import contextlib
import functools
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import InTreeCacheLocator
from numba.extending import register_jitable

from harvest.core.cache import CACHE, digest

F = TypeVar("F", bound=Callable[..., Any])

KEPT_UNUSED_FOR = timedelta(days=30)

_ROOT = Path(__file__).parents[2]
# Parsing the files would slow every start. A test holds this pattern to what Python's parser finds.
_IMPORT = re.compile(
    r"^ *(?:from|import) (?P<module>harvest\b[\w.]*)(?: import (?P<names>\([^)]*\)|.*))?",
    re.MULTILINE,
)


def compiled(function: F) -> F:
    """Compile a function when it is first called. It runs without the interpreter's lock."""
    return _compile(function)


def hot(function: F) -> F:
    """Compile a loop that allocates nothing, and so need not count references to its arrays."""
    return _compile(function, _nrt=False)


def inlined(function: F) -> F:
    """Make a helper part of the compiled loops that call it. From Python, it runs as Python."""
    register = register_jitable(
        forceinline=True, _nrt=False, error_model="numpy", no_cfunc_wrapper=True
    )
    return register(function)


def _compile(function: F, **options: Any) -> F:
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    # The setting is the whole process's, and other users of numba must not find it changed.
    settings = vars(numba.config)
    usual = settings["CACHE_LOCATOR_CLASSES"]
    settings["CACHE_LOCATOR_CLASSES"] = f"{__name__}.InUserCache,{__name__}.BesideSource"
    try:
        # Where neither place can be written, each process compiles for itself.
        with contextlib.suppress(RuntimeError):
            dispatcher.enable_caching()
    finally:
        settings["CACHE_LOCATOR_CLASSES"] = usual
    return cast(F, dispatcher)


class BesideSource(InTreeCacheLocator):
    """Tells numba to keep machine code in `__pycache__`, until any of its sources changes."""

    def get_source_stamp(self) -> str:
        return _fingerprint(Path(self._py_file))


class InUserCache(BesideSource):
    """Tells numba to keep machine code in Harvest's cache, where like installations share it."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        self._py_file = file
        self._lineno = function.__code__.co_firstlineno
        self._folder = CACHE / f"numba-{function.__module__}-{self.get_source_stamp()}"

    def get_cache_path(self) -> str:
        _claim(self._folder)
        return str(self._folder)


def sources(file: Path) -> set[Path]:
    """Find a file's sources: itself, and the files of Harvest that it imports at any remove."""
    found = {file}
    unread = [file]
    while unread:
        new = _imported_by(unread.pop()) - found
        found |= new
        unread += new
    return found


@functools.cache
def _imported_by(file: Path) -> set[Path]:
    found: set[Path] = set()
    for statement in _IMPORT.finditer(file.read_text(encoding="utf-8")):
        module = _ROOT.joinpath(*statement["module"].split("."))
        found.update(_files_of(module))
        if module.is_dir():
            for name in re.findall(r"\w+", statement["names"] or ""):
                found.update(_files_of(module / name))
    return found


def _files_of(module: Path) -> Iterator[Path]:
    return filter(Path.is_file, [module.with_suffix(".py"), module / "__init__.py"])


@functools.cache
def _fingerprint(file: Path) -> str:
    return digest(sources(file))


@functools.cache
def _claim(folder: Path) -> None:
    """Mark a module's folder as in use. Whoever adds a folder clears out the abandoned ones."""
    if folder.exists():
        os.utime(folder)
    else:
        folder.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_folders()


def _remove_abandoned_folders() -> None:
    oldest_kept = time.time() - KEPT_UNUSED_FOR.total_seconds()
    for folder in CACHE.glob("numba-*"):
        # Another process may be removing it too.
        with contextlib.suppress(OSError):
            if folder.stat().st_mtime < oldest_kept:
                shutil.rmtree(folder)
