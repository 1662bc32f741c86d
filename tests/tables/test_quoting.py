"""No message shows a password, a client address or a query string."""

import json
import re
from pathlib import Path

import pytest

import harvest
from harvest import InputError
from harvest.balancing.log.faults import read_faults
from harvest.migration.utilisation import read_measurements
from harvest.tables.quoting import quote_path, quote_value

FORMAT = '$remote_addr $msec "$request" $status $request_time $upstream_addr'
LINE = '203.0.113.77 1800000000.000 "GET /a?token=sesame HTTP/1.1" 200 0.100 10.0.0.1:80'
PRIVATE = re.compile(r"sesame|token|203.0.113|db8", re.IGNORECASE)
SECRETS = ["203.0.113.77", "2001:db8::7", "/a?token=sesame", "https://ada:sesame@shop.example/"]
READERS = {
    "access log": lambda path: harvest.nginx.inspect(path, log_format="$msec " + FORMAT),
    "decisions": harvest.evaluate,
    "incidents": harvest.wait,
    "sites": read_measurements,
    "faults": lambda path: read_faults(path, ["10.0.0.1:80"]),
    "trace": harvest.redis.inspect,
}


def refusal(read, source):
    with pytest.raises(InputError) as caught:
        read(source)
    message = str(caught.value).replace(str(Path(source).parent) + "/given", "given")
    assert not PRIVATE.search(message), message
    return message


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        (tmp_path / "given").write_text(text)
        return tmp_path / "given"

    return saved


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "line",
    [
        LINE,
        LINE.replace(" ", ","),
        "2001:db8::7,ada,sesame",
        "sesame,sesame,203.0.113.77",
        "requirepass sesame",
        '{"url": "/a?token=sesame", "from": 203.0.113.77}',
        '{"203.0.113.77": 1, "/a?token=sesame": 2}',
    ],
)
def test_the_wrong_kind_of_file_is_not_quoted(saved, reader, line):
    assert "given" in refusal(READERS[reader], saved(f"{line}\n" * 3))


@pytest.mark.parametrize("secret", SECRETS)
@pytest.mark.parametrize(
    ("reader", "text"),
    [
        ("decisions", "action,cost\na,1\nb,{}\n"),
        ("decisions", "1:2:0.5 | a\n1:2:0.5 | b\n1:2:0.5 | from:{}\n"),
        ("incidents", "waited,recovery,reboot_cost\n5,1,9\n{},,9\n"),
        ("sites", "site,job,cpu,completion\na,j,1,1\nb,j,1,{}\n"),
        ("faults", "server,kind,start,end\n10.0.0.1:80,stop,1,2\n{},stop,1,2\n"),
        ("trace", "time,key,size\n1,a,1\n2,b,{}\n"),
        ("trace", "1 a 1\n2 b 1\n3 {} 1 more\n"),
    ],
)
def test_a_bad_cell_is_found_by_its_line_and_shape(saved, reader, text, secret):
    assert "line 3: text of the form" in refusal(READERS[reader], saved(text.format(secret)))


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("kind", [str, Path])
def test_a_url_in_place_of_a_file_is_named_without_its_secrets(reader, kind):
    url = kind("https://ada:open/se@sesame@logs.example/today?token=1")
    message = refusal(READERS[reader], url)
    # A URL in place of a trace is taken for a server's address, and is not named at all.
    assert reader == "trace" or "…@logs.example/today?…" in message


def test_a_misfit_shows_its_shape_and_where_it_departs(saved):
    log = saved(LINE.replace("0.100", "100") + "\n")
    message = refusal(lambda path: harvest.nginx.inspect(path, log_format=FORMAT), log)
    assert '###.#.###.## ##########.### "GET /x?… HTTP/1.1" ### ### ##.#.#.#:##' in message
    assert "departs from the format at $request_time" in message


def test_a_line_given_as_the_format_is_not_repeated(saved):
    message = refusal(lambda path: harvest.nginx.inspect(path, log_format=LINE), saved(LINE))
    assert "no $variables" in message


def test_fields_after_the_format_do_not_become_part_of_a_group_name(saved):
    log = saved(f"{LINE} app 203.0.113.77 /a?token=sesame\n")
    found = harvest.nginx.inspect(log, log_format=FORMAT + " $proxy_host").summary()
    assert found["upstreams"][0]["upstream"] == "app"
    assert not PRIVATE.search(json.dumps(found))


def test_real_headings_are_listed(saved):
    message = refusal(harvest.evaluate, saved("Option,Time (ms),Came back?\na,1,yes\n"))
    assert "Its columns are: option, time_ms, came_back." in message


@pytest.mark.parametrize(
    "text", ["soon", "timed out", "1,234", "-5%", "90 secs", "#DIV/0!", "2026-02-30T25:00Z"]
)
def test_words_numbers_and_dates_are_quoted(text):
    assert quote_value(text) == repr(text)


def test_a_word_in_a_column_of_secrets_is_not_quoted():
    assert quote_value("sesame", "password") == "text of the form 'xxxxxx'"


@pytest.mark.parametrize("name", ["-", "logs/app@2.log", "/var/log/10:30/app@2.log"])
def test_a_file_keeps_its_name(name):
    assert quote_path(name) == name


def test_an_at_sign_in_a_query_does_not_uncover_the_rest():
    assert quote_path("https://logs.example/?user=a@b&token=1") == "https://…"
