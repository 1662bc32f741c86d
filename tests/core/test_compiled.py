"""The cache of machine code, tried on a small package with the real `core.compiled` in it."""

import ast
import importlib.util
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import harvest
from harvest.core.compiled import KEPT_UNUSED_FOR, sources

PACKAGE = Path(harvest.__file__).parent
FILES = {
    "__init__.py": "",
    "numbers.py": "FACTOR = 2\n",
    "unrelated.py": "",
    "helper.py": """
from harvest.core.compiled import inlined
from harvest.numbers import FACTOR

@inlined
def scaled(value):
    return FACTOR * value
""",
    "loop.py": """
from harvest import helper
from harvest.core.compiled import compiled

@compiled
def answer():
    return helper.scaled(10)
""",
}
ASK = "from harvest.loop import answer; print(answer(), len(answer.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "harvest"
    (folder / "core").mkdir(parents=True)
    for name in ("__init__.py", "cache.py", "compiled.py"):
        shutil.copy(PACKAGE / "core" / name, folder / "core")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder


def ask(package):
    """The answer of a new process, and whether its machine code came from the cache."""
    env = os.environ | {"XDG_CACHE_HOME": str(package.parent / "cache")}
    printed = subprocess.check_output([sys.executable, "-Bc", ASK], cwd=package.parent, env=env)
    answer, hits = map(int, printed.split())
    return answer, hits > 0


@pytest.mark.parametrize("cache_is_writable", [True, False])
def test_code_is_kept_until_a_file_that_it_imports_changes(package, cache_is_writable):
    if not cache_is_writable:
        (package.parent / "cache").write_text("not a folder")
    assert ask(package) == (20, False)
    (package / "unrelated.py").write_text("CHANGED = True\n")
    assert ask(package) == (20, True)
    (package / "numbers.py").write_text("FACTOR = 3\n")
    assert ask(package) == (30, False)


def test_code_runs_where_nothing_can_be_kept(package):
    (package.parent / "cache").write_text("not a folder")
    (package / "__pycache__").write_text("not a folder")
    assert ask(package) == (20, False)


def test_only_machine_code_that_has_long_been_unused_is_removed(package):
    cache = package.parent / "cache" / "harvest"
    ask(package)
    [used] = cache.iterdir()
    long_ago = time.time() - 2 * KEPT_UNUSED_FOR.total_seconds()
    for folder in (used, cache / "numba-abandoned", cache / "debian"):
        folder.mkdir(exist_ok=True)
        os.utime(folder, (long_ago, long_ago))
    ask(package)
    (package / "numbers.py").write_text("FACTOR = 3\n")
    ask(package)
    assert not (cache / "numba-abandoned").exists()
    assert used.exists()
    assert (cache / "debian").exists()


def imported_modules(file):
    holder = ".".join(file.parent.relative_to(PACKAGE.parent).parts)
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), holder)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_every_import_in_the_package_is_followed():
    for file in PACKAGE.rglob("*.py"):
        followed = sources(file)
        for module in imported_modules(file):
            path = PACKAGE.parent.joinpath(*module.split("."))
            for imported in (path.with_suffix(".py"), path / "__init__.py"):
                assert imported in followed or not imported.is_file(), file
