"""Turns a `log_format` into a regular expression for its lines."""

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
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n"}


def _listed(item: str) -> str:
    """Nginx puts ', ' between retries and ' : ' between internal redirects."""
    return rf"(?:{item}(?:(?:, | : ){item})*(?: : )?)?"


_SECONDS = r"[0-9]+\.[0-9]{3}"
_CLOCK = "[0-9]{2}:[0-9]{2}:[0-9]{2}"
_SSI_DATE = rf"[A-Za-z]+, [0-9]{{2}}-[A-Za-z]{{3}}-[0-9]{{4}} {_CLOCK} [A-Za-z0-9+-]+"
_COUNT, _DURATION = "(?:[0-9]+|-)", f"(?:{_SECONDS}|-)"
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
    "upstream_addr": r"(?:unix:[!#-+\--~]+|[0-9A-Za-z_.:\[\]-]*[0-9A-Za-z_\]-])",
    "upstream_status": _COUNT,
    "upstream_response_length": _COUNT,
    "upstream_bytes_received": _COUNT,
    "upstream_bytes_sent": _COUNT,
    "upstream_response_time": _DURATION,
    "upstream_connect_time": _DURATION,
    "upstream_header_time": _DURATION,
}
_QUOTED = {"default": '[^"]*', "json": r'(?:[^"\\]|\\.)*', "none": ".*?"}


@dataclass(frozen=True)
class LogFormat:
    text: str
    escape: str = "default"

    @classmethod
    def from_arguments(cls, arguments: Sequence[str]) -> "LogFormat":
        """From the words after the name in a `log_format` directive."""
        escape = "default"
        if arguments[0].startswith("escape="):
            escape, arguments = arguments[0].removeprefix("escape="), arguments[1:]
        if escape not in _QUOTED:
            raise ValueError(escape)
        text = re.sub(r"""\\([trn"'\\])""", lambda m: _ESCAPES.get(m[1], m[1]), "".join(arguments))
        return cls(text.strip("\n"), escape)

    @classmethod
    def from_option(cls, option: str) -> "LogFormat":
        """From a preset's name, a bare format, or a whole directive pasted from a config."""
        option = PRESETS.get(option, option).strip()
        if "$" not in option:
            raise InputError(
                f"The log format has no $variables. Put it in single quotes, so that "
                f"the shell leaves them alone, or name a preset: {', '.join(PRESETS)}."
            )
        try:
            if option.startswith("log_format"):
                return cls.from_arguments(shlex.split(option.removesuffix(";"))[2:])
        except (IndexError, ValueError):
            raise InputError("--log-format is not a whole log_format directive.") from None
        # The JSON rule for quotes reads the default escaping too.
        return cls.from_arguments(["escape=json", option])

    @cached_property
    def variables(self) -> list[str]:
        return [(braced or bare).lower() for braced, bare in _VARIABLE.findall(self.text)]

    @property
    def lacks(self) -> list[str]:
        no_time = [] if set(TIMES) & set(self.variables) else ["msec"]
        return no_time + [name for name in NEEDED if name not in self.variables]

    def advice(self) -> str:
        """The directive that logs what this one does, and all that Harvest can use."""
        absent = [name for name in ADVISED if name not in self.variables]
        if self.text.endswith("}") and self.text.startswith("{"):
            text = self.text[:-1] + "".join(f',"{name}":"${name}"' for name in absent) + "}"
        else:
            text = " ".join([self.text, *(ADVISED[name] for name in absent)])
        text = text.replace("\\", "\\\\").replace("'", "\\'").replace("\t", "\\t")
        escape = f"escape={self.escape} " if self.text.startswith("{") else ""
        return f"log_format harvest {escape}'{text}';"

    def patterns(self, wanted: Collection[str], wrapped: bool = False) -> list[str]:
        """To try in turn. They capture the wanted variables. A wrapped line may have a prefix."""
        general = self._pattern(wanted, self._shape) + r"[ \t\r]*$"
        if wrapped:
            return [r"^(?:.*?[ \t\x00])??" + general]
        return [f"^{self._pattern(wanted, self._usual_shape)}$", f"^{general}"]

    def variables_matched(self, line: str) -> int:
        """Count the variables, from the first, that a line has in their places."""
        literals = _VARIABLE.split(self.text.strip())[::3]
        pattern = "^" + _literal(literals[0])
        for count, (name, after) in enumerate(zip(self.variables, literals[1:], strict=True)):
            pattern += f"(?:{self._shape(name, after)}){_literal(after)}"
            if not pl.Series([line]).str.contains(pattern).item():
                return count
        return len(self.variables)

    def _pattern(self, wanted: Collection[str], shape: Callable[[str, str], str]) -> str:
        literals = _VARIABLE.split(self.text.strip())[::3]
        pattern, captured = _literal(literals[0]), set()
        for name, after in zip(self.variables, literals[1:], strict=True):
            group = f"?P<{name}>" if name in wanted and name not in captured else "?:"
            captured.add(name)
            pattern += f"({group}{shape(name, after)}){_literal(after)}"
        return pattern

    def _shape(self, name: str, after: str) -> str:
        if name in _LISTED:
            return _listed(_LISTED[name])
        return _SHAPES.get(name) or (_QUOTED[self.escape] if after[:1] == '"' else ".*?")

    def _usual_shape(self, name: str, after: str) -> str:
        """A part of the shape, in which each character has one meaning. The regex engine
        captures such a pattern in one pass, several times faster."""
        shape, stop = self._shape(name, after), f"\\x{{{ord(after[:1] or ' '):x}}}"
        if name in _LISTED and not after.startswith((", ", " : ")):
            address = rf"[0-9.]+:[0-9]+|\[[0-9a-f:.]+\]:[0-9]+|unix:[!#-+\--~&&[^{stop}]]+|-"
            return address if name == "upstream_addr" else _LISTED[name]
        if shape == ".*?":
            return f"[^{stop}]*" if after else r"(?:[ \t]*[^ \t\r])*"
        return shape


def _literal(text: str) -> str:
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)
