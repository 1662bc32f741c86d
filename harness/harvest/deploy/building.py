"""Building the Redis module with the machine's own tools."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from harvest.cache import CACHE, digest
from harvest.deploy.templates import SERVICES
from harvest.errors import RunError


def build_module() -> Path:
    """Compile the Redis module, once for each version of its source."""
    source = SERVICES / "redis" / "module"
    built = CACHE / f"module-{digest(source.iterdir())}"
    if not (built / "harvest.so").exists():
        built.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            shutil.copytree(source, scratch, dirs_exist_ok=True)
            run_tool(["make", "-C", scratch], "The Redis module needs make, gcc and libc6-dev")
            for name in ("harvest-vectors", "harvest.so"):
                Path(scratch, name).replace(built / name)
    return built


def run_tool(argv: Sequence[str], needs: str) -> None:
    if not shutil.which(argv[0]):
        raise RunError(f"{needs}, and {argv[0]} is not installed.")
    done = subprocess.run(argv, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RunError(f"{needs}. {argv[0]} failed:\n{done.stderr.strip()[-600:]}")
