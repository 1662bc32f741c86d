"""The cache is the folder where Harvest keeps what it builds or fetches.

An entry is named after a digest of its sources, so a stale one is never found.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "harvest"
DIGEST_LENGTH = 12


def digest(files: Iterable[Path]) -> str:
    """Return a short name that changes whenever the contents of any of these files do."""
    hasher = hashlib.sha256()
    for file in sorted(files):
        hasher.update(file.read_bytes())
    return hasher.hexdigest()[:DIGEST_LENGTH]
