"""Parses what MONITOR prints into the events of a cache. It shows commands, and never replies.

    1700000000.123456 [0 10.0.0.7:51234] "SET" "name" "value" "EX" "60"

`parse_lines` takes any batch of lines by itself. `settle` then adds what needs the earlier ones.
"""

import re

import polars as pl

from harvest.eviction.trace.redis_commands import COMMANDS

LONGEST_TTL_MS = 2**52

_LINE = r'^\+?(?P<time>\d+\.\d+) \[(?P<db>\d+) .*?\] (?P<command>"\S+".*)$'
_CLIENT = r'\[\d+ (lua|unix:.*?|\S+:\d+)\]"?[ ,;\t]+"'
_ARGUMENT = r'"(?:[^"\\]|\\.)*"'
_ESCAPE = r"\\x..|\\."
# The command's name and its key come before any other argument.
_AFTER_KEY = 2
_KEY = ["db", "name"]


def is_monitor_line(line: str) -> bool:
    return re.match(_LINE, line) is not None


def mentions_client(line: str) -> bool:
    """Tell whether a line has MONITOR's `[DB CLIENT]` and a command, after any prefix."""
    return re.search(_CLIENT, line) is not None


def unescape(name: str) -> bytes:
    """Return the bytes of a key's `name`."""
    return name[1:-1].encode().decode("unicode_escape").encode("latin-1")


def parse_lines(text: pl.Series) -> pl.DataFrame:
    """Return a row for each thing that a line does to a key.

    `event` is read, write, ttl or remove, and `name` is quoted and escaped as MONITOR prints it.
    `size` is null where it is unknown, and `ttl_ms` where the key does not expire.
    A `partial` write changes a part of a value, and its size is that of its other arguments.
    """
    arguments = pl.col("arguments")
    lengths = pl.col("lengths")
    position = pl.col("position")
    event = pl.col("event")

    end = pl.min_horizontal(pl.col("last") + 1, arguments.list.len())
    is_partial = (event == "write") & pl.col("value").is_null()
    part_size = lengths.list.slice(_AFTER_KEY).list.sum()
    value_size = lengths.list.get(position + pl.col("value"), null_on_oob=True)
    return (
        _effects(text)
        .lazy()
        .with_columns(position=pl.int_ranges("first", end, "step"))
        .filter(position.list.len() > 0)
        # GETEX with no option leaves the lifetime alone.
        .filter((event != "ttl") | pl.col("lifetime").is_not_null())
        .explode("position")
        .sort("line", "order", "position")
        .select(
            "event",
            "db",
            "time_ms",
            "ttl_ms",
            "string",
            name=arguments.list.get(position),
            key_size=lengths.list.get(position),
            size=pl.when(is_partial).then(part_size).otherwise(value_size),
            partial=is_partial,
            keeps_ttl=is_partial | pl.col("lifetime").eq_missing("keepttl"),
        )
        # A line that was cut short has lost its value.
        .filter((event != "write") | pl.col("size").is_not_null())
        .collect()
    )


def settle(events: pl.DataFrame) -> pl.DataFrame:
    """Turn each flush into removals, and carry sizes and lifetimes over partial writes."""
    if events["event"].str.starts_with("flush").any():
        events = _with_flushes_as_removals(events)
    if events["keeps_ttl"].any():
        # A value is at least as large as the largest part that was written to it.
        largest_part = pl.col("size").cum_max().over(_KEY)
        events = events.with_columns(
            ttl_ms=pl.when("keeps_ttl").then(_ms_left_to_live()).otherwise("ttl_ms"),
            size=pl.when("partial").then(largest_part).otherwise("size"),
        )
    return events.drop("keeps_ttl")


def _effects(text: pl.Series) -> pl.DataFrame:
    """Return a row for each line and each effect of its command, with the line's arguments."""
    arguments = pl.col("arguments")
    return (
        pl.LazyFrame({"text": text}, schema={"text": pl.String})
        .select(pl.col("text").str.strip_chars().str.extract_groups(_LINE))
        .unnest("text")
        .with_row_index("line")
        .select(
            "line",
            time_ms=(pl.col("time").cast(pl.Float64) * 1000).cast(pl.Int64, strict=False),
            db=pl.col("db").cast(pl.Int64, strict=False),
            arguments=pl.col("command").str.extract_all(_ARGUMENT),
        )
        .with_columns(command=arguments.list.first().str.to_lowercase())
        .join(COMMANDS.lazy(), on="command")
        .with_columns(lengths=arguments.list.eval(_unescaped_length(pl.element())))
        .with_columns(lifetime=_lifetime_option())
        .with_columns(ttl_ms=_ttl_ms())
        .collect()
    )


def _unescaped_length(argument: pl.Expr) -> pl.Expr:
    return argument.str.replace_all(_ESCAPE, "_").str.len_bytes().cast(pl.Int64) - len('""')


def _options() -> pl.Expr:
    """Return the arguments after the key and any value, as one text in lower case."""
    options = pl.col("arguments").list.slice(pl.col("value").fill_null(0) + _AFTER_KEY)
    return pl.when(pl.col("lifetime").is_not_null()).then(options).list.join("").str.to_lowercase()


def _lifetime_option() -> pl.Expr:
    given = _options().str.extract(r'"(ex|px|exat|pxat|keepttl|persist)"')
    return pl.when(pl.col("lifetime") == "options").then(given).otherwise("lifetime")


def _ttl_ms() -> pl.Expr:
    """EX counts seconds and PX milliseconds. With AT they count from 1970."""
    option = pl.col("lifetime")
    after_option = _options().str.extract(r'"[ep]x(?:at)?""(-?\d+)"')
    after_key = pl.col("arguments").list.get(_AFTER_KEY, null_on_oob=True).str.strip_chars('"')
    number = pl.coalesce(after_option, after_key).cast(pl.Float64, strict=False)
    milliseconds = number * pl.when(option.str.starts_with("ex")).then(1000).otherwise(1)
    left = milliseconds - pl.when(option.str.ends_with("at")).then("time_ms").otherwise(0)
    # A lifetime that is over already must not read as none.
    return pl.when(option.str.contains("^[ep]x")).then(left.clip(1, LONGEST_TTL_MS).cast(pl.Int64))


def _ms_left_to_live() -> pl.Expr:
    """Return what is left of the lifetime that each row's key was last given, if anything."""
    now = pl.col("time_ms")
    sets_deadline = (pl.col("event") != "read") & ~pl.col("keeps_ttl")
    deadline = pl.when(sets_deadline).then((now + pl.col("ttl_ms")).fill_null(0))
    left = deadline.forward_fill().over(_KEY) - now
    return pl.when(left > 0).then(left)


def _with_flushes_as_removals(events: pl.DataFrame) -> pl.DataFrame:
    """A flush removes each key that was named since the flush before it."""
    event = pl.col("event")
    row = pl.col("row")
    next_flushdb = pl.when(event == "flushdb").then(row).backward_fill().over("db")
    next_flushall = pl.when(event == "flushall").then(row).backward_fill()
    keyed = (
        events.with_row_index("row")
        .with_columns(flush=pl.min_horizontal(next_flushdb, next_flushall))
        .filter(~event.str.starts_with("flush"))
    )
    flushed = keyed.drop_nulls("flush").unique([*_KEY, "flush"], maintain_order=True)
    removals = flushed.select(
        "db",
        "name",
        "key_size",
        row="flush",
        time_ms=events["time_ms"].gather(flushed["flush"]),
        event=pl.lit("remove"),
        string=False,
        partial=False,
        keeps_ttl=False,
    )
    both = pl.concat([keyed, removals], how="diagonal")
    return both.sort("row", maintain_order=True).drop("row", "flush")
