"""Reads the lines of one access log into a column for each wanted variable."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import polars as pl

from harvest.errors import InputError
from harvest.logs.nginx_format import LogFormat
from harvest.logs.sources import opened, scan_lines

# A format must fit this share of the lines that look like requests, and this share of all lines.
LEAST_FIT_OF_REQUESTS = 0.5
LEAST_FIT_OF_ALL = 0.05
LINES_PER_BATCH = 250_000

_ERROR_LOG = r"[0-9]{4}/[0-9]{2}/[0-9]{2} [0-9:]{8} \[[a-z]+\] [0-9]+#"
_REQUEST = r"\b(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)\b|HTTP/[0-9]"


def read_lines(
    source: str | Path, formats: Sequence[LogFormat], wanted: Collection[str]
) -> tuple[pl.DataFrame, Counter[str]]:
    """Return the lines that fit, in order, and the others' count by reason. `-` is stdin."""
    usable = sorted((f for f in formats if not f.lacks), key=lambda f: -len(f.variables))
    fitted, unfitted = [], []
    for lines in _batches(source):
        rest = lines.filter(pl.col("text").str.contains(r"\S"))
        for wrapped in (False, True):
            rest = rest.with_columns(text=_unwrapped()) if wrapped else rest
            for log_format in usable:
                if not rest.is_empty():
                    fit, rest = _split(rest, log_format.pattern(wanted, wrapped))
                    fitted.append(fit)
        unfitted.append(rest)
    fits = pl.concat([pl.DataFrame(schema={"line": pl.UInt32}), *fitted], how="diagonal")
    others = pl.concat([pl.DataFrame(schema={"line": pl.UInt32, "text": pl.String}), *unfitted])
    return _judge(source, fits.sort("line"), others, formats)


def _batches(source: str | Path) -> Iterator[pl.DataFrame]:
    with opened(source, "an access log, plain or gzipped") as content:
        yield from scan_lines(content).collect_batches(chunk_size=LINES_PER_BATCH)


def _unwrapped() -> pl.Expr:
    """Undo the JSON of Docker and journald, and rsyslog's spelling of a tab."""
    text = pl.col("text")
    inner = [text.str.json_path_match(f"$.{key}") for key in ("log", "MESSAGE", "message")]
    return pl.coalesce(*inner, text).str.strip_chars_end().str.replace_all("#011", "\t")


def _split(lines: pl.DataFrame, pattern: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    # Slices run in parallel; one whole column would not.
    parts = [
        part.lazy().with_columns(pl.col("text").str.extract_groups(pattern).struct.unnest())
        for part in lines.iter_slices(len(lines) // pl.thread_pool_size() + 1)
    ]
    fields = pl.concat(parts).collect()
    fits = pl.col("request_time").is_not_null()
    return fields.filter(fits).drop("text"), fields.filter(~fits).select("line", "text")


def _judge(
    source: str | Path, fits: pl.DataFrame, others: pl.DataFrame, formats: Sequence[LogFormat]
) -> tuple[pl.DataFrame, Counter[str]]:
    text = pl.col("text")
    suspects = others.filter(~text.str.contains(_ERROR_LOG))
    skipped = Counter(other_output=len(others) - len(suspects))
    if len(fits) and len(suspects) and suspects["line"][-1] > fits["line"][-1]:
        skipped["cut_off"], suspects = 1, suspects[:-1]
    elif len(fits) and _last_address_is_cut(fits, formats):
        skipped["cut_off"], fits = 1, fits[:-1]

    misfits = suspects.filter(text.str.contains(_REQUEST))
    skipped.update(misfit=len(misfits), other_output=len(suspects) - len(misfits))
    for rivals, share in ((misfits, LEAST_FIT_OF_REQUESTS), (suspects, LEAST_FIT_OF_ALL)):
        if len(fits) < share * (len(fits) + len(rivals)):
            raise InputError(_explain(source, len(fits), rivals, formats))
    return fits, +skipped


def _last_address_is_cut(fits: pl.DataFrame, formats: Sequence[LogFormat]) -> bool:
    """A line that ends in an address still fits its format with part of the address gone."""
    if not any(log_format.text.endswith("$upstream_addr") for log_format in formats):
        return False
    last, earlier = fits["upstream_addr"][-1], fits["upstream_addr"][:-1]
    return not (earlier == last).any() and earlier.str.starts_with(last).any()


def _explain(
    source: str | Path, fits: int, misfits: pl.DataFrame, formats: Sequence[LogFormat]
) -> str:
    sample = misfits["text"].head(100)
    for log_format in sorted(formats, key=lambda f: -len(f.variables)):
        describes = (
            sample.str.contains(log_format.pattern((), wrapped=True)).sum() > len(sample) / 2
        )
        if log_format.lacks and describes and not fits:
            return (
                f"{source} does not record {', '.join('$' + name for name in log_format.lacks)}, "
                "so it cannot show which server took a request and how long that took. "
                f"Add this to the http block, and reload Nginx:\n\n    {log_format.advice()}\n"
                "    access_log /var/log/nginx/harvest.log harvest;\n"
            )
    line, text = misfits.row(0)
    return (
        f"{source}: the log format fits only {fits} of {fits + len(misfits)} lines. "
        f"The first misfit is line {line}:\n\n    {text[:400]}\n\n"
        "Give the config or the --log-format that wrote this file. "
        "If the format changed on the way, give only the lines since."
    )
