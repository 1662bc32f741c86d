"""Fits the lines of an access log to its formats, and accounts for those that fit none."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from harvest.balancing.log.nginx_format import LogFormat
from harvest.core.errors import InputError
from harvest.tables.quoting import shape
from harvest.tables.sources import Block

# A format must fit this share of the lines that look like requests, and this share of all lines.
LEAST_FIT_OF_REQUESTS = 0.5
LEAST_FIT_OF_ALL = 0.05
SAMPLE = 100

_ERROR_LOG = r"[0-9]{4}/[0-9]{2}/[0-9]{2} [0-9:]{8} \[[a-z]+\] [0-9]+#"
_REQUEST = r"\b(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)\b|HTTP/[0-9]"


@dataclass(frozen=True)
class Census:
    """Of some lines. `suspects` are the first that fit no format and are not the error log's,
    and `misfits` the first of those that look like requests."""

    fits: int
    skipped: Counter[str]
    suspects: pl.DataFrame
    misfits: pl.DataFrame

    def __add__(self, later: "Census") -> "Census":
        return Census(
            self.fits + later.fits,
            self.skipped + later.skipped,
            pl.concat([self.suspects, later.suspects]).head(SAMPLE),
            pl.concat([self.misfits, later.misfits]).head(SAMPLE),
        )

    def judge(self, source: str | Path, formats: Sequence[LogFormat]) -> Counter[str]:
        """A whole file's skipped lines by reason, if the formats fit enough of it."""
        skipped = self.skipped.copy()
        for sample, rivals, share in (
            (self.misfits, skipped["misfit"], LEAST_FIT_OF_REQUESTS),
            (self.suspects, skipped["misfit"] + skipped["other_output"], LEAST_FIT_OF_ALL),
        ):
            if self.fits < share * (self.fits + rivals):
                raise InputError(_explain(source, self.fits, rivals, sample, formats))
        skipped["other_output"] += skipped.pop("error_log", 0)
        return +skipped


def fit_lines(
    block: Block, formats: Sequence[LogFormat], wanted: Collection[str]
) -> tuple[pl.DataFrame, Census]:
    """The lines that fit, in order, with a column for each wanted variable."""
    usable = sorted((f for f in formats if not f.lacks), key=lambda f: -len(f.variables))
    text, fitted, rest = pl.col("text"), [], block.lines()
    for wrapped in (False, True):
        rest = rest.with_columns(text=_unwrapped()) if wrapped else rest
        for log_format in usable:
            for pattern in log_format.patterns(wanted, wrapped):
                if len(rest):
                    fields = rest["text"].str.extract_groups(pattern).struct.unnest()
                    fit = fields["request_time"].is_not_null()
                    fitted.append(fields.with_columns(rest["line"]).filter(fit))
                    rest = rest.filter(~fit)
    fits = pl.concat([rest.select("line").clear(), *filter(len, fitted)], how="diagonal")
    fits = fits if fits["line"].is_sorted() else fits.sort("line")

    rest = rest.filter(text.str.contains(r"\S"))
    suspects = rest.filter(~text.str.contains(_ERROR_LOG))
    skipped = Counter(error_log=len(rest) - len(suspects))
    if block.is_last and len(fits):
        if len(suspects) and suspects["line"][-1] > fits["line"][-1]:
            skipped["cut_off"], suspects = 1, suspects[:-1]
        elif _last_address_is_cut(fits, formats):
            skipped["cut_off"], fits = 1, fits[:-1]
    misfits = suspects.filter(text.str.contains(_REQUEST))
    skipped.update(misfit=len(misfits), other_output=len(suspects) - len(misfits))
    return fits, Census(len(fits), skipped, suspects.head(SAMPLE), misfits.head(SAMPLE))


def _unwrapped() -> pl.Expr:
    """Undo the JSON of Docker and journald, and rsyslog's spelling of a tab."""
    text = pl.col("text")
    inner = [text.str.json_path_match(f"$.{key}") for key in ("log", "MESSAGE", "message")]
    return pl.coalesce(*inner, text).str.strip_chars_end().str.replace_all("#011", "\t")


def _last_address_is_cut(fits: pl.DataFrame, formats: Sequence[LogFormat]) -> bool:
    """A line that ends in an address still fits its format with part of the address gone."""
    if not any(log_format.text.endswith("$upstream_addr") for log_format in formats):
        return False
    last, earlier = fits["upstream_addr"][-1], fits["upstream_addr"][:-1]
    return not (earlier == last).any() and earlier.str.starts_with(last).any()


def _explain(
    source: str | Path, fits: int, misfits: int, sample: pl.DataFrame, formats: Sequence[LogFormat]
) -> str:
    for log_format in sorted(formats, key=lambda f: -len(f.variables)):
        described = sample["text"].str.contains(log_format.patterns((), wrapped=True)[0])
        if log_format.lacks and described.sum() > len(sample) / 2 and not fits:
            return (
                f"{source} does not record {', '.join('$' + name for name in log_format.lacks)}, "
                "so it cannot show which server took a request and how long that took. "
                f"Add this to the http block, and reload Nginx:\n\n    {log_format.advice()}\n"
                "    access_log /var/log/nginx/harvest.log harvest;\n"
            )
    line, text = sample.row(0)
    return (
        f"{source}: the log format fits only {fits} of {fits + misfits} lines. "
        f"The first misfit is line {line}, here with x for a letter and # for a digit:\n\n"
        f"    {shape(text)}\n\n{_departure(text, formats)}"
        "Give the config or the --log-format that wrote this file. "
        "If the format changed on the way, give only the lines since."
    )


def _departure(line: str, formats: Sequence[LogFormat]) -> str:
    """Say where a line stops following the format that it follows furthest."""
    usable = [log_format for log_format in formats if not log_format.lacks] or formats
    nearest = max(usable, key=lambda log_format: log_format.variables_matched(line))
    matched = nearest.variables_matched(line)
    if matched == len(nearest.variables):
        return "It goes on after the format ends. "
    return f"It departs from the format at ${nearest.variables[matched]}. "
