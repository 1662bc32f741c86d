import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harvest.core.services import SERVICES
from harvest.eviction.trace.monitor import is_monitor_line, parse_lines, settle, unescape
from harvest.eviction.trace.redis_commands import COMMANDS


def events(*commands, columns=("event", "name", "size", "ttl_ms")):
    """Each command is a second after the last, from time 1000. `2:` before it is its database."""
    lines = ["OK"]
    for second, command in enumerate(commands, 1000):
        db, _, words = command.rpartition(":")
        quoted = " ".join(f'"{word}"' for word in words.split())
        lines.append(f"{second}.000000 [{db or 0} [::1]:5000] {quoted}")
    found = settle(parse_lines(pl.Series(lines, dtype=pl.String)))
    return found.with_columns(pl.col("name").str.strip_chars('"')).select(columns).rows()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("gEt a", [("read", "a", None, None)]),
        ("MGET a b", [("read", "a", None, None), ("read", "b", None, None)]),
        ("SET a 123", [("write", "a", 3, None)]),
        ("SET a ex NX ex 5", [("write", "a", 2, 5000)]),
        ("SET a 1 PXAT 1000250", [("write", "a", 1, 250)]),
        ("SETEX a 60 four", [("write", "a", 4, 60000)]),
        ("PSETEX a 60 7", [("write", "a", 1, 60)]),
        ("MSET a 1 b 22", [("write", "a", 1, None), ("write", "b", 2, None)]),
        ("GETEX a", [("read", "a", None, None)]),
        ("GETEX a EX 30", [("read", "a", None, None), ("ttl", "a", None, 30000)]),
        ("GETDEL a", [("read", "a", None, None), ("remove", "a", None, None)]),
        ("EXPIRE a 7 GT", [("ttl", "a", None, 7000)]),
        ("EXPIREAT a 1", [("ttl", "a", None, 1)]),
        ("PERSIST a", [("ttl", "a", None, None)]),
        ("UNLINK a b", [("remove", "a", None, None), ("remove", "b", None, None)]),
        ("HSET a field value", [("write", "a", 10, None)]),
        ("EXISTS a", []),
        ("AUTH secret", []),
        ("SET a", []),
        ("GET", []),
    ],
)
def test_each_command_has_its_effect(command, expected):
    assert events(command) == expected


def test_a_partial_write_keeps_the_size_and_the_deadline():
    found = events("HSET a field value", "EXPIRE a 3", "HDEL a f", "SET a x KEEPTTL", "INCR a")
    assert found[2:] == [
        ("write", "a", 10, 2000),
        ("write", "a", 1, 1000),
        ("write", "a", 10, None),
    ]


def test_a_flush_removes_the_keys_of_its_database():
    found = events("GET a", "1:GET b", "GET a", "FLUSHDB", "FLUSHALL", columns=("event", "name"))
    assert found[3:] == [("remove", "a"), ("remove", "b")]


def quoted(text):
    named = {9: "\\t", 10: "\\n", 13: "\\r", 7: "\\a", 8: "\\b", 34: '\\"', 92: "\\\\"}
    shown = (named.get(b) or (chr(b) if 32 <= b < 127 else f"\\x{b:02x}") for b in text)
    return f'"{"".join(shown)}"'


awkward = st.lists(st.sampled_from([b'"', b"\\", b" ", b"] ", b"x41", b"\n", b"\xff"])).map(
    b"".join
)


@given(awkward | st.binary(), awkward | st.binary())
def test_any_key_and_value_survive_the_escapes(key, value):
    line = f'1.5 [3 unix:/run/r.sock] "set" {quoted(key)} {quoted(value)}'
    assert is_monitor_line(line)
    row = settle(parse_lines(pl.Series([line]))).row(0, named=True)
    assert (unescape(row["name"]), row["key_size"], row["size"]) == (key, len(key), len(value))


def test_the_module_counts_the_same_commands_as_reads():
    source = (SERVICES / "redis/module/reads.c").read_text().partition("ALWAYS_ANNOUNCED")[0]
    in_c = " ".join(re.findall(r'"([a-z_. ]+ )"', source)).split()
    reads = COMMANDS.filter(event="read")["command"].str.strip_chars('"')
    assert sorted(in_c) == sorted(reads)
