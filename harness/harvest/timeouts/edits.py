"""Writes a setting of time-outs as lines for the user's config.

Anyone can put text in a log, so all that gets here from one is a path template of plain words.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from harvest.balancing.log.locations import Location
from harvest.balancing.log.nginx_config import Retries
from harvest.timeouts.routes import Ejection, Route, Setting


@dataclass(frozen=True)
class Edit:
    """`text` goes in the config's block `place`, as `how` says."""

    place: str
    how: str
    text: str


def config_edits(upstream: str, routes: Sequence[Route], setting: Setting) -> list[Edit]:
    """List the edits to the upstream block, and to each location, that make this setting."""
    edits = []
    if setting.ejection:
        text = _server_parameters(setting.ejection)
        edits.append(Edit(f"upstream {upstream}", "set on every server line", text))
    for location in dict.fromkeys(routes[place].location for place in sorted(setting.retries)):
        own = {place: route for place, route in enumerate(routes) if route.location is location}
        if len(own) == 1:
            [place] = own
            how = "set in place of any lines of the same names"
            lines = _directives(location, setting.retries[place])
        else:
            how = "add at the end"
            lines = _nested_locations(own, setting)
        edits.append(Edit(location.title, how, "\n".join(lines)))
    return edits


def nginx_time(seconds: float) -> str:
    return f"{seconds:.0f}s" if seconds == int(seconds) else f"{1000 * seconds:.0f}ms"


def _server_parameters(ejection: Ejection) -> str:
    if not ejection.max_fails:
        return "max_fails=0"
    return f"max_fails={ejection.max_fails} fail_timeout={ejection.fail_timeout}s"


def _nested_locations(routes: Mapping[int, Route], setting: Setting) -> Iterator[str]:
    changed = {place: route for place, route in routes.items() if place in setting.retries}
    for place, route in routes.items():
        # A route that stays as it is needs a location too, if a later wildcard would take it.
        is_shadowed = any(
            later > place and route.overlaps(other) for later, other in changed.items()
        )
        if place not in changed and not is_shadowed:
            continue
        location = route.location
        yield f'location ~ "{route.regex}" {{'
        yield f"    {location.protocol}_pass {location.target};"
        if place in changed:
            for line in _directives(location, setting.retries[place]):
                yield f"    {line}"
        yield "}"


def _directives(location: Location, retries: Retries) -> Iterator[str]:
    protocol = location.protocol
    present = location.retries
    yield f"{protocol}_read_timeout {nginx_time(retries.read_timeout or 0)};"
    if retries.next_upstream != present.next_upstream or retries.tries != present.tries:
        yield f"{protocol}_next_upstream {' '.join(retries.next_upstream)};"
        yield f"{protocol}_next_upstream_tries {retries.tries};"
