"""An Nginx `log_format`, and the regular expressions for its lines.

Splitting a line at the format's delimiters would misread it, since the upstream variables are
lists that hold spaces and commas. So each variable whose values have a known shape gets a pattern.
"""

import re
import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from harvest.core.errors import InputError

COMBINED = (
    '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent '
    '"$http_referer" "$http_user_agent"'
)
PRESETS = {
    "combined": COMBINED,
    "ingress-nginx": COMBINED + " $request_length $request_time [$proxy_upstream_name] "
    "[$proxy_alternative_upstream_name] $upstream_addr $upstream_response_length "
    "$upstream_response_time $upstream_status $req_id",
}
# A usable format has one of the times, and all of the needed variables.
TIMES = ("msec", "time_iso8601", "time_local", "date_gmt", "date_local")
NEEDED = ("request_time", "upstream_addr", "status")
# What to add to a format that lacks something, and how.
ADVISED = {
    "msec": "msec=$msec",
    "status": "status=$status",
    "request_time": "rt=$request_time",
    "upstream_addr": 'ua="$upstream_addr"',
    "upstream_status": 'us="$upstream_status"',
    "upstream_response_time": 'ut="$upstream_response_time"',
}

_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
_ESCAPE = re.compile(r"""\\([trn"'\\])""")
_ESCAPED = {"t": "\t", "r": "\r", "n": "\n"}


def _listed(item: str) -> str:
    """Return the pattern for a list, with `, ` between retries and ` : ` between redirects."""
    return rf"(?:{item}(?:(?:, | : ){item})*(?: : )?)?"


_SECONDS = r"[0-9]+\.[0-9]{3}"
_CLOCK = "[0-9]{2}:[0-9]{2}:[0-9]{2}"
_SSI_DATE = rf"[A-Za-z]+, [0-9]{{2}}-[A-Za-z]{{3}}-[0-9]{{4}} {_CLOCK} [A-Za-z0-9+-]+"
_COUNT = "(?:[0-9]+|-)"
_DURATION = f"(?:{_SECONDS}|-)"
# A socket's path may hold any printable character but a space or a comma.
_PATH_CHARACTERS = r"!#-+\--~"
_ANYTHING = ".*?"
_SHAPES = {
    "msec": _SECONDS,
    "request_time": _SECONDS,
    "time_iso8601": f"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}T{_CLOCK}[+-][0-9]{{2}}:[0-9]{{2}}",
    "time_local": f"[0-9]{{2}}/[A-Za-z]{{3}}/[0-9]{{4}}:{_CLOCK} [+-][0-9]{{4}}",
    "date_gmt": _SSI_DATE,
    "date_local": _SSI_DATE,
    "status": "[0-9]{3}",
    "remote_addr": "[0-9A-Za-z.:%-]*",
    "request_method": "[A-Z_-]*",
    "body_bytes_sent": "[0-9]+",
    "bytes_sent": "[0-9]+",
    "request_length": "[0-9]+",
}
# These have an item for each attempt.
_LISTED = {
    "upstream_addr": rf"(?:unix:[{_PATH_CHARACTERS}]+|[0-9A-Za-z_.:\[\]-]*[0-9A-Za-z_\]-])",
    "upstream_status": _COUNT,
    "upstream_response_length": _COUNT,
    "upstream_bytes_received": _COUNT,
    "upstream_bytes_sent": _COUNT,
    "upstream_response_time": _DURATION,
    "upstream_connect_time": _DURATION,
    "upstream_header_time": _DURATION,
}
# What may stand between double quotes, by the format's `escape` parameter.
_QUOTED = {"default": '[^"]*', "json": r'(?:[^"\\]|\\.)*', "none": _ANYTHING}
_PREFIX = r"(?:.*?[ \t\x00])??"
_LINE_END = r"[ \t\r]*$"
_REST_OF_LINE = r"(?:[ \t]*[^ \t\r])*"


@dataclass(frozen=True)
class LogFormat:
    """The `text` of a format, with its variables, and how Nginx `escape`s their values."""

    text: str
    escape: str = "default"

    @classmethod
    def from_arguments(cls, arguments: Sequence[str]) -> "LogFormat":
        """Make a format from the words after the name in a `log_format` directive."""
        escape = "default"
        if arguments[0].startswith("escape="):
            escape = arguments[0].removeprefix("escape=")
            arguments = arguments[1:]
        if escape not in _QUOTED:
            raise ValueError(escape)
        text = _ESCAPE.sub(lambda found: _ESCAPED.get(found[1], found[1]), "".join(arguments))
        return cls(text.strip("\n"), escape)

    @classmethod
    def from_option(cls, option: str) -> "LogFormat":
        """Make a format from a preset's name, bare text, or a directive pasted from a config."""
        option = PRESETS.get(option, option).strip()
        if "$" not in option:
            raise InputError(
                "The log format has no $variables. Put it in single quotes, so that the shell "
                f"leaves them alone, or name a preset: {', '.join(PRESETS)}."
            )
        if not option.startswith("log_format"):
            # The JSON rule for quotes reads the default escaping too.
            return cls.from_arguments(["escape=json", option])
        try:
            _directive, _name, *arguments = shlex.split(option.removesuffix(";"))
            return cls.from_arguments(arguments)
        except (IndexError, ValueError):
            raise InputError("--log-format is not a whole log_format directive.") from None

    @cached_property
    def variables(self) -> list[str]:
        """The names of the format's variables, in order."""
        return [(braced or bare).lower() for braced, bare in _VARIABLE.findall(self.text)]

    @property
    def lacks(self) -> list[str]:
        """The variables that would have to be added for the format to be of use."""
        no_time = ["msec"] if set(TIMES).isdisjoint(self.variables) else []
        return no_time + [name for name in NEEDED if name not in self.variables]

    def advice(self) -> str:
        """Return the directive that logs what this one does, and all that Harvest can use."""
        absent = [name for name in ADVISED if name not in self.variables]
        if self.text.startswith("{") and self.text.endswith("}"):
            members = "".join(f',"{name}":"${name}"' for name in absent)
            text = self.text.removesuffix("}") + members + "}"
        else:
            text = " ".join([self.text, *(ADVISED[name] for name in absent)])
        text = text.replace("\\", "\\\\").replace("'", "\\'").replace("\t", "\\t")
        escape = f"escape={self.escape} " if self.text.startswith("{") else ""
        return f"log_format harvest {escape}'{text}';"

    def pattern(self, wanted: Collection[str]) -> str:
        """Return a pattern for every line in this format, which captures the wanted variables."""
        return "^" + "".join(self._pieces(wanted, self._shape)) + _LINE_END

    def prefixed_pattern(self, wanted: Collection[str]) -> str:
        """Return such a pattern for lines that may start with other words, as syslog's do."""
        return "^" + _PREFIX + "".join(self._pieces(wanted, self._shape)) + _LINE_END

    def quick_pattern(self, wanted: Collection[str]) -> str:
        """Return a pattern for the usual lines only, which runs several times faster.

        Each character has one meaning in it, so the regex engine captures in a single pass.
        """
        return "^" + "".join(self._pieces(wanted, self._usual_shape)) + "$"

    def variables_matched(self, line: str) -> int:
        """Count the variables, from the first, that a line has in their places."""
        pattern, *pieces = self._pieces((), self._shape)
        for count, piece in enumerate(pieces):
            pattern += piece
            if not pl.Series([line]).str.contains(f"^{pattern}").item():
                return count
        return len(pieces)

    def _pieces(self, wanted: Collection[str], shape: Callable[[str, str], str]) -> list[str]:
        """Return patterns for the opening text, and for each variable with the text after it."""
        # Splitting also yields the two groups of each variable.
        opening, *texts_after = _VARIABLE.split(self.text.strip())[::3]
        pieces = [_literal(opening)]
        uncaptured = set(wanted)
        for name, after in zip(self.variables, texts_after, strict=True):
            group = f"?P<{name}>" if name in uncaptured else "?:"
            uncaptured.discard(name)
            pieces.append(f"({group}{shape(name, after)}){_literal(after)}")
        return pieces

    def _shape(self, name: str, after: str) -> str:
        """Return the pattern for any value of a variable, given the text that follows it."""
        if name in _LISTED:
            return _listed(_LISTED[name])
        if name in _SHAPES:
            return _SHAPES[name]
        return _QUOTED[self.escape] if after.startswith('"') else _ANYTHING

    def _usual_shape(self, name: str, after: str) -> str:
        """Return the pattern for values that have one attempt, and do not hold their delimiter."""
        delimiter = f"\\x{{{ord(after[:1] or ' '):x}}}"
        if name in _LISTED and not after.startswith((", ", " : ")):
            if name != "upstream_addr":
                return _LISTED[name]
            socket = f"unix:[{_PATH_CHARACTERS}&&[^{delimiter}]]+"
            return rf"[0-9.]+:[0-9]+|\[[0-9a-f:.]+\]:[0-9]+|{socket}|-"
        shape = self._shape(name, after)
        if shape != _ANYTHING:
            return shape
        return f"[^{delimiter}]*" if after else _REST_OF_LINE


def _literal(text: str) -> str:
    """Escape text for polars, whose regular expressions differ from Python's."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)
