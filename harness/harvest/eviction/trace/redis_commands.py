"""What each Redis command does to the keys that it names. Any other command does nothing."""

from dataclasses import asdict, dataclass

import polars as pl


@dataclass(frozen=True)
class Effect:
    """An effect is an event that a command causes for the keys among its arguments."""

    # read, write, ttl, remove, flushdb or flushall.
    event: str
    # The keys are the arguments from number `first` to `last`, in steps of `step`.
    first: int = 1
    last: int = 1
    step: int = 1
    # A write of a whole value has it this many places after the key. Any other is partial.
    value: int | None = None
    # The option of SET that the command implies, with its number after the key, or "options".
    lifetime: str | None = None
    # Whether the key holds a string, whose size STRLEN can tell.
    string: bool = False


_ALL = 1 << 31
# redis/module/reads.c has the same reads.
_EFFECTS = {
    "get getex getdel getrange substr strlen getbit bitcount bitpos bitfield_ro": Effect(
        "read", string=True
    ),
    "hget hmget hgetall hgetex hkeys hvals hlen hexists hstrlen hrandfield hscan "
    "lrange lindex llen lpos smembers sismember smismember scard srandmember sscan "
    "zrange zrevrange zrangebyscore zrevrangebyscore zrangebylex zrevrangebylex zscore zmscore "
    "zrank zrevrank zcard zcount zlexcount zrandmember zscan xrange xrevrange xlen "
    "geopos geodist geohash geosearch sort_ro json.get": Effect("read"),
    "mget pfcount": Effect("read", last=_ALL, string=True),
    "touch sinter sunion sdiff": Effect("read", last=_ALL),
    "set": Effect("write", value=1, lifetime="options"),
    "setnx getset": Effect("write", value=1),
    "mset msetnx": Effect("write", last=_ALL, step=2, value=1),
    "setex": Effect("write", value=2, lifetime="ex"),
    "psetex": Effect("write", value=2, lifetime="px"),
    "append setrange setbit bitfield incr incrby incrbyfloat decr decrby pfadd pfmerge": Effect(
        "write", string=True
    ),
    "hset hmset hsetnx hsetex hincrby hincrbyfloat hdel hgetdel "
    "lpush rpush lpushx rpushx lpop rpop linsert lset lrem ltrim "
    "sadd srem spop sinterstore sunionstore sdiffstore "
    "zadd zincrby zrem zpopmin zpopmax zremrangebyrank zremrangebyscore zremrangebylex "
    "zinterstore zunionstore zdiffstore zrangestore "
    "xadd xdel xtrim geoadd restore json.set": Effect("write"),
    "lmove rpoplpush smove": Effect("write", last=2),
    "del unlink": Effect("remove", last=_ALL),
    "getdel rename renamenx": Effect("remove"),
    "rename renamenx copy": Effect("write", first=2, last=2),
    "expire": Effect("ttl", lifetime="ex"),
    "pexpire": Effect("ttl", lifetime="px"),
    "expireat": Effect("ttl", lifetime="exat"),
    "pexpireat": Effect("ttl", lifetime="pxat"),
    "persist": Effect("ttl", lifetime="persist"),
    "getex": Effect("ttl", lifetime="options"),
    "flushdb": Effect("flushdb", first=0, last=0),
    "flushall": Effect("flushall", first=0, last=0),
}
# A row for each command and effect, in their `order`. A name is quoted, as MONITOR prints it.
COMMANDS = pl.DataFrame(
    [
        {"command": f'"{command}"'} | asdict(effect)
        for commands, effect in _EFFECTS.items()
        for command in commands.split()
    ],
    infer_schema_length=None,
).with_row_index("order")
