"""Runs one of the machine's own programs, and explains its failure."""

import shutil
import subprocess
from collections.abc import Sequence

from harvest.core.errors import RunError


def run_tool(argv: Sequence[str], needs: str) -> None:
    if not shutil.which(argv[0]):
        raise RunError(f"{needs}, and {argv[0]} is not installed.")
    done = subprocess.run(argv, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RunError(f"{needs}. {argv[0]} failed:\n{done.stderr.strip()[-600:]}")
