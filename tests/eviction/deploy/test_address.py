"""No message shows a password, wherever its address was put."""

import traceback
from pathlib import Path

import pytest

import harvest
from harvest import InputError
from harvest.eviction.deploy.address import parse_address

SERVER = "127.0.0.1:1"
CALLS = {
    "inspect": lambda url: harvest.redis.inspect(url),
    "read_trace": lambda url: harvest.redis.read_trace([Path(url)]),
    "policies": lambda url: harvest.redis.evaluate("t.csv", capacity=9, policies={"mine": url}),
    "maxmemory": lambda url: harvest.redis.evaluate("t.csv", maxmemory=url),
    "config": lambda url: harvest.redis.evaluate("t.csv", capacity=9, config={url: 1}),
    "current": lambda url: harvest.redis.train("t.csv", capacity=9, current=url),
    "capture": lambda url: harvest.redis.capture(SERVER, url),
    "export": lambda url: harvest.redis.export(url, "out"),
    "deploy": lambda url: harvest.redis.deploy(SERVER, url),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2@localhost",
        "rediss://me:hunter2",
        "https://me:hunter2@localhost/trace.csv",
        "me:hunter2@localhost:1",
        "/run/absent.sock?password=hunter2",
    ],
)
def test_an_address_in_the_wrong_place_is_refused_unquoted(call, url):
    with pytest.raises(InputError, match="address stands where") as failure:
        call(url)
    assert "hunter2" not in "".join(traceback.format_exception(failure.value))


def test_a_password_after_a_host_is_not_taken_for_part_of_its_name(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        harvest.redis.capture("redis://localhost,password=hunter2", tmp_path / "trace.csv")


def test_a_file_may_have_such_a_name(tmp_path):
    path = tmp_path / "me@cache:6379"
    path.write_text("time,key,size\n0,a,1\n")
    assert len(harvest.redis.read_trace(path)) == 1


@pytest.mark.parametrize("before", [["inspect"], ["deploy", SERVER, "random"], []])
def test_the_command_line_shows_no_password(command, before):
    assert "hunter2" not in command.refusal("redis", *before, "redis://:hunter2@localhost")


@pytest.mark.parametrize(
    "text",
    ["", "hunter2", "redis://", "redis://:hunter2", "redis://me:hunter2", "redis://:hunter2@",
     "http://:hunter2@host", "redis://host?password=a@hunter2", "redis://host?hunter2=1"],
)  # fmt: skip
def test_an_address_that_names_no_server_is_refused_without_being_repeated(text):
    with pytest.raises(InputError) as failure:
        parse_address(text)
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("rediss://me:p%40ss@cache.example:6380/2", "cache.example:6380"),
        ("redis://cache.example?password=p%40ss", "cache.example:6379"),
        (":p@ss@[::1]:7000", "::1:7000"),
        ("unix://:p@ss@/run/redis.sock", "/run/redis.sock"),
    ],
)
def test_an_address_is_split_from_its_password(text, label):
    address = parse_address(text)
    assert (address.label, address.options["password"]) == (label, "p@ss")
    assert "p@ss" not in repr(address)
