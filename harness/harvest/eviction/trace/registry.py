"""The formats of trace that Harvest reads. To add one, write its file and list it here."""

from typing import Protocol

from harvest.eviction.trace.events import Events
from harvest.eviction.trace.formats import headerless, meta, module, monitor, table, twitter
from harvest.eviction.trace.inputs import TraceInput


class TraceFormat(Protocol):
    """A format is a module with these three names."""

    # What `inspect` calls it. Only files with the same name can be merged.
    NAME: str

    def recognises(self, trace: TraceInput) -> bool:
        """Tell from its start whether a trace is in this format."""

    def read(self, trace: TraceInput) -> Events:
        """Read the whole trace into the neutral table."""


# The first that recognises a trace reads it. Those that look at `columns` must come after those
# that look at lines, and `table` takes whatever is left.
FORMATS: tuple[TraceFormat, ...] = (
    module,
    monitor,
    twitter,
    headerless,
    meta,
    table,
)


def format_of(trace: TraceInput) -> TraceFormat:
    """Return the format that a trace is in."""
    return next(candidate for candidate in FORMATS if candidate.recognises(trace))
