"""Writing a file whole or not at all."""

from pathlib import Path


def write_whole(path: Path, text: str) -> None:
    """A server may read it at any moment, and a full disk must not cost the old one."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
