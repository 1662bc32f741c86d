"""The proposed lines, and what the replay assumes of them, on a real Nginx."""

import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import polars as pl
import pytest
import requests

from harvest.balancing.log.access_log import read_access_log
from harvest.balancing.log.locations import read_servers
from harvest.balancing.log.nginx_config import Retries, read_config
from harvest.balancing.log.upstreams import one_upstream
from harvest.lab.runtime.processes import free_port
from harvest.timeouts.edits import config_edits
from harvest.timeouts.routes import Setting, find_routes

CONF = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    log_format t '$msec "$request" $status $request_time "$upstream_addr"';
    access_log off;
    upstream app { SERVERS }
    server { listen 127.0.0.1:PORT; LOCATIONS }
}
"""
SITE = r"""
    location / { proxy_pass http://app; add_header Kept yes always; INSIDE }
    location ~* \.secret$ { return 403; }
"""
HANG = 0.25


class Backend(BaseHTTPRequestHandler):
    """`?hang` answers late, and `?drip` takes a second in short steps."""

    def do_GET(self):
        time.sleep(HANG * ("?hang" in self.path))
        with suppress(ConnectionError):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nPort: %d\r\n\r\n" % self.server.server_port)
            for _ in range(10 * ("?drip" in self.path)):
                time.sleep(0.1)
                self.wfile.write(b".")

    def do_POST(self):
        self.do_GET()

    def parse_request(self):
        self.server.seen.append(self.raw_requestline)
        return super().parse_request()


@pytest.fixture
def site(testbed, tmp_path):
    """Runs Nginx, which checks its config as `nginx -t` does. Gives (status, attempts, response)."""

    @contextmanager
    def site(locations, servers=3, parameters="max_fails=0", method=""):
        with ExitStack() as stack:
            seen, lines, port = [], method, free_port()
            for _ in range(servers):
                server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Backend))
                server.seen = seen
                threading.Thread(target=server.serve_forever, args=[0.01]).start()
                stack.callback(server.shutdown)
                lines += f"server 127.0.0.1:{server.server_port} {parameters};"
            text = CONF.replace("SERVERS", lines).replace("PORT", str(port))
            (tmp_path / "nginx.conf").write_text(text.replace("LOCATIONS", locations))
            argv = [testbed.programs.nginx, "-p", ".", "-c", "nginx.conf", "-e", "stderr"]
            with testbed.nginx.running(
                "test", [*argv, "-t"], tmp_path, testbed.programs.env
            ) as test:
                assert "successful" in test.read_to_end()
            nginx = stack.enter_context(
                testbed.nginx.running("nginx", argv, tmp_path, testbed.programs.env)
            )

            def listens():
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", port)) == 0

            def ask(path, method="GET"):
                seen.clear()
                response = requests.request(method, f"http://127.0.0.1:{port}{path}", timeout=5)
                return response.status_code, len(seen), response

            nginx.wait_ready(listens)
            yield ask

    return site


def edits_for(tmp_path, locations, paths, changed):
    """The lines that give the routes of the `changed` paths 100 ms and two tries."""
    conf, log = tmp_path / "logged.conf", tmp_path / "logged.log"
    conf.write_text(CONF.replace("SERVERS", "server 192.0.2.1;").replace("LOCATIONS", locations))
    log.write_text(
        "".join(f'1800000000.000 "GET {p} HTTP/1.1" 200 0.010 "192.0.2.1:80"\n' for p in paths * 5)
    )
    upstream = one_upstream(read_access_log(log, conf, detail=True))
    routes, places = find_routes(upstream, upstream.decisions)
    wanted = places[upstream.decisions.select(pl.col("target").is_in(changed)).to_series()]
    return config_edits(
        "app", routes, Setting(dict.fromkeys(wanted.tolist(), Retries(0.1, tries=2)))
    )


def test_the_lines_change_their_class_and_nothing_else(site, tmp_path):
    hostile = "/x;}include/**/'{$host\\x22"
    paths = ["/users/17", "/users/me", "/a.b", "/other", hostile]
    (edit,) = edits_for(tmp_path, SITE.replace("INSIDE", ""), paths, ["/users/17", "/a.b"])
    assert "include" not in edit.text
    with site(SITE.replace("INSIDE", edit.text)) as ask:
        status, attempts, response = ask("/users/99?hang")
        assert (status, attempts, response.headers["Kept"]) == (504, 2, "yes")
        assert ask("/users/99?hang", "POST")[:2] == (504, 1)
        assert ask("/users/me?hang")[:2] == ask("/axb?hang")[:2] == (200, 1)
        assert ask("/users/key.SECRET")[:2] == (403, 0)


@pytest.mark.parametrize(
    "inside", ["proxy_pass http://app/v2/;", "proxy_pass http://app; if ($arg_x) { return 403; }"]
)
def test_a_location_that_a_nested_one_would_break_is_set_as_a_whole(tmp_path, inside):
    (edit,) = edits_for(tmp_path, f"location / {{ {inside} }}", ["/a", "/b"], ["/a"])
    assert edit.text.startswith("proxy_read_timeout 100ms;")


def test_a_log_cannot_open_a_path_that_the_config_denies(site, tmp_path):
    paths = ["/users/17", "/users/key.secret;x", "/users/other.secret"]
    (edit,) = edits_for(tmp_path, SITE.replace("INSIDE", ""), paths, paths[:1])
    with site(SITE.replace("INSIDE", edit.text)) as ask:
        assert ask("/users/key.secret")[:2] == ask("/users/other.secret")[:2] == (403, 0)


def test_time_outs_eject_servers_unless_there_is_only_one(site):
    short = SITE.replace("INSIDE", "proxy_read_timeout 50ms;")
    with site(short, servers=2, parameters="") as ask:
        assert [ask(path)[:2] for path in ("/?hang", "/")] == [(504, 2), (502, 0)]
    with site(short, servers=1, parameters="") as ask:
        assert [ask(path)[:2] for path in ("/?hang", "/")] == [(504, 1), (200, 1)]


def test_one_time_out_moves_a_client_off_its_sticky_server(site):
    short = SITE.replace("INSIDE", "proxy_read_timeout 150ms; proxy_next_upstream off;")
    with site(short, parameters="", method="ip_hash;") as ask:
        home = ask("/")[2].headers["Port"]
        assert ask("/?hang")[:2] == (504, 1)
        assert ask("/")[2].headers["Port"] != home


def test_the_time_out_is_for_a_gap_and_not_for_the_whole_answer(site):
    # Nginx does not move a timer by less than 300 ms, so a much shorter time-out would cut this.
    with site(SITE.replace("INSIDE", "proxy_read_timeout 750ms;")) as ask:
        assert ask("/?drip")[2].text == "." * 10


def test_no_retry_begins_after_the_deadline(site):
    inside = "proxy_read_timeout 100ms; proxy_next_upstream_timeout 150ms;"
    with site(SITE.replace("INSIDE", inside)) as ask:
        assert ask("/?hang")[:2] == (504, 2)


def test_paths_find_the_location_that_nginx_finds(site, tmp_path):
    def block(words, inside=""):
        return f"location {words} {{ return 200 '{words.split()[-1].strip('$')}'; {inside} }}"

    nested = block(r"~ \.png$") + block("/api/v2/")
    locations = [block("/"), block("/api/", nested), block("= /api/"), block("^~ /static/")]
    locations += [block(r"~* \.(?<kind>png|css)$"), block("~ ^/api/v2/old")]
    with site("".join(locations)) as ask:
        server = read_servers(read_config(tmp_path / "nginx.conf").tree)[0]
        for path in [
            "/",
            "/api/",
            "/api/x",
            "/api/x.png",
            "/api/x.CSS",
            "/api/v2/x",
            "/api/v2/old",
            "/static/x.css",
            "/x.png",
        ]:
            assert server.serving(path).pattern.strip("$") == ask(path)[2].text, path
