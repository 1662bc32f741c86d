"""Which location of an nginx.conf serves a path, and under what time-out."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from harvest.balancing.log.nginx_config import PASS, Retries, Settings, passed_to
from harvest.balancing.log.nginx_files import Directive

# What Nginx does if a config says nothing.
READ_TIMEOUT = 60.0

# The modifier may touch the pattern, as in `location =/health`.
_MODIFIER_AND_PATTERN = re.compile(r"(=|\^~|~\*?|) ?(.*)", re.DOTALL)


class _Match(NamedTuple):
    """A location that serves a path. If it is not final, an outer regular expression may win."""

    location: "Location"
    is_final: bool


@dataclass(frozen=True, eq=False)
class Location:
    """A `location` block, or with no `modifier` and `pattern` a `server` block."""

    # The first name of the server that it is in.
    server: str
    modifier: str
    pattern: str
    # The names of its own directives.
    names: frozenset[str]
    # How it passes requests on, such as `proxy` or `fastcgi`, and where to, if it does.
    protocol: str
    target: str
    retries: Retries
    # Whether it passes WebSockets too.
    upgrades: bool
    children: tuple["Location", ...]

    @property
    def is_regex(self) -> bool:
        return self.modifier.startswith("~")

    @property
    def is_prefix(self) -> bool:
        return self.modifier in ("", "^~") and not self.pattern.startswith("@")

    @property
    def group(self) -> str:
        """The name of the upstream group that it passes to."""
        return passed_to(self.target)

    @property
    def title(self) -> str:
        """What to call it, as in `location = /health of shop.example`."""
        words = ["location", self.modifier, self.pattern]
        if self.server:
            words += ["of", self.server]
        return " ".join(word for word in words if word)

    def within(self) -> Iterator["Location"]:
        """Yield every block inside this one, in the config's order."""
        for child in self.children:
            yield child
            yield from child.within()

    def serving(self, path: str) -> "Location":
        """Return the location that Nginx would choose for a path, or this one if none fits."""
        return self._search(path).location

    def matches(self, path: str) -> bool:
        """Say whether a path matches this location's regular expression."""
        # PCRE may leave the P out of a named group.
        pattern = re.sub(r"\(\?<(?=\w)", "(?P<", self.pattern)
        flags = re.IGNORECASE if self.modifier == "~*" else re.NOFLAG
        return bool(re.search(pattern, path, flags))

    def _search(self, path: str) -> _Match:
        """Find an exact match, or else a regular expression, or else the longest prefix.

        Regular expressions inside the longest prefix go first, and `^~` shuts out those beside it.
        """
        for child in self.children:
            if child.modifier == "=" and child.pattern == path:
                return _Match(child, is_final=True)

        match = _Match(self, is_final=False)
        if longest := self._longest_prefix(path):
            match = longest._search(path)
            if match.is_final or longest.modifier == "^~":
                return match

        for child in self.children:
            if child.is_regex and child.matches(path):
                return _Match(child.serving(path), is_final=True)
        return match

    def _longest_prefix(self, path: str) -> "Location | None":
        prefixes = [child for child in self.children if child.is_prefix]
        fitting = [child for child in prefixes if path.startswith(child.pattern)]
        return max(fitting, key=lambda child: len(child.pattern), default=None)


@dataclass(frozen=True)
class _Scope:
    """What holds in a block, and is inherited by the blocks inside it."""

    settings: Settings = field(default_factory=dict)
    upgrades: bool = False
    server: str = ""


def read_servers(tree: Sequence[Directive]) -> list[Location]:
    """Return every `server` block. Locations outside one, as in a fragment, make one more."""
    top = _location([], tree, _Scope())
    servers = [block for block in top.within() if not block.pattern]
    loose = tuple(child for child in top.children if child.pattern)
    return [*servers, replace(top, children=loose)]


def _location(arguments: Sequence[str], block: Sequence[Directive], outer: _Scope) -> Location:
    own = {directive["directive"]: directive["args"] for directive in block}
    server_names = own.get("server_name", [outer.server])
    scope = _Scope(
        settings=outer.settings | own,
        upgrades=_passes_upgrades(block, outer),
        server=server_names[0] if server_names else "",
    )
    protocol, target = _destination(own)
    retries = Retries.from_settings(protocol, scope.settings)
    words = _MODIFIER_AND_PATTERN.fullmatch(" ".join(arguments))
    assert words is not None
    children = [
        _location(directive["args"], directive["block"], scope)
        for directive in block
        if directive["directive"] in ("http", "server", "location") and "block" in directive
    ]
    return Location(
        server=scope.server.strip("_"),
        modifier=words[1],
        pattern=words[2],
        names=frozenset(own),
        protocol=protocol,
        target=target,
        retries=replace(retries, read_timeout=retries.read_timeout or READ_TIMEOUT),
        upgrades=scope.upgrades,
        children=tuple(children),
    )


def _passes_upgrades(block: Sequence[Directive], outer: _Scope) -> bool:
    headers = [line["args"] for line in block if line["directive"] == "proxy_set_header"]
    # Only a block with no headers of its own inherits any.
    if not headers:
        return outer.upgrades
    return any(header and header[0].lower() == "upgrade" for header in headers)


def _destination(own: Settings) -> tuple[str, str]:
    """Return the protocol and the target of a block's `proxy_pass`, or the like."""
    for name, arguments in own.items():
        if found := PASS.fullmatch(name):
            return found[1], arguments[0]
    return "proxy", ""
