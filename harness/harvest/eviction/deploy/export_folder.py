"""The folder that `export` writes, in which it replaces only what it wrote itself.

The user may have a policy.json of their own there, or have edited harvest.conf. So each export
leaves a record of its files' digests, and the next one checks the files against it.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from harvest.core.errors import InputError
from harvest.core.files import write_together

MODULE = "harvest.so"
POLICY = "policy.json"
CONFIG = "harvest.conf"
# In the format of sha256sum.
RECORD = ".harvest.sha256"
CONFIG_TITLE = b"# Written by harvest redis export."

# Redis runs as another user, and does not start if it cannot read and execute its module.
_OPEN_TO_RUN = 0o755
_OPEN_TO_READ = 0o644


def write_export(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write all the files, by name, or none. A file that has its content already is left alone."""
    if (folder.exists() and not folder.is_dir()) or not folder.parent.is_dir():
        raise InputError(f"{folder} cannot be a folder. Give a folder, or a new name inside one.")
    digests = _own_digests(folder)
    changes: dict[Path, bytes] = {}
    for name, content in contents.items():
        path = folder / name
        found = _digest_of_file(path)
        if found == _digest(content):
            continue
        if path.exists() and (found is None or found != digests.get(name)):
            raise InputError(
                f"{path} was not written by export, or has been changed since. "
                "Move it away, or give another --out. Nothing was written."
            )
        changes[path] = content
        digests[name] = _digest(content)

    record = "".join(f"{digest}  {name}\n" for name, digest in digests.items())
    changes[folder / RECORD] = record.encode()
    _write_for_redis(folder, changes)


def _write_for_redis(folder: Path, changes: Mapping[Path, bytes]) -> None:
    new_files = [path for path in changes if not path.exists()]
    is_new_folder = not folder.exists()
    if is_new_folder:
        folder.mkdir()
        folder.chmod(_OPEN_TO_RUN)
    try:
        # This renames. Writing into the file of a loaded module would crash its server.
        write_together(changes)
    except OSError:
        if is_new_folder:
            folder.rmdir()
        raise
    for path in new_files:
        path.chmod(_OPEN_TO_RUN if path.name == MODULE else _OPEN_TO_READ)


def _own_digests(folder: Path) -> dict[str, str]:
    """The digest that each file had when an export wrote it."""
    record = folder / RECORD
    if not record.is_file():
        return _digests_without_record(folder)
    digests = {}
    for line in record.read_text(encoding="utf-8", errors="replace").splitlines():
        digest, _, name = line.partition("  ")
        digests[name] = digest
    return digests


def _digests_without_record(folder: Path) -> dict[str, str]:
    """Earlier releases left no record. Their config has a title, and names their other files."""
    config = folder / CONFIG
    text = config.read_bytes() if config.is_file() else b""
    if not text.startswith(CONFIG_TITLE):
        return {}
    digests = {CONFIG: _digest(text)}
    for name in (MODULE, POLICY):
        digest = _digest_of_file(folder / name)
        if digest and name.encode() in text:
            digests[name] = digest
    return digests


def _digest_of_file(path: Path) -> str | None:
    return _digest(path.read_bytes()) if path.is_file() else None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
