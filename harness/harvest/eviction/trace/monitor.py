"""What MONITOR prints, as the events of a cache. It shows commands, and never their replies."""

import re
from dataclasses import asdict, dataclass

import polars as pl

_START = r'^\+?(\d+\.\d+) \[(\d+) .*?\] ("\S+".*)$'
_CLIENT = r"\[\d+ (lua|unix:.*?|\S+:\d+)\]"
_ARGUMENT = r'"(?:[^"\\]|\\.)*"'
_ESCAPE = r"\\x..|\\."


@dataclass(frozen=True)
class _Effect:
    """What a command does to its arguments from number `first` to `last`, in steps of `step`.

    A `whole` write replaces the value with the argument `value` places after the key. `lifetime`
    is an option of SET that the command implies, with its number after the key, or "options".
    """

    event: str
    first: int = 1
    last: int = 1
    step: int = 1
    value: int | None = None
    lifetime: str | None = None
    string: bool = False


_ALL = 1 << 31
# redis/module/reads.c has the same reads.
_EFFECTS = {
    "get getex getdel getrange substr strlen getbit bitcount bitpos bitfield_ro": _Effect(
        "read", string=True
    ),
    "hget hmget hgetall hgetex hkeys hvals hlen hexists hstrlen hrandfield hscan "
    "lrange lindex llen lpos smembers sismember smismember scard srandmember sscan "
    "zrange zrevrange zrangebyscore zrevrangebyscore zrangebylex zrevrangebylex zscore zmscore "
    "zrank zrevrank zcard zcount zlexcount zrandmember zscan xrange xrevrange xlen "
    "geopos geodist geohash geosearch sort_ro json.get": _Effect("read"),
    "mget pfcount": _Effect("read", last=_ALL, string=True),
    "touch sinter sunion sdiff": _Effect("read", last=_ALL),
    "set": _Effect("write", value=1, lifetime="options"),
    "setnx getset": _Effect("write", value=1),
    "mset msetnx": _Effect("write", last=_ALL, step=2, value=1),
    "setex": _Effect("write", value=2, lifetime="ex"),
    "psetex": _Effect("write", value=2, lifetime="px"),
    "append setrange setbit bitfield incr incrby incrbyfloat decr decrby pfadd pfmerge": _Effect(
        "write", string=True
    ),
    "hset hmset hsetnx hsetex hincrby hincrbyfloat hdel hgetdel "
    "lpush rpush lpushx rpushx lpop rpop linsert lset lrem ltrim "
    "sadd srem spop sinterstore sunionstore sdiffstore "
    "zadd zincrby zrem zpopmin zpopmax zremrangebyrank zremrangebyscore zremrangebylex "
    "zinterstore zunionstore zdiffstore zrangestore "
    "xadd xdel xtrim geoadd restore json.set": _Effect("write"),
    "lmove rpoplpush smove": _Effect("write", last=2),
    "del unlink": _Effect("remove", last=_ALL),
    "getdel rename renamenx": _Effect("remove"),
    "rename renamenx copy": _Effect("write", first=2, last=2),
    "expire": _Effect("ttl", lifetime="ex"),
    "pexpire": _Effect("ttl", lifetime="px"),
    "expireat": _Effect("ttl", lifetime="exat"),
    "pexpireat": _Effect("ttl", lifetime="pxat"),
    "persist": _Effect("ttl", lifetime="persist"),
    "getex": _Effect("ttl", lifetime="options"),
    "flushdb": _Effect("flushdb", first=0, last=0),
    "flushall": _Effect("flushall", first=0, last=0),
}
_COMMANDS = pl.DataFrame(
    [
        {"command": f'"{command}"'} | asdict(effect)
        for commands, effect in _EFFECTS.items()
        for command in commands.split()
    ],
    infer_schema_length=None,
).with_row_index("order")


def is_monitor_line(line: str) -> bool:
    return re.match(_START, line) is not None


def mentions_client(text: str) -> bool:
    """Tell whether some text has the `[DB CLIENT]` of a MONITOR line anywhere in it."""
    return re.search(_CLIENT, text) is not None


def parse_lines(text: pl.Series) -> pl.DataFrame:
    """A row for each thing that a line does to a key. `settle` adds what needs the earlier lines.

    `event` is read, write, ttl or remove, and `name` is quoted and escaped as MONITOR prints it.
    `size` is null where it is unknown, and `ttl_ms` where the key does not expire.
    A `partial` write changes a part of a value, and its size is that of its other arguments.
    """
    arguments, position = pl.col("arguments"), pl.col("position")
    fields = pl.col("text").str.strip_chars().str.extract_groups(_START)
    commands = (
        pl.LazyFrame({"text": text}, schema={"text": pl.String})
        .select(fields.struct.rename_fields(["time", "db", "rest"]))
        .unnest("text")
        .with_row_index("line")
        .select(
            "line",
            time_ms=(pl.col("time").cast(pl.Float64) * 1000).cast(pl.Int64, strict=False),
            db=pl.col("db").cast(pl.Int64, strict=False),
            arguments=pl.col("rest").str.extract_all(_ARGUMENT),
        )
        .with_columns(command=arguments.list.first().str.to_lowercase())
        .join(_COMMANDS.lazy(), on="command")
        .with_columns(lengths=arguments.list.eval(_unescaped_length(pl.element())))
        .with_columns(lifetime=_lifetime_option())
        .with_columns(ttl_ms=_ttl_ms())
        .collect()
    )
    end = pl.min_horizontal(pl.col("last") + 1, arguments.list.len())
    lengths, event = pl.col("lengths"), pl.col("event")
    partial = (event == "write") & pl.col("value").is_null()
    return (
        commands.lazy()
        .with_columns(position=pl.int_ranges("first", end, "step"))
        .filter(position.list.len() > 0, (event != "ttl") | pl.col("lifetime").is_not_null())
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
            size=pl.when(partial)
            .then(lengths.list.slice(2).list.sum())
            .otherwise(lengths.list.get(position + pl.col("value"), null_on_oob=True)),
            partial=partial,
            keeps_ttl=partial | pl.col("lifetime").eq_missing("keepttl"),
        )
        # A line that was cut short has lost its value.
        .filter((event != "write") | pl.col("size").is_not_null())
        .collect()
    )


def settle(events: pl.DataFrame) -> pl.DataFrame:
    """Turns a flush into removals, and carries sizes and lifetimes over partial writes."""
    event, key = pl.col("event"), ["db", "name"]
    if events["event"].str.starts_with("flush").any():
        events = _removals_for_flushes(events)
    if events["keeps_ttl"].any():
        now = pl.col("time_ms")
        sets_deadline = (event != "read") & ~pl.col("keeps_ttl")
        deadline = pl.when(sets_deadline).then((now + pl.col("ttl_ms")).fill_null(0))
        left = deadline.forward_fill().over(key) - now
        events = events.with_columns(
            ttl_ms=pl.when("keeps_ttl").then(pl.when(left > 0).then(left)).otherwise("ttl_ms"),
            # A value is at least as large as the largest part that was written to it.
            size=pl.when("partial").then(pl.col("size").cum_max().over(key)).otherwise("size"),
        )
    return events.drop("keeps_ttl")


def _removals_for_flushes(events: pl.DataFrame) -> pl.DataFrame:
    event, row = pl.col("event"), pl.col("row")
    of_one = pl.when(event == "flushdb").then(row).backward_fill().over("db")
    of_all = pl.when(event == "flushall").then(row).backward_fill()
    keyed = (
        events.with_row_index("row")
        .with_columns(flush=pl.min_horizontal(of_one, of_all))
        .filter(~event.str.starts_with("flush"))
    )
    flushed = keyed.drop_nulls("flush").unique(["db", "name", "flush"], maintain_order=True)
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


def _unescaped_length(argument: pl.Expr) -> pl.Expr:
    return argument.str.replace_all(_ESCAPE, "_").str.len_bytes().cast(pl.Int64) - 2


def _options() -> pl.Expr:
    """What follows the key, and the value if there is one."""
    options = pl.col("arguments").list.slice(pl.col("value").fill_null(0) + 2)
    return pl.when(pl.col("lifetime").is_not_null()).then(options).list.join("").str.to_lowercase()


def _lifetime_option() -> pl.Expr:
    given = _options().str.extract(r'"(ex|px|exat|pxat|keepttl|persist)"')
    return pl.when(pl.col("lifetime") == "options").then(given).otherwise("lifetime")


def _ttl_ms() -> pl.Expr:
    lifetime, after_key = pl.col("lifetime"), pl.col("arguments").list.get(2, null_on_oob=True)
    given = _options().str.extract(r'"[ep]x(?:at)?""(-?\d+)"')
    number = pl.coalesce(given, after_key.str.strip_chars('"')).cast(pl.Float64, strict=False)
    span = number * pl.when(lifetime.str.starts_with("ex")).then(1000).otherwise(1)
    left = span - pl.when(lifetime.str.ends_with("at")).then("time_ms").otherwise(0)
    # A lifetime that is over already must not read as none.
    return pl.when(lifetime.str.contains("^[ep]x")).then(left.clip(1, 2**52).cast(pl.Int64))


def unescape(name: str) -> bytes:
    """The bytes of a `name`."""
    return name[1:-1].encode().decode("unicode_escape").encode("latin-1")
