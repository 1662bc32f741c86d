"""Reads an Nginx config's files into one tree of directives, with each include in its place."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NotRequired, TypedDict

import crossplane

from harvest.core.errors import InputError
from harvest.core.files import read_small

MOST_MEGABYTES = 64
# How the file with the Lua balancer's code begins. It says nothing of the user's site.
BALANCER_CODE_MARK = "# Harvest's Lua balancer."
_DUMP_HEADER = re.compile(r"^# configuration file (.+):$", re.MULTILINE)


class Directive(TypedDict):
    """One directive, under the keys that crossplane gives it, and the file that it stands in."""

    directive: str
    args: list[str]
    line: int
    file: Path
    block: NotRequired[list["Directive"]]


class ConfigFiles:
    """A config and what it includes, on disk or among the sections of an `nginx -T` dump.

    An include that matches no file stays in the tree, and is listed in `missing`.
    """

    def __init__(self, path: Path) -> None:
        text = _read(path)
        _, *sections = _DUMP_HEADER.split(text)
        self._dump = dict(zip(map(Path, sections[::2]), sections[1::2], strict=True))
        self._texts = self._dump or {path: text}
        self._open: list[Path] = []
        self.main = next(iter(self._texts))
        self.paths: list[Path] = []
        self.missing: list[str] = []
        self.tree = self._parse(self.main)

    def _parse(self, path: Path) -> list[Directive]:
        if path in self._open:
            raise InputError(f"{path} includes itself. Remove that include.")
        self.paths.append(path)
        text = self._texts[path] if path in self._texts else _read(path)
        if text.lstrip().startswith(BALANCER_CODE_MARK):
            return []
        self._open.append(path)
        block = self._expand(parse_text(text, path), path)
        self._open.pop()
        return block

    def _expand(self, block: list[Directive], path: Path) -> list[Directive]:
        expanded = []
        for directive in block:
            directive["file"] = path
            if "block" in directive:
                directive["block"] = self._expand(directive["block"], path)
            is_include = directive["directive"] == "include" and directive["args"]
            included = self._matching(directive["args"][0]) if is_include else []
            for other in included:
                expanded += self._parse(other)
            if not included:
                expanded.append(directive)
        return expanded

    def _matching(self, pattern: str) -> list[Path]:
        folder = self.main.parent
        if self._dump:
            return [path for path in self._dump if path.match(str(folder / pattern))]
        # A copy of a server's /etc/nginx still names its files by their old paths.
        for place in (folder / pattern.removeprefix("/etc/nginx/"), folder / pattern):
            anchor = Path(place.anchor)
            matches = anchor.glob(str(place.relative_to(anchor)))
            found = sorted(path for path in matches if _nginx_would_include(path, place))
            if found:
                return found
        if not pattern.endswith("mime.types"):
            self.missing.append(pattern)
        return []


def _nginx_would_include(path: Path, pattern: Path) -> bool:
    """A wildcard of Nginx's, unlike one of Python's, passes over hidden files."""
    is_hidden = path.name.startswith(".") and not pattern.name.startswith(".")
    return path.is_file() and not is_hidden


def parse_text(text: str, path: Path) -> list[Directive]:
    """Parse one file's text, without following its includes."""
    with _on_disk(text.removesuffix("\n") + "\n", path) as name:
        parsed = crossplane.parse(name, single=True, check_ctx=False, check_args=False)
    for error in parsed["errors"]:
        cause = error["error"].replace(name, str(path)) or "it ends in mid-directive"
        raise InputError(f"{path} is not a valid Nginx config: {cause}.")
    directives: list[Directive] = parsed["config"][0]["parsed"]
    return directives


@contextmanager
def _on_disk(text: str, path: Path) -> Iterator[str]:
    """Name a file that has this text, since crossplane reads nothing else.

    The original serves if it can, so that a rollback works on a full disk.
    """
    content = text.encode()
    if os.access(path, os.R_OK) and path.is_file() and path.read_bytes() == content:
        yield str(path)
        return
    with tempfile.NamedTemporaryFile() as copy:
        copy.write(content)
        copy.flush()
        yield copy.name


def _read(path: Path) -> str:
    try:
        return read_small(path, MOST_MEGABYTES)
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Give nginx.conf or `nginx -T` output."
        ) from None
