"""Keeps the raw logs of a run small."""

import gzip
import shutil
from pathlib import Path


def compress(log: Path) -> None:
    """Replace a log by its gzipped copy."""
    with log.open("rb") as plain, gzip.open(f"{log}.gz", "wb", compresslevel=1) as packed:
        shutil.copyfileobj(plain, packed, 1 << 20)
    log.unlink()
