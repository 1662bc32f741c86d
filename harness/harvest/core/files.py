"""Reads a file that should be small, and replaces files whole or not at all.

A server may read a file at any moment, and a full disk must not cost the old one. So new content
goes to a draft beside the file, and a rename puts it in place. The file keeps its owner and its
mode, and a symlink keeps pointing at it.
"""

import io
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harvest.core.errors import InputError

OWNER_ONLY = 0o600


def read_small(path: Path, megabytes: int) -> str:
    """Read a file as text, and refuse one that is over the limit."""
    limit = megabytes << 20
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{path} is over the limit of {megabytes} MB. Is it the right file?")
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read()


def write_whole(path: Path, content: str | bytes) -> None:
    """Replace one file."""
    write_together({path: content})


def write_together(contents: Mapping[Path, str | bytes]) -> None:
    """Replace several files, in the order given, once every draft is on the disk."""
    with ExitStack() as stack:
        drafts = [stack.enter_context(_Draft(path)) for path in contents]
        for draft, content in zip(drafts, contents.values(), strict=True):
            draft.write(content.encode() if isinstance(content, str) else content)
            draft.finish()
        for draft in drafts:
            draft.publish()


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yield a file to write, which takes the place of `path` if the block ends well."""
    with _Draft(path) as draft:
        yield draft.path
        draft.finish()
        draft.publish()


class _Draft:
    """The next content of a file. It is removed on exit, unless it was published."""

    def __init__(self, path: Path) -> None:
        self.old = path.stat() if path.exists() else None
        # A device or a pipe, such as /dev/stdout, is written to and never replaced.
        self.in_place = self.old is not None and not stat.S_ISREG(self.old.st_mode)
        self.target = path if self.in_place else path.resolve()
        # The dot keeps it out of Nginx's `include conf.d/*`.
        name = f".{self.target.name}.{os.getpid()}.draft"
        self.path = path if self.in_place else self.target.with_name(name)

    def __enter__(self) -> "_Draft":
        if not self.in_place:
            with self._blaming_target():
                self.path.unlink(missing_ok=True)
                self.path.touch(OWNER_ONLY if self.old else 0o666, exist_ok=False)
        return self

    def __exit__(self, *_: object) -> None:
        if not self.in_place:
            self.path.unlink(missing_ok=True)

    def write(self, content: bytes) -> None:
        with self._blaming_target():
            self.path.write_bytes(content)

    def finish(self) -> None:
        """Do all that could still fail, so that publishing is only a rename."""
        if self.in_place:
            return
        with self._blaming_target(), self.path.open("rb") as file:
            os.fsync(file.fileno())
            if self.old:
                os.fchown(file.fileno(), self.old.st_uid, self.old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(self.old.st_mode))

    def publish(self) -> None:
        if not self.in_place:
            self.path.replace(self.target)

    @contextmanager
    def _blaming_target(self) -> Iterator[None]:
        """The user knows the file by its own name, and not by its draft's."""
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.target)) from None
