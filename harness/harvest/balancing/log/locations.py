"""Which location of an nginx.conf serves a path, and under what time-out."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from harvest.balancing.log.nginx_config import PASS, Directive, Retries, Settings, passed_to

# What Nginx does if a config says nothing.
READ_TIMEOUT = 60.0


@dataclass(frozen=True, eq=False)
class Location:
    """A `location`, or with no `modifier` and `pattern` a `server`. `names` are its own directives.

    It passes requests by `protocol` to `target`, if it has one. `upgrades` means WebSockets too.
    """

    server: str
    modifier: str
    pattern: str
    names: frozenset[str]
    protocol: str
    target: str
    retries: Retries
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
        return passed_to(self.target)

    @property
    def title(self) -> str:
        words = ["location", self.modifier, self.pattern, self.server and f"of {self.server}"]
        return " ".join(filter(None, words))

    def within(self) -> Iterator["Location"]:
        for child in self.children:
            yield child
            yield from child.within()

    def serving(self, path: str) -> "Location":
        return self._search(path)[0]

    def _search(self, path: str) -> tuple["Location", bool]:
        """An exact match; else the longest prefix, unless a regular expression matches, the
        innermost first. The flag says that no outer one gets a turn."""
        for child in self.children:
            if child.modifier == "=" and child.pattern == path:
                return child, True
        prefixes = [c for c in self.children if c.is_prefix and path.startswith(c.pattern)]
        longest = max(prefixes, key=lambda child: len(child.pattern), default=None)
        found, final = longest._search(path) if longest else (self, False)
        if not final and not (longest and longest.modifier == "^~"):
            for child in self.children:
                if child.is_regex and child.matches(path):
                    return child._search(path)[0], True
        return found, final

    def matches(self, path: str) -> bool:
        # PCRE may leave the P out of a named group.
        pattern = re.sub(r"\(\?<(?=\w)", "(?P<", self.pattern)
        return bool(re.search(pattern, path, re.IGNORECASE if self.modifier == "~*" else 0))


def read_servers(tree: Sequence[Directive]) -> list[Location]:
    """Every `server` block. Locations outside one, as in a fragment, make one more."""
    top = _location([], tree, {}, False, "")
    servers = [child for child in top.within() if not child.pattern]
    return [*servers, replace(top, children=tuple(c for c in top.children if c.pattern))]


def _location(
    arguments: Sequence[str],
    block: Sequence[Directive],
    inherited: Settings,
    upgrades: bool,
    server: str,
) -> Location:
    own = {directive["directive"]: directive["args"] for directive in block}
    settings, server = inherited | own, "".join(own.get("server_name", [server])[:1])
    headers = [d["args"][:1] for d in block if d["directive"] == "proxy_set_header"]
    # A block with headers of its own inherits none.
    upgrades = any("".join(name).lower() == "upgrade" for name in headers) if headers else upgrades
    passes = [(found[1], own[name][0]) for name in own if (found := PASS.fullmatch(name))]
    protocol, target = passes[0] if passes else ("proxy", "")
    retries = Retries.from_settings(protocol, settings)
    words = re.fullmatch(r"(=|\^~|~\*?|) ?(.*)", " ".join(arguments), re.DOTALL)
    assert words is not None
    return Location(
        server=server.strip("_"),
        modifier=words[1],
        pattern=words[2],
        names=frozenset(own),
        protocol=protocol,
        target=target,
        retries=replace(retries, read_timeout=retries.read_timeout or READ_TIMEOUT),
        upgrades=upgrades,
        children=tuple(
            _location(d["args"], d["block"], settings, upgrades, server)
            for d in block
            if d["directive"] in ("http", "server", "location") and "block" in d
        ),
    )
