"""Reading a file that should be small, and writing one whole or not at all."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harvest.core.errors import InputError


def read_small(path: Path, megabytes: int) -> str:
    with path.open("rb") as file:
        data = file.read((megabytes << 20) + 1)
    if len(data) > megabytes << 20:
        raise InputError(f"{path} is over the limit of {megabytes} MB. Is it the right file?")
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read()


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yields a file to write, which takes the place of `path` if the block ends well.

    A server may read it at any moment, and a full disk must not cost the old one.
    """
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, text: str) -> None:
    with drafting(path) as draft:
        draft.write_text(text, encoding="utf-8")
