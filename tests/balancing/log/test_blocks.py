"""What was written is what is read, however a file falls into blocks. Limits come before memory."""

import csv
import gzip
import io
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import harvest
from harvest import InputError
from harvest.balancing.log.access_log import read_access_log
from harvest.eviction.trace.readers import read_trace
from harvest.tables import sources

FORMAT = '$msec "$request" $status $request_time $upstream_addr $upstream_status $http_user_agent'
block_sizes = st.sampled_from([150, 400, 1 << 20])
words = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=8)


def in_blocks_of(size, read, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "BLOCK_BYTES", size)
        return read(*arguments, **options)


@given(
    st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 999), st.lists(st.integers(1, 3), max_size=3), words), min_size=1, max_size=12),
    block_sizes,
)  # fmt: skip
def test_any_requests_are_read_back_in_order_of_arrival(tmp_path_factory, requests, size):
    path, lines = tmp_path_factory.getbasetemp() / "written.log", []
    for arrival, took, servers, agent in requests:
        tried = ", ".join(f"10.0.0.{server}:80" for server in servers) or "-"
        statuses = ", ".join(["200"] * len(servers)) or "-"
        end = (10**12 + arrival + took) / 1000
        lines.append(
            f'{end:.3f} "GET / HTTP/1.1" 200 {took / 1000:.3f} {tried} {statuses} x{agent}\n'
        )
    path.write_text("".join(lines))
    log = in_blocks_of(size, read_access_log, path, log_format=FORMAT)
    served = sorted((request for request in requests if request[2]), key=lambda request: request[0])
    assert log.decisions["arrival", "latency", "address"].rows() == [
        (10**12 + arrival, took / 1000, f"10.0.0.{servers[0]}:80") for arrival, took, servers, _ in served
    ]  # fmt: skip
    assert list(log.attempts["address"]) == [f"10.0.0.{s}:80" for r in served for s in r[2]]


@given(
    st.lists(st.tuples(words | st.just('a "b",\nc'), st.integers(0, 10**6), st.sampled_from([0, 1.125, "2m"])), min_size=1, max_size=25),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    block_sizes,
)  # fmt: skip
def test_any_trace_is_read_back(tmp_path_factory, rows, separator, ending, size):
    def spelled(ttl):
        return f"{ttl}s" if any(row[2] == "2m" for row in rows) and ttl == 1.125 else ttl

    text, path = io.StringIO(), tmp_path_factory.getbasetemp() / "written.csv"
    writer = csv.writer(text, delimiter=separator, lineterminator=ending)
    writer.writerow(["Time", "Key", "Size", "TTL"])
    writer.writerows([n + 0.5, key, held, spelled(ttl)] for n, (key, held, ttl) in enumerate(rows))
    path.write_text(text.getvalue(), newline="")
    trace, keys = in_blocks_of(size, read_trace, path), list(dict.fromkeys(row[0] for row in rows))
    assert list(zip(trace.key, trace.size, trace.ttl, strict=True)) == [
        (keys.index(key), held, 120 if ttl == "2m" else ttl) for key, held, ttl in rows
    ]


def test_a_message_names_the_line_in_any_block(tmp_path):
    (tmp_path / "trace.csv").write_text("time,key,size\n" + "1,a,1\n" * 200 + "2,b,big\n")
    with pytest.raises(InputError, match="line 202: 'big'"):
        in_blocks_of(150, read_trace, tmp_path / "trace.csv")


def test_a_hole_that_logrotate_left_is_no_line(tmp_path):
    line = b'1000.000 "GET / HTTP/1.1" 200 0.100 10.0.0.1:80 200 curl\n'
    (tmp_path / "access.log").write_bytes(bytes(20 << 20) + line * 3)
    assert harvest.nginx.inspect(tmp_path / "access.log", log_format=FORMAT).decisions == 3


def endless_line():
    return gzip.compress(b"x" * (64 << 20), 1) * 200


def many_addresses():
    line = '1000.000 "GET / HTTP/1.1" 200 0.100 10.0.0.1:{} 200 curl\n'
    return "".join(map(line.format, range(20_001))).encode()


def inspect(path):
    return harvest.nginx.inspect(path, log_format=FORMAT)


@pytest.mark.parametrize(
    ("read", "content", "limit"),
    [
        (inspect, endless_line, "8 MB"),
        (read_trace, endless_line, "256 MB"),
        (inspect, many_addresses, "20,000 upstream addresses"),
        (harvest.evaluate, lambda: ",".join(f"c{n}" for n in range(10**5)).encode(), "5,000 columns"),
        (harvest.load_policy, lambda: b" " * (17 << 20), "16 MB"),
        (lambda path: harvest.nginx.inspect("-", conf=path), lambda: b"#" * (65 << 20), "64 MB"),
        (read_trace, lambda: b"time,key,size,op_count\n" + b"1,a,1,100000\n" * 10_001, "1,000,000,000 events"),
    ],
)  # fmt: skip
def test_input_past_a_limit_is_refused_quickly(tmp_path, read, content, limit):
    (tmp_path / "given").write_bytes(content())
    start = time.process_time()
    with pytest.raises(InputError, match=f"given.*limit of {limit}"):
        read(tmp_path / "given")
    assert time.process_time() - start < 5
