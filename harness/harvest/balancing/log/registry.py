"""The formats of access log that Harvest reads, and the choice among them."""

from collections.abc import Sequence
from dataclasses import replace

from harvest.balancing.log.nginx_reader import NginxReader
from harvest.balancing.log.reader import LogReader, ReadOptions

# By the name that --log-format takes.
READERS: dict[str, type[LogReader]] = {
    "nginx": NginxReader,
}


def choose_reader(options: ReadOptions, first_lines: Sequence[str]) -> LogReader:
    """Return the reader that the user asked for, or else the first that recognises the file."""
    if options.log_format in READERS:
        return READERS[options.log_format](replace(options, log_format=None))
    if options.log_format is None and not options.config.formats:
        for reader in READERS.values():
            if reader.recognises(first_lines):
                return reader(options)
    # Nginx's lines have no fixed form, so a format that is spelled out or in a config is Nginx's.
    return NginxReader(options)
