"""Lines of a time, a key and a size with no header, as in webcachesim's traces."""

import re
from functools import partial

from harvest.eviction.trace.events import Events
from harvest.eviction.trace.inputs import TraceInput
from harvest.eviction.trace.tabular import join_rows, read_rows

NAME = "table"

_LINE = r"^(?P<time>[0-9][0-9.]*)[ \t,;]+(?P<key>[^ \t,;]+)[ \t,;]+(?P<size>[0-9]+)$"


def recognises(trace: TraceInput) -> bool:
    """A title above a header, such as `2026 export 1`, can look like one of these lines."""
    return bool(re.match(_LINE, trace.first_line)) and not any(map(_is_header, trace.first_lines))


def read(trace: TraceInput) -> Events:
    return join_rows(trace.parse_lines(_LINE, partial(read_rows, needs_times=trace.needs_times)))


def _is_header(line: str) -> bool:
    return {"key", "size"} <= set(re.split(r"\W+", line.lower()))
