"""The sets of logged requests that a config could give time-outs of their own.

Nginx sets a time-out by location, whatever the method. A class gets a location nested in the one
that serves it now, and so keeps its headers and its access rules.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

import numpy as np
import polars as pl

from harvest.balancing.log.locations import Location, read_servers
from harvest.balancing.log.nginx_config import NginxConfig, Retries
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
    """The requests of a `location` whose path fits `template`, or else the rest of them.

    It must leave alone the paths that the regular expressions of its `rivals` take now.
    """

    location: Location
    template: str | None = None
    rivals: tuple[Location, ...] = ()
    settable: bool = True

    @property
    def shape(self) -> str:
        """A regular expression for its paths. A class stands for all that is deeper than it."""
        names = str(self.template).split("/")
        shape = "/".join("[^/]+" if name == "*" else name.replace(".", r"\.") for name in names)
        return shape + ("(?:/|$)" if len(names) > MAX_DEPTH else "$")

    @property
    def regex(self) -> str:
        is_open = "[^/]" in self.shape or self.shape.endswith(")")
        rivals = [rival for rival in self.rivals if is_open or rival.matches(str(self.template))]
        guards = [f"(?!.*(?{'i' * (r.modifier == '~*')}:{r.pattern}))" for r in rivals]
        return f"^{''.join(guards)}{self.shape}"

    def overlaps(self, other: "Route") -> bool:
        mine, theirs = (str(route.template).split("/") for route in (self, other))
        return (
            self.location is other.location
            and len(mine) == len(theirs)
            and all(a == b or "*" in (a, b) for a, b in zip(mine, theirs, strict=True))
        )


@dataclass(frozen=True)
class Setting:
    """What differs from the config: `retries` by place among the routes, and every server's
    (max_fails, fail_timeout)."""

    retries: Mapping[int, Retries] = field(default_factory=dict)
    ejection: tuple[int, int] | None = None


def find_routes(log: UpstreamLog, requests: pl.DataFrame) -> tuple[list[Route], np.ndarray]:
    """The routes in the order that Nginx must try them, and the place among them of each of the
    `requests`, by its `class` and `target`."""
    bare = pl.col("target").str.extract(r"^(?:[A-Za-z]+://[^/]*)?(/[^?#]*)").fill_null("/")
    table = requests.select(
        path=bare, template=pl.col("class").cast(pl.String).str.extract("^[^ ]+ (/.*)$")
    )
    homes = _homes(log)
    paths = {path: re.sub("/+", "/", unquote(path)) for path in table["path"].unique()}
    served = {path: _serving(plain, homes) for path, plain in paths.items()}
    templates: dict[Location, set[str]] = {location: set() for location in homes}
    for path, template in table.drop_nulls().unique().iter_rows():
        if home := served[path]:
            templates[home].add(template)
    # A path that leads elsewhere came by a rewrite or by try_files, most likely to a named one.
    indirect = max(homes, key=lambda location: location.pattern.startswith("@"))

    routes, places = list[Route](), {}
    for location, server in homes.items():
        own = _split(location, server, templates[location])
        shapes = re.compile("|".join(f"({r.shape if r.template else ''})" for r in own))
        for path in (path for path, home in served.items() if home is location):
            found = shapes.match(paths[path])
            assert found is not None and found.lastindex is not None
            places[path] = len(routes) + found.lastindex - 1
        routes += own
        if location is indirect:
            places |= {path: len(routes) - 1 for path, home in served.items() if home is None}
    return routes, table["path"].replace_strict(places).to_numpy().astype(np.int64)


def has_locations(config: NginxConfig) -> bool:
    return any(at.target for server in read_servers(config.tree) for at in server.within())


def _homes(log: UpstreamLog) -> dict[Location, Location]:
    """Each location that passes to the logged servers, and its server block."""
    config = log.log.config
    tree = config.tree
    if log.upstream.name in config.upstreams and not has_locations(config):
        passes = {"directive": "proxy_pass", "args": [f"http://{log.upstream.name}"]}
        tree = [*tree, {"directive": "location", "args": ["/"], "block": [passes]}]
    passing = {
        location: server
        for server in read_servers(tree)
        for location in server.within()
        if location.target
    }
    names = {log.upstream.name, *log.servers}
    own = {at: server for at, server in passing.items() if at.group in names}
    # A host name or a variable may stand for them.
    own = own or {at: server for at, server in passing.items() if at.group not in config.upstreams}
    if not own:
        raise InputError(
            f"No location in --conf passes requests to {log.servers[0]}, so its time-outs are "
            "not known. Give the whole config, as `nginx -T` prints it."
        )
    return own


def _serving(path: str, homes: dict[Location, Location]) -> Location | None:
    try:
        reached = [server.serving(path) for server in dict.fromkeys(homes.values())]
    except re.error as error:
        raise InputError(
            f"Harvest cannot read the location {error.pattern!r} in --conf: {error.msg}. "
            "Simplify it in a copy of the config."
        ) from None
    return next((location for location in reached if location in homes), None)


def _split(location: Location, server: Location, templates: set[str]) -> Sequence[Route]:
    inner = list(location.within())
    rivals = [at for at in server.within() if at.is_regex and at not in inner]
    if location.modifier == "^~" and location in server.children:
        rivals = []
    if (
        not location.is_prefix
        or location.names & NOT_INHERITED
        or "rewrite" in server.names
        or any("_lua" in name for name in location.names)
        or not _PLAIN_TARGET.fullmatch(location.target)
        or any(child.is_prefix for child in inner)
        or any(_UNCOPYABLE.search(rival.pattern) for rival in rivals)
    ):
        return [Route(location, settable=not any(child.target for child in inner))]
    # A name goes before a wildcard, as it did when requests were given their classes.
    ordered = sorted(
        filter(_PLAIN_TEMPLATE.fullmatch, templates),
        key=lambda template: ([name == "*" for name in template.split("/")], template),
    )
    nested = [Route(location, template, tuple(rivals)) for template in ordered]
    return [*nested, Route(location, settable=False)]
