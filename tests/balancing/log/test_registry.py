"""A new format of log is one reader and one line in the registry."""

import gzip
import json

import numpy as np
import polars as pl
import pytest

import harvest
from harvest import InputError
from harvest.balancing.log.access_log import read_access_log
from harvest.balancing.log.reader import LogReader, match_patterns
from harvest.balancing.log.registry import READERS
from harvest.balancing.log.schema import Rows

NGINX_FORMAT = '$msec "$request" $status $request_time $upstream_addr $upstream_status'


class ToyReader(LogReader):
    """Reads a made-up proxy's lines, such as `toy|1800000000000|GET|/a|200|15|10.0.0.1:80`."""

    pattern = (
        r"^toy\|(?P<arrival>\d+)\|(?P<method>\w+)\|(?P<target>[^|]+)\|(?P<status>\d{3})"
        r"\|(?P<took_ms>\d+)\|(?P<address>\S+)?$"
    )

    @classmethod
    def recognises(cls, first_lines):
        return any("toy|" in line for line in first_lines)

    def fields(self, lines):
        return match_patterns(lines, [self.pattern])

    def rows(self, fields):
        latency = pl.col("took_ms").cast(pl.Float64) / 1000
        return Rows.without_retries(fields.with_columns(latency=latency))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(READERS, "toy", ToyReader)


@pytest.fixture
def same_traffic(tmp_path):
    """Return the toy proxy's log and Nginx's log of the same requests."""
    random = np.random.default_rng(0)
    arrivals = 1_800_000_000_000 + random.integers(1, 40, 600).cumsum()
    toy_lines = []
    nginx_lines = []
    for number, arrival in enumerate(arrivals):
        took = random.integers(5, 60)
        status = 500 if number % 50 == 0 else 200
        target = f"/users/{number}?token=sesame"
        server = "" if number % 100 == 7 else f"10.0.0.{random.integers(1, 4)}:80"
        toy_lines.append(f"toy|{arrival}|GET|{target}|{status}|{took}|{server}\n")
        nginx_lines.append(
            f'{(arrival + took) / 1000:.3f} "GET {target} HTTP/1.1" {status} {took / 1000:.3f} {server or "-"} {status}\n'
        )
    (tmp_path / "toy.log").write_text("".join(toy_lines))
    (tmp_path / "nginx.log").write_text("".join(nginx_lines))
    return tmp_path / "toy.log", tmp_path / "nginx.log"


@pytest.mark.parametrize("log_format", [None, "toy"])
def test_the_same_traffic_gives_the_same_table(same_traffic, log_format):
    toy_log, nginx_log = same_traffic
    toy = read_access_log(toy_log, log_format=log_format)
    nginx = read_access_log(nginx_log, log_format=NGINX_FORMAT)
    assert toy.skipped == nginx.skipped == {"not_proxied": 6}
    assert toy.attempts.equals(nginx.attempts)
    assert toy.decisions.drop("latency").equals(nginx.decisions.drop("latency"))
    assert toy.decisions["latency"].to_list() == pytest.approx(nginx.decisions["latency"].to_list())
    assert toy.decisions["class"].unique().to_list() == ["GET /users/*"]


def test_questions_need_nothing_more_of_a_reader(same_traffic):
    toy_log, nginx_log = same_traffic
    options = {"policies": ["only:10.0.0.1:80"], "estimators": ["ips"]}
    toy = harvest.nginx.evaluate(toy_log, **options)
    nginx = harvest.nginx.evaluate(nginx_log, log_format=NGINX_FORMAT, **options)
    assert toy.results["mean"].item() == pytest.approx(nginx.results["mean"].item())
    assert harvest.nginx.inspect(toy_log).decisions == 594


def test_compression_and_wrapping_come_free(same_traffic, tmp_path):
    toy_log, _ = same_traffic
    wrapped = [json.dumps({"log": line + "\n"}) for line in toy_log.read_text().splitlines()]
    (tmp_path / "docker.gz").write_bytes(gzip.compress("\n".join(wrapped).encode()))
    assert read_access_log(tmp_path / "docker.gz").decisions.equals(
        read_access_log(toy_log).decisions
    )


def test_so_does_a_refusal_that_quotes_nothing(tmp_path):
    (tmp_path / "toy.log").write_text("toy|203.0.113.77|GET|/a?token=sesame\n")
    with pytest.raises(InputError, match=r"xxx\|###\.#\.###\.##\|xxx\|/x\?…"):
        read_access_log(tmp_path / "toy.log")


@pytest.mark.parametrize("log_format", [None, "nginx"])
def test_a_log_that_no_reader_recognises_needs_its_format(same_traffic, log_format):
    with pytest.raises(InputError, match="Say how the log was written"):
        read_access_log(same_traffic[1], log_format=log_format)
