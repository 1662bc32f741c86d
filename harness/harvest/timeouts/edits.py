"""Time-outs as lines for a user's config. Of a log, only the plain words of a class get here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harvest.balancing.log.locations import Location
from harvest.balancing.log.nginx_config import Retries
from harvest.timeouts.routes import Route, Setting


@dataclass(frozen=True)
class Edit:
    """`text` goes in the config's block `place`, as `how` says."""

    place: str
    how: str
    text: str


def config_edits(upstream: str, routes: Sequence[Route], setting: Setting) -> list[Edit]:
    edits = []
    if setting.ejection:
        fails, seconds = setting.ejection
        text = f"max_fails={fails}" + f" fail_timeout={seconds}s" * (fails > 0)
        edits.append(Edit(f"upstream {upstream}", "set on every server line", text))
    for location in dict.fromkeys(routes[place].location for place in sorted(setting.retries)):
        own = {n: route for n, route in enumerate(routes) if route.location is location}
        if len(own) == 1:
            how = "set in place of any lines of the same names"
            lines = list(_directives(location, setting.retries[min(own)]))
        else:
            how, lines = "add at the end", list(_nested(own, setting))
        edits.append(Edit(location.title, how, "\n".join(lines)))
    return edits


def nginx_time(seconds: float) -> str:
    return f"{seconds:.0f}s" if seconds == int(seconds) else f"{1000 * seconds:.0f}ms"


def _nested(routes: dict[int, Route], setting: Setting) -> Iterator[str]:
    """A class that stays as it is needs a location too, if a later wildcard would take it."""
    changed = {place: route for place, route in routes.items() if place in setting.retries}
    for place, route in routes.items():
        if any(later >= place and route.overlaps(other) for later, other in changed.items()):
            location = route.location
            lines = [f"{location.protocol}_pass {location.target};"]
            if place in changed:
                lines += _directives(location, setting.retries[place])
            yield from [f'location ~ "{route.regex}" {{', *(f"    {line}" for line in lines), "}"]


def _directives(location: Location, retries: Retries) -> Iterator[str]:
    protocol, now = location.protocol, location.retries
    yield f"{protocol}_read_timeout {nginx_time(retries.read_timeout or 0)};"
    if (retries.next_upstream, retries.tries) != (now.next_upstream, now.tries):
        yield f"{protocol}_next_upstream {' '.join(retries.next_upstream)};"
        yield f"{protocol}_next_upstream_tries {retries.tries};"
