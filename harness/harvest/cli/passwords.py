"""This module keeps the passwords in a command line's URLs out of every message.

A message may quote an argument, and so may typer's usage errors, a library's warning or a
traceback. All of them pass through stderr, so that is where passwords are hidden.
"""

import io
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from urllib.parse import unquote

from harvest.report.terminal import printable

HIDDEN = "***"

# A password may hold an unescaped @ or /, so each of the first two reads up to the last @.
_PASSWORD_FORMS = (
    # scheme://user:PASSWORD@host, or scheme://PASSWORD@host as redis-cli takes it
    re.compile(r"://(?:[^:@]*:)?(.+)@", re.DOTALL),
    # user:PASSWORD@host, with the scheme left out
    re.compile(r"^[^:/]*:(?!//)(.+)@", re.DOTALL),
    # unix:///path?password=PASSWORD
    re.compile(r"[?&]\w*password=([^&]+)", re.IGNORECASE),
)


def hide_on_stderr(arguments: Iterable[str]) -> None:
    """Hide the passwords in these arguments from all that this process goes on to report."""
    passwords = password_pattern(arguments)
    if passwords is not None:
        sys.stderr = _HidingStderr(passwords)


def password_pattern(arguments: Iterable[str]) -> re.Pattern[str] | None:
    """Return a pattern for the arguments' passwords as a message would show them, if any."""
    spellings: set[str] = set()
    for argument in arguments:
        for form in _PASSWORD_FORMS:
            for password in form.findall(argument):
                spellings.update(_spellings(password))
    spellings.discard("")
    if not spellings:
        return None
    longest_first = sorted(spellings, key=len, reverse=True)
    choices = "|".join(map(re.escape, longest_first))
    # A password may be a plain word. To blank that word in a sentence would give it away.
    return re.compile(rf"(?<=[:/='\"])(?:{choices})(?!\w|://)", re.IGNORECASE)


def _spellings(password: str) -> Iterator[str]:
    """Yield what may have become of a password by the time that a message shows it."""
    # A URL's parser stops at the first of these characters, and quotes what came before.
    cut_short = re.split(r"[/?#]", password)[0]
    as_path = str(PurePosixPath(f":{password}@"))[1:-1]
    for text in (password, unquote(password), cut_short, as_path):
        yield text
        yield printable(text)
        yield repr(text)[1:-1]


class _HidingStderr(io.TextIOWrapper):
    """This is stderr, with whatever matches a pattern hidden."""

    def __init__(self, passwords: re.Pattern[str]) -> None:
        super().__init__(
            sys.stderr.buffer, sys.stderr.encoding, sys.stderr.errors, line_buffering=True
        )
        self._passwords = passwords

    def write(self, text: str) -> int:
        super().write(self._passwords.sub(HIDDEN, text))
        return len(text)
