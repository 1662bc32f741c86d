import gzip
import pkgutil
from types import SimpleNamespace

import pandas as pd
import polars as pl
import pytest

from harvest import InputError
from harvest.eviction.trace import formats, registry
from harvest.eviction.trace.events import Events
from harvest.eviction.trace.readers import read_trace
from harvest.eviction.trace.requests import READ, REMOVE, SET_TTL, UNFILLED, WRITE

MODULE = "# harvest module log, format 2\nevent,clock,key,size,time_ms,key_size,ttl_ms,idle,age,hits,frequency,propensity\n"
CLEAN = [(READ, 0, 1024, 0), (READ, 1, 2048, 0), (READ, 0, 1024, 0), (READ, 2, 512, 0)]


@pytest.fixture
def read(tmp_path):
    def from_text(*texts, **options):
        paths = [tmp_path / f"trace{n}.txt" for n in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_trace(paths, **options)

    return from_text


def rows(trace):
    return list(zip(trace.event, trace.key, trace.size, trace.ttl, strict=True))


def module_log(*lines):
    """Each is `event key size ms [ttl_ms]`."""
    cells = [[*line.split(), ""][:5] for line in lines]
    return MODULE + "".join(f"{e},0,{k},{s},{t},9,{ttl},,,,,\n" for e, k, s, t, ttl in cells)


@pytest.mark.parametrize(
    "text",
    [
        "time,key,size\n0,a,1024\n1,b,2048\n2,a,1024\n60,A,512\n",
        gzip.compress(b"time,key,size\n0,a,1024\n1,b,2048\n2,a,1024\n60,c,512\n", mtime=0),
        "\ufeffMy trace\r\n\r\nSize (KB);Object ID;Time (ms)\r\n1;a;0\r\n2;b;1000\r\n;;\r\n1;a;2000\r\n0,5;c;60000\r\n",
        "timestamp,key,bytes\n1700000000000,1,1024\n1700000001000,01,2048\n1700000002000,1,1024\n1700000060000,NA,512\n",
        "time,key,size\n2026-01-31 23:59:00,a,1024\n2026-01-31 23:59:01,b,2048\n2026-01-31 23:59:02,a,1024\n2026-02-01 00:00:00,c,512\n",
        "time,key,size\n01/02/2026 23:59:00,a,1024\n01/02/2026 23:59:01,b,2048\n01/02/2026 23:59:02,a,1024\n02/02/2026 00:00:00,c,512\n",
        "time,key,size\n14:00:00,a,1024\n14:00:01,b,2048\n14:00:02,a,1024\n14:01:00,c,512\n",
        "time,key,size\n60,c,512\n2,a,1024\n1,b,2048\n0,a,1024\n",
        "time,key,size\n1,b,2048\n60,c,512\n0,a,1024\n2,a,1024\n",
        "5 7 1024\n6 8 2048\n\n7 7 1024\n65 9 512\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_same_trace(read, text):
    trace = read(text)
    assert rows(trace) == CLEAN
    assert trace.time.tolist() == [0, 1, 2, 60]


def test_frames_and_several_files_are_merged_by_time(read):
    frame = pd.DataFrame(
        {"time": [0, 1, 2, 60], "key": [7, 8, 7, 9], "size": [1024, 2048, 1024, 512]}
    )
    assert rows(read_trace(frame)) == CLEAN
    assert rows(read(frame[2:].to_csv(index=False), frame[:2].to_csv(index=False))) == CLEAN


def test_a_rate_stands_in_for_times(read):
    assert read("key,size\na,1\nb,1\n", rate=4).time.tolist() == [0.25, 0.5]


def test_a_table_may_have_operations_and_lifetimes(read):
    trace = read("time,key,size,op,TTL\n0,a,5,GET,0\n1,a,6,Set,1m\n2,a,,del,\n")
    assert rows(trace) == [(READ, 0, 5, 0), (WRITE, 0, 6, 60), (REMOVE, 0, 0, 0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("time,key\n1,a\n", "no column for the size"),
        ("key,size\na,1\n", "--rate"),
        ("time,key,size\n1,a,1\n2,b,big\n", "line 3: 'big'"),
        ("time,key,size\n1,a,-1\n", "line 2: '-1'"),
        ("time,key,size\n1,a,1e12\n", "line 2"),
        ("time,key,size\n1,,1\n", "line 2: an empty cell"),
        ("time,key,size\n1,a,1\nsoon,a,1\n", "line 3: 'soon'"),
        ('time,key,size\n1,a,"1,024"\n', "--decimal"),
        ("time,key,size,op\n1,a,1,fly\n", "'fly'"),
        ("time,key,size,op\n1,a,1,set\n", "no reads"),
        ("time,key,size\n46085.58680,a,1\n46085.58682,a,1\n", "time_days"),
        ("1 2 3\n4 5\n", "line 2"),
        (MODULE, "no reads"),
        (module_log("hit 1 5 0", "write 1 5 0").partition("\n")[2], "not its first line"),
        (module_log("hit 1 5 0", "sing 1 5 0", "hit 1 5 0"), "unreadable"),
        (MODULE.replace("format 2", "format 3"), "later format"),
    ],
)
def test_a_bad_trace_is_refused_with_its_name_and_the_cause(read, text, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(text)
    assert "trace0.txt" in str(refusal.value)


MONITORED = '1700000000.123456 [0 10.9.8.7:5000] "SET" "secret" "secret,secret,secret"\n'


@pytest.mark.parametrize(
    "text",
    [
        f"cache-1  | {MONITORED}" * 2,
        MONITORED.replace("1700000000", "12:00:01") * 2,
        '1700000000.123456,"[0 10.9.8.7:5000]","SET","secret","secret"\n',
        "1,a,3\n" * 60 + MONITORED,
        module_log(*["hit 1 5 0"] * 60) + MONITORED,
    ],
    ids=["prefixed", "other times", "as CSV", "after a table", "after a module log"],
)
def test_no_refusal_quotes_a_monitor_line(read, text):
    with pytest.raises(InputError) as refusal:
        read(text)
    message = str(refusal.value).partition("trace0.txt")[2]
    assert "secret" not in message
    assert "5000" not in message


def test_formats_do_not_mix(read):
    with pytest.raises(InputError, match="one format"):
        read("1 2 3\n", module_log("hit 1 5 0"))


def test_fills_are_folded_into_reads_and_hits_learn_what_would_fill_them(read):
    trace = read(
        module_log(
            "miss 1 0 0", "miss 2 0 0", "write 1 40 1", "ttl 1 0 2 9000",
            "hit 1 40 2000", "evict 1 40 2001", "write 1 50 3000", "ttl 1 0 5000 1000",
            "expired 1 50 6000", "found 3 70 6000 500", "remove 3 70 6001", "lost 0 2 6002",
        )
        + "hit,9,1,4"
    )  # fmt: skip
    assert rows(trace) == [
        (READ, 0, 40, 9), (READ, 1, UNFILLED, 0), (READ, 0, 40, 9), (WRITE, 0, 50, 0),
        (SET_TTL, 0, 0, 1), (WRITE, 2, 70, 0.5), (REMOVE, 2, 70, 0),
    ]  # fmt: skip
    assert trace.logged_hit_rate == 1 / 3
    assert "lost 2 rows" in trace.notes[0]


def test_the_first_format_of_the_module_log_still_opens(read):
    trace = read(
        "# harvest module log, format 1\nevent,clock,key,size,time_ms,idle,age,hits,frequency,propensity\n"
        "miss,1,18446744073709551615,0,5,,,,,\nwrite,1,18446744073709551615,30,5,,,,,\n"
        "evict,1,2,9,,1,1,0,1,0.5\nspare,1,3,9,,1,1,0,1,\nhit,2,18446744073709551615,30,6,,,,,\n"
    )
    assert rows(trace) == [(READ, 0, 30, 0)] * 2


def test_monitor_shows_no_replies_so_fills_are_inferred(read):
    commands = [
        '"GET" "a"', '"SET" "a" "xxx" "EX" "60"', '"get" "a"', '"SET" "a" "xxxxx"',
        '"DEL" "a"', '"GET" "a"', '"GET" "hot"',
    ]  # fmt: skip
    trace = read("OK\n" + "".join(f"1700000000.{n} [0 lua] {c}\n" for n, c in enumerate(commands)))
    assert rows(trace) == [
        (READ, 0, 3, 60), (READ, 0, 3, 60), (WRITE, 0, 5, 0), (REMOVE, 0, 0, 0),
        (READ, 0, UNFILLED, 0), (READ, 1, 3, 0),
    ]  # fmt: skip
    assert trace.guessed == 1 / 6


def test_twitters_format(read):
    trace = read(
        "0,a,b:1,20,0,1,get,0\n0,a,b:1,20,300,1,add,600\n1,c,5,7,2,gets,0\n2,c,5,0,2,delete,0\n"
    )
    assert rows(trace) == [(READ, 0, 300, 600), (READ, 1, 7, 0), (REMOVE, 1, 0, 0)]
    assert (trace.format, trace.key_size.tolist()) == ("Twitter", [20, 5])


def test_metas_format_repeats_its_reads(read):
    trace = read(
        "op_time,key,key_size,op,op_count,size,cache_hits,ttl\n"
        "9,a,48,GET_LEASE,1,0,0,0\n9,a,48,SET_LEASE,1,14,0,3600\n10,a,48,GET,3,14,3,0\n"
    )
    assert rows(trace) == [(READ, 0, 14, 3600)] * 4
    assert (trace.format, trace.logged_hit_rate) == ("Meta", 0.75)


def test_a_new_format_needs_only_to_yield_the_neutral_table(read, monkeypatch):
    def read_block(block):
        words = block.lines()["text"].str.split(" ")
        return pl.DataFrame({"key": words.list.get(1).hash(), "size": words.list.get(2)})

    def read_file(trace):
        found = pl.concat(trace.parse_blocks(read_block))
        return Events(found.with_columns(event=READ, time=0, ttl=0, key_size=1))

    new = SimpleNamespace(
        NAME="wishes", recognises=lambda trace: trace.first_line.startswith("want "), read=read_file
    )
    monkeypatch.setattr(registry, "FORMATS", (new, *registry.FORMATS))
    trace = read("want a 1024\nwant b 2048\nwant a 1024\nwant c 512\n")
    assert (trace.format, rows(trace)) == ("wishes", CLEAN)


def test_every_format_is_in_the_registry():
    files = {f"{formats.__name__}.{file.name}" for file in pkgutil.iter_modules(formats.__path__)}
    assert files == {listed.__name__ for listed in registry.FORMATS}
