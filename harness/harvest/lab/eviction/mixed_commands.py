"""A random mix of Redis commands that covers the ways in which keys come, change and go."""

from collections.abc import Callable, Iterator
from random import Random

from harvest.eviction.policy import catalogue as evictors
from harvest.eviction.policy.format import EvictionPolicy

DATABASES = 3
KEYS = 3000
# Lifetimes are either over before the servers are compared, or far from over.
SHORT_MS = 200
LONG_MS = 10**8
SCRIPT = "redis.call('GET', KEYS[1]) return redis.call('SET', KEYS[1], ARGV[1])"

Command = tuple[str | bytes | int, ...]


def mixed_commands(random: Random, policy: EvictionPolicy) -> Iterator[list[Command]]:
    """Yield short runs of commands for ever. Some of them swap the module's policy."""

    def key(kind: str = "string") -> str:
        return f"{kind}:{int(KEYS * random.random() ** 2)}"

    def any_key() -> str:
        return key(random.choice(["string", "string", "hash", "list", "set", "zset", "stream"]))

    def value() -> bytes:
        return random.randbytes(int(random.lognormvariate(5.5, 1.3)) % 50_000)

    def lifetime() -> int:
        return random.choice([1, random.randint(1, SHORT_MS), LONG_MS])

    def database() -> int:
        return random.randrange(DATABASES)

    def copy_across() -> Command:
        return "COPY", any_key(), any_key(), "DB", database()

    def members(most: int) -> list[str]:
        return [f"m{random.randrange(1000)}" for _ in range(random.randint(1, most))]

    swaps = [policy.text(), policy.text(), evictors.RANDOM_EVICTION.text(), "{bad"]
    # How often each run of commands is drawn, and what makes it.
    mix: list[tuple[float, Callable[[], list[Command]]]] = [
        (25, lambda: [("GET", key())]),
        (15, lambda: [("SET", key(), value())]),
        (6, lambda: [("SET", key(), value(), "PX", lifetime())]),
        (1, lambda: [("SET", key(), value(), "PXAT", 1)]),
        (3, lambda: [("MGET", key(), any_key(), key()), ("MSET", key(), value(), key(), value())]),
        (2, lambda: [("APPEND", key(), value()), ("INCR", key()), ("GETDEL", key())]),
        (4, lambda: [("HSET", key("hash"), *members(1), value()), ("HGETALL", key("hash"))]),
        (3, lambda: [("RPUSH", key("list"), value(), value()), ("LPOP", key("list"), 3)]),
        (1, lambda: [("SADD", key("set"), *members(200)), ("SMEMBERS", key("set"))]),
        (3, lambda: [("ZADD", key("zset"), 1, *members(1)), ("ZRANGE", key("zset"), 0, 5)]),
        (2, lambda: [("XADD", key("stream"), "MAXLEN", 9, "*", "f", value())]),
        (3, lambda: [("PEXPIRE", any_key(), lifetime()), ("PERSIST", any_key())]),
        (2, lambda: [("DEL", any_key()), ("UNLINK", any_key()), ("EXISTS", any_key())]),
        (1, lambda: [("RENAME", any_key(), any_key()), ("COPY", any_key(), any_key(), "REPLACE")]),
        (1, lambda: [("MOVE", any_key(), database()), ("SELECT", database())]),
        (1, lambda: [("MULTI",), ("SELECT", database()), copy_across(), ("EXEC",), copy_across()]),
        (2, lambda: [("EVAL", SCRIPT, 1, key(), value())]),
        (2, lambda: [("MULTI",), ("GET", key()), ("SET", key(), value()), ("EXEC",)]),
        (1, lambda: [("WATCH", key()), ("MULTI",), ("SET", key(), value()), ("DISCARD",)]),
        (0.01, lambda: [("HARVEST.POLICY", "SET", random.choice(swaps)), ("HARVEST.EVICT",)]),
        (0.01, lambda: [("HARVEST.POLICY", "ROLLBACK")]),
        (0.004, lambda: [("SWAPDB", database(), database())]),
        (0.002, lambda: [("FLUSHDB", random.choice(["SYNC", "ASYNC"]))]),
        (0.001, lambda: [("BGREWRITEAOF",)]),
    ]
    weights, makers = zip(*mix, strict=True)
    while True:
        for make in random.choices(makers, weights, k=1000):
            yield make()
