"""This module runs one of the machine's own programs, and explains its failure."""

import shutil
import subprocess
from collections.abc import Sequence

from harvest.core.errors import RunError

# A program says why it failed at the end of its output.
CHARACTERS_TO_QUOTE = 600


def run_tool(argv: Sequence[str], needs: str) -> None:
    """Run a program to its end. `needs` opens the message if it fails, and says what it is for."""
    program = argv[0]
    if not shutil.which(program):
        raise RunError(f"{needs}, and {program} is not installed.")
    finished = subprocess.run(argv, capture_output=True, text=True, errors="replace")
    if finished.returncode != 0:
        complaint = finished.stderr.strip()[-CHARACTERS_TO_QUOTE:]
        raise RunError(f"{needs}. {program} failed:\n{complaint}")
