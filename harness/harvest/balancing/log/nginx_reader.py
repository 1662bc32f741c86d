"""The reader of Nginx's access logs, in any `log_format`."""

import polars as pl

from harvest.balancing.log import nginx_requests
from harvest.balancing.log.nginx_format import LogFormat
from harvest.balancing.log.reader import LogReader, Misfits, ReadOptions, match_patterns
from harvest.balancing.log.schema import Rows
from harvest.core.errors import InputError


class NginxReader(LogReader):
    """Reads by the format that the user gave, or else by every format in the config."""

    own_messages = r"[0-9]{4}/[0-9]{2}/[0-9]{2} [0-9:]{8} \[[a-z]+\] [0-9]+#"
    finer_times = "Add $msec to the log_format."

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        formats = options.config.formats
        if options.log_format is not None:
            formats = [LogFormat.from_option(options.log_format)]
        if not formats:
            raise InputError(
                "Say how the log was written: give --conf nginx.conf, or --log-format."
            )
        # A line may fit a format that leaves out some of its variables, so the fullest goes first.
        self.formats = sorted(formats, key=lambda log_format: -len(log_format.variables))
        self.usable = [log_format for log_format in self.formats if not log_format.lacks]
        self.wanted = nginx_requests.wanted_variables(options.features, options.detail)

    def fields(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Return a column of text for each wanted variable."""
        patterns = []
        for log_format in self.usable:
            patterns.append(log_format.quick_pattern(self.wanted))
            patterns.append(log_format.pattern(self.wanted))
        return match_patterns(lines, patterns)

    def prefixed_fields(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Do as `fields` does, skipping as few words at the start of each line as will do."""
        patterns = [log_format.prefixed_pattern(self.wanted) for log_format in self.usable]
        return match_patterns(lines, patterns)

    def rows(self, fields: pl.DataFrame) -> Rows:
        """Turn Nginx's variables into the neutral table."""
        return nginx_requests.to_rows(fields, self.options.features, self.options.detail)

    def ends_cut_off(self, fields: pl.DataFrame) -> bool:
        """Say whether the last line ends in only the start of an address that others have."""
        if not any(log_format.text.endswith("$upstream_addr") for log_format in self.formats):
            return False
        last = fields["upstream_addr"][-1]
        earlier = fields["upstream_addr"][:-1]
        return not (earlier == last).any() and earlier.str.starts_with(last).any()

    def explain(self, misfits: Misfits) -> str:
        """Say what the log's format lacks, or else where its lines depart from the format."""
        sample = misfits.sample["text"]
        for log_format in self.formats:
            described = sample.str.contains(log_format.prefixed_pattern(()))
            if log_format.lacks and described.sum() > len(sample) / 2 and not misfits.fits:
                return _advice_on(misfits.source, log_format)
        return misfits.message(self._departure(sample[0]))

    def _departure(self, line: str) -> str:
        """Say where a line stops following the format that it follows furthest."""
        formats = self.usable or self.formats
        nearest = max(formats, key=lambda log_format: log_format.variables_matched(line))
        matched = nearest.variables_matched(line)
        if matched == len(nearest.variables):
            return "It goes on after the format ends. "
        return f"It departs from the format at ${nearest.variables[matched]}. "


def _advice_on(source: str, log_format: LogFormat) -> str:
    lacking = ", ".join(f"${name}" for name in log_format.lacks)
    return (
        f"{source} does not record {lacking}, so it cannot show which server took a request and "
        "how long that took. Add this to the http block, and reload Nginx:\n\n"
        f"    {log_format.advice()}\n"
        "    access_log /var/log/nginx/harvest.log harvest;\n"
    )
