"""A route is a set of logged requests that a config could give a time-out of its own.

Nginx sets a time-out by location, whatever the method. A class gets a location nested in the one
that serves it now, and so keeps its headers and its access rules.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import polars as pl

from harvest.balancing.log.locations import Location, read_servers
from harvest.balancing.log.nginx_config import NginxConfig, Retries
from harvest.balancing.log.nginx_files import Directive
from harvest.balancing.log.request_classes import MAX_DEPTH
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.core.errors import InputError

# A nested location would lose these.
NOT_INHERITED = {"break", "if", "limit_except", "return", "rewrite", "set", "try_files"}
_PLAIN_TARGET = re.compile(r"(?:[a-z]+://)?[\w.:\[\]-]+|unix:[\w./-]+", re.ASCII)
_PLAIN_TEMPLATE = re.compile(r"[\w./*-]+", re.ASCII)
# Quotes, spaces and the names and numbers of groups would not survive being copied.
_UNCOPYABLE = re.compile(r"""["'\s]|\\[0-9gk]|\(\?[^:=!]""")


@dataclass(frozen=True)
class Route:
    """The requests of a `location` whose path fits `template`, or with none, the rest of them."""

    location: Location
    template: str | None = None
    # The config's regular expressions, which must keep the paths that they take now.
    rivals: tuple[Location, ...] = ()
    # Whether a setting for these requests would leave all others alone.
    settable: bool = True

    @property
    def segments(self) -> list[str]:
        return self.template.split("/") if self.template else []

    @property
    def shape(self) -> str:
        """A regular expression for its paths."""
        if not self.template:
            return ""
        patterns = ["[^/]+" if name == "*" else name.replace(".", r"\.") for name in self.segments]
        return "/".join(patterns) + ("(?:/|$)" if self._takes_deeper_paths else "$")

    @property
    def regex(self) -> str:
        """The pattern of its nested location: its paths, less those that its rivals take."""
        is_one_path = "*" not in self.segments and not self._takes_deeper_paths
        guards = ""
        for rival in self.rivals:
            if not is_one_path or rival.matches(str(self.template)):
                flags = "i" if rival.modifier == "~*" else ""
                guards += f"(?!.*(?{flags}:{rival.pattern}))"
        return f"^{guards}{self.shape}"

    def overlaps(self, other: "Route") -> bool:
        """Say whether some path fits both templates."""
        if self.location is not other.location or len(self.segments) != len(other.segments):
            return False
        pairs = zip(self.segments, other.segments, strict=True)
        return all(mine == theirs or "*" in (mine, theirs) for mine, theirs in pairs)

    @property
    def _takes_deeper_paths(self) -> bool:
        """A class of the greatest depth stands for all that is below it too."""
        return len(self.segments) > MAX_DEPTH


class Ejection(NamedTuple):
    """When Nginx takes a failing server out of rotation, and for how many seconds."""

    max_fails: int
    fail_timeout: int


@dataclass(frozen=True)
class Setting:
    """What differs from the config. With nothing in it, it is the config."""

    # By the route's place among the routes.
    retries: Mapping[int, Retries] = field(default_factory=dict)
    # For every server.
    ejection: Ejection | None = None


def find_routes(log: UpstreamLog, requests: pl.DataFrame) -> tuple[list[Route], np.ndarray]:
    """Divide requests into routes, by their `class` and `target`.

    Returns the routes in the order that Nginx must try them, and each request's place among them.
    """
    table = requests.select(
        path=pl.col("target").str.extract(r"^(?:[A-Za-z]+://[^/]*)?(/[^?#]*)").fill_null("/"),
        template=pl.col("class").cast(pl.String).str.extract("^[^ ]+ (/.*)$"),
    )
    servers = _passing_locations(log)
    location_of = {path: _serving(_normalised(path), servers) for path in table["path"].unique()}
    templates: dict[Location, set[str]] = {location: set() for location in servers}
    for path, template in table.drop_nulls().unique().iter_rows():
        if location := location_of[path]:
            templates[location].add(template)
    # A path that leads elsewhere came by a rewrite or by try_files, most likely to a named one.
    indirect = max(servers, key=lambda location: location.pattern.startswith("@"))

    routes: list[Route] = []
    places: dict[str, int] = {}
    for location, server in servers.items():
        own = _split(location, server, templates[location])
        first_to_fit = re.compile("|".join(f"({route.shape})" for route in own))
        for path, serving in location_of.items():
            if serving is location:
                found = first_to_fit.match(_normalised(path))
                assert found is not None and found.lastindex is not None
                places[path] = len(routes) + found.lastindex - 1
            elif serving is None and location is indirect:
                places[path] = len(routes) + len(own) - 1
        routes += own
    return routes, table["path"].replace_strict(places).to_numpy().astype(np.int64)


def has_locations(config: NginxConfig) -> bool:
    """Say whether any location passes requests on."""
    servers = read_servers(config.tree)
    return any(location.target for server in servers for location in server.within())


def _normalised(path: str) -> str:
    """The path as Nginx matches it against locations."""
    return re.sub("/+", "/", unquote(path))


def _passing_locations(log: UpstreamLog) -> dict[Location, Location]:
    """Find each location that passes to the logged servers, and its server block."""
    config = log.log.config
    tree = config.tree
    if log.upstream.name in config.upstreams and not has_locations(config):
        tree = [*tree, _assumed_location(log.upstream.name)]
    names = {log.upstream.name, *log.servers}
    named = {}
    # A host name or a variable may stand for the servers.
    possible = {}
    for server in read_servers(tree):
        for location in server.within():
            if location.target and location.group in names:
                named[location] = server
            elif location.target and location.group not in config.upstreams:
                possible[location] = server
    if not named and not possible:
        raise InputError(
            f"No location in --conf passes requests to {log.servers[0]}, so its time-outs are "
            "not known. Give the whole config, as `nginx -T` prints it."
        )
    return named or possible


def _assumed_location(upstream: str) -> Directive:
    passing = Directive(directive="proxy_pass", args=[f"http://{upstream}"], line=0, file=Path())
    return Directive(directive="location", args=["/"], line=0, file=Path(), block=[passing])


def _serving(path: str, servers: Mapping[Location, Location]) -> Location | None:
    """Find the first of these locations that serves a path in its own server block."""
    try:
        reached = [server.serving(path) for server in dict.fromkeys(servers.values())]
    except re.error as error:
        raise InputError(
            f"Harvest cannot read the location {error.pattern!r} in --conf: {error.msg}. "
            "Simplify it in a copy of the config."
        ) from None
    return next((location for location in reached if location in servers), None)


def _split(location: Location, server: Location, templates: Iterable[str]) -> list[Route]:
    """Give a location a route for each template and one for the rest, or else one for it all."""
    rivals = _rivals(location, server)
    if not _can_nest(location, server) or any(_UNCOPYABLE.search(at.pattern) for at in rivals):
        # Locations inside it that pass requests on would inherit its setting.
        is_inherited = any(inner.target for inner in location.within())
        return [Route(location, settable=not is_inherited)]

    # A name goes before a wildcard, as it did when requests were given their classes.
    def precedence(template: str) -> tuple[list[bool], str]:
        return [name == "*" for name in template.split("/")], template

    ordered = sorted(filter(_PLAIN_TEMPLATE.fullmatch, templates), key=precedence)
    nested = [Route(location, template, rivals) for template in ordered]
    return [*nested, Route(location, settable=False)]


def _rivals(location: Location, server: Location) -> tuple[Location, ...]:
    """Find the regular expressions that a new one, nested in this location, would go before."""
    if location.modifier == "^~" and location in server.children:
        return ()
    inner = list(location.within())
    return tuple(other for other in server.within() if other.is_regex and other not in inner)


def _can_nest(location: Location, server: Location) -> bool:
    """Say whether a location nested in this one would treat its requests the same."""
    return (
        location.is_prefix
        and not location.names & NOT_INHERITED
        and "rewrite" not in server.names
        and not any("_lua" in name for name in location.names)
        and _PLAIN_TARGET.fullmatch(location.target) is not None
        and not any(inner.is_prefix for inner in location.within())
    )
