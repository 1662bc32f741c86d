"""Building the Redis module with the machine's own tools."""

import shutil
import tempfile
from pathlib import Path

from harvest.core.cache import CACHE, digest
from harvest.core.services import SERVICES
from harvest.core.tools import run_tool


def build_module() -> Path:
    """Compile the module, once for each version of its source, and return the folder it is in."""
    source = SERVICES / "redis" / "module"
    built = CACHE / f"module-{digest(source.iterdir())}"
    if (built / "harvest.so").exists():
        return built

    built.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        shutil.copytree(source, scratch, dirs_exist_ok=True)
        run_tool(["make", "-C", scratch], "The Redis module needs make, gcc and libc6-dev")
        # The module comes last, since it marks the build as finished.
        for name in ("harvest-vectors", "harvest.so"):
            Path(scratch, name).replace(built / name)
    return built
