import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import harvest
from harvest import InputError
from harvest.balancing.log.access_log import read_access_log
from harvest.balancing.log.nginx_format import COMBINED
from harvest.balancing.log.upstreams import one_upstream

FORMAT = (
    '$msec "$request" $status $request_time $upstream_addr $upstream_status $upstream_response_time'
)
A, B = "192.0.2.1:80", "192.0.2.2:80"


def line(end=1.0, took=0.1, addr=A, status="200", times=None, request="GET /"):
    final = status.split()[-1].replace("-", "200")
    return f'{1.8e9 + end:.3f} "{request} HTTP/1.1" {final} {took:.3f} {addr} {status} {times or f"{took:.3f}"}'


@pytest.fixture
def write(tmp_path):
    def write(*lines, name="access.log"):
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        return tmp_path / name

    return write


def read(logs, **options):
    return read_access_log(logs, log_format=FORMAT, **options)


def test_open_connections_are_rebuilt_through_a_retry(write):
    log = write(
        line(end=1.25, took=0.05, addr=B),
        line(end=1.65, took=0.05),
        line(end=2, took=1, addr=f"{A}, {B}", status="504, 200", times="0.500, 0.500"),
    )
    assert one_upstream(read(log)).connections.tolist() == [[0, 0], [1, 0], [0, 1]]


def test_time_spent_on_a_slow_client_holds_no_server(write):
    log = write(line(end=1.6), line(end=3, took=2, times="0.100"))
    assert one_upstream(read(log)).connections.tolist() == [[0], [0]]


def test_lines_that_are_not_decisions_are_counted_by_reason(write):
    log = write(
        line(),
        line(addr="-", status="-", times="-"),
        line(addr="app", status="502"),
        line(status="101"),
        "2027/01/02 10:00:00 [warn] 7#7: something",
        line(addr=f"{B}, app", status="504, 502", times="0.100, 0.000"),
        line()[:-2],
    )
    found = read(log)
    assert len(found.decisions) == 2
    reasons = "not_proxied", "no_live_upstreams", "upgrade", "other_output", "cut_off"
    assert found.skipped == dict.fromkeys(reasons, 1)


def test_a_last_line_cut_inside_its_address_is_no_new_server(write):
    log = write("1.000 200 0.100 192.0.2.1:8080", "2.000 200 0.100 192.0.2.1:80")
    found = read_access_log(log, log_format="$msec $status $request_time $upstream_addr")
    assert found.skipped == {"cut_off": 1}


@pytest.mark.parametrize(
    "wrap",
    [
        "Mar  5 10:00:00 lb1 nginx: {}".format,
        "<190>1 2026-03-05T10:00:00.123Z lb1 nginx 12 - - {}".format,
        "2026-03-05T10:00:00.123456789Z stdout F {}".format,
        "proxy-1  | {}".format,
        "{}\r".format,
        lambda text: json.dumps({"log": text + "\n", "stream": "stdout"}),
        lambda text: json.dumps({"MESSAGE": text}),
    ],
)
def test_wrapped_lines_give_the_plain_result(write, wrap):
    lines = line(), line(end=2, took=0.3, addr=B)
    wrapped = write("starting up", *map(wrap, lines), name="wrapped.log")
    assert read(wrapped).decisions.equals(read(write(*lines)).decisions)


def test_rotated_files_in_any_order_and_standard_input_are_one_history(command, write, tmp_path):
    (tmp_path / "old.gz").write_bytes(gzip.compress(line(took=0.1).encode()))
    logs = write(line(end=9, took=0.2)), tmp_path / "old.gz", "-"
    found = command.json("nginx", "inspect", *logs, "--log-format", FORMAT, stdin=line(took=0.6))
    assert (found["decisions"], found["mean_latency"]) == (3, pytest.approx(0.3))


def test_several_proxies_add_up_to_a_servers_load(write):
    logs = write(line(end=2, took=1), name="one.log"), write(line(end=1.6), name="two.log")
    assert one_upstream(read(logs)).connections.tolist() == [[0], [1]]


def test_the_combined_format_gets_the_line_to_add(write):
    log = write('192.0.2.9 - - [05/Mar/2026:10:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "curl"')
    with pytest.raises(InputError, match=r"\$request_time, \$upstream_addr") as refusal:
        read_access_log(log, log_format="combined")
    assert f"log_format harvest '{COMBINED} msec=$msec rt=$request_time" in str(refusal.value)


def test_a_format_that_fits_few_lines_shows_the_first_misfit(write):
    with pytest.raises(
        InputError, match=r"(?s)fits only 1 of 9.*line 2.*GET /xxxxx ###.*at \$msec"
    ):
        read(write(line(), *["GET /other 200"] * 9))


def test_a_damaged_archive_is_named(tmp_path):
    (tmp_path / "cut.gz").write_bytes(gzip.compress((line() + "\n").encode() * 500)[:-30])
    with pytest.raises(InputError, match=r"cut\.gz"):
        read(tmp_path / "cut.gz")


def test_classes_keep_routes_and_drop_what_identifies(write):
    paths = [f"/users/{name}/orders?token=SECRET" for name in ("ada", "bo@x.org", "17", "eve")]
    paths += [f"/v2/items/{n:032x}" for n in range(9, 14)]
    found = harvest.nginx.inspect(
        write(*(line(request=f"GET {p}") for p in paths)), log_format=FORMAT
    )
    assert list(found.classes["class"]) == ["GET /v2/items/*", "GET /users/*/orders"]
    assert "SECRET" not in json.dumps(found.summary())


def test_an_argument_is_context_only_when_named(write):
    log = write(line(request="GET /?plan=gold"))
    assert "gold" not in read(log).decisions.row(0)
    assert read(log, features=["arg_plan"]).decisions["$arg_plan"].item() == "gold"


def test_text_from_a_log_cannot_steer_the_terminal(command, write):
    message = command.refusal("nginx", "inspect", write("GET \x1b[2J"), "--log-format", FORMAT)
    assert "\x1b" not in message


@given(st.binary(max_size=60), st.integers(0, 90))
def test_any_damage_gives_a_result_or_a_message(tmp_path_factory, noise, place):
    path, good = tmp_path_factory.mktemp("damage") / "access.log", (line() + "\n").encode()
    path.write_bytes(good * 3 + good[:place] + noise + good[place:] + good)
    try:
        assert harvest.nginx.inspect(path, log_format=FORMAT).decisions in (4, 5)
    except InputError as error:
        assert "access.log" in str(error)


def test_whole_seconds_are_spread_alike_if_the_log_is_newest_first(write):
    log_format = "$time_iso8601 $status $request_time $upstream_addr"
    lines = [
        f"2027-01-01T00:00:0{number // 4}+00:00 200 0.100 192.0.2.{number}:80"
        for number in range(12)
    ]
    forwards = read_access_log(write(*lines), log_format=log_format).decisions
    backwards = read_access_log(write(*reversed(lines)), log_format=log_format).decisions
    assert forwards["arrival"].diff().drop_nulls().to_list() == [250] * 11
    assert backwards.equals(forwards)
