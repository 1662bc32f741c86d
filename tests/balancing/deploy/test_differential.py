"""Plays the same clients and backends through a stock config and through its exports.

Each case returns what its clients got. It must be the same under every config, and the value that
stock Nginx gives is written out, so that no case can pass by doing nothing.
"""

import random
import socket
import ssl
import struct
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from harvest.lab.runtime.processes import wait_until

# The policy to export, and whether to use Lua for it. The first is no export at all.
CONFIGS = {
    "original": None,
    "stock": ("round_robin", False),
    "stock least_conn": ("least_conn", False),
    "lua": ("round_robin", True),
    "lua peak_ewma": ("peak_ewma", True),
}
# These also choose the same servers as the original, so even the order of answers must agree.
SAME_CHOICES = ["stock", "lua"]
FILE = bytes(range(256)) * 1024
LARGE = 24 << 20


class Backend(BaseHTTPRequestHandler):
    """Does what the query says: `do=X` tells every server, and `a=X` only the server named a."""

    protocol_version = "HTTP/1.1"
    served_on_connection = 0

    def answer(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        action = query.get(self.server.name, query.get("do", "200"))
        self.server.seen.append(self.path)
        self.served_on_connection += 1
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if action.isdigit():
            self.reply(int(action))
        else:
            getattr(self, action)()

    do_GET = do_POST = answer  # noqa: N815

    def reply(self, status=200, body=None, **headers):
        body = self.server.name.encode() if body is None else body
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def stale(self):
        """Close a kept connection just as it is used again."""
        self.reset() if self.served_on_connection > 1 else self.reply()

    def garbage(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nbad\x00header\r\n\r\n")
        self.close_connection = True

    def cut(self):
        self.reply(Content_Length=1000)
        self.close_connection = True

    def hold(self):
        self.server.released.wait(20)
        self.reply()

    def large(self):
        self.reply(body=bytes(LARGE))
        self.server.seen.append("sent")

    def ranges(self):
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = FILE[first : last + 1]
        self.reply(206, part, Content_Range=f"bytes {first}-{first + len(part) - 1}/{len(FILE)}")

    def upgrade(self):
        self.reply(101, b"", Upgrade="echo", Connection="upgrade")
        self.wfile.write(self.rfile.readline())
        self.close_connection = True

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        """Nginx hangs up on purpose in several cases."""


class Stage:
    """Three backends, named a, b and c, behind one of the configs."""

    def __init__(self, site, config):
        self.site, self.config = site, config
        self.seen, self.released = [], threading.Event()
        site.stack.callback(self.released.set)
        self.servers = [self.backend(name) for name in "abc"]

    def backend(self, name):
        server = Server(("127.0.0.1", 0), Backend)
        server.name, server.seen, server.released = name, self.seen, self.released
        self.site.stack.callback(server.server_close)
        self.site.stack.callback(server.shutdown)
        return server

    def start(self, block, **options):
        for server in self.servers:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        names = {server.name: f"127.0.0.1:{server.server_port}" for server in self.servers}
        block = block.format(dead=f"127.0.0.1:{self.site.dead}", **names)
        self.site.configure(block, **options).use_stock()
        if CONFIGS[self.config]:
            policy, lua = CONFIGS[self.config]
            self.site.export(policy, lua=lua, conf=self.site.conf)
            self.site.use_include().check()
        self.site.start()
        workers = options.get("workers", 1)
        wait_until(lambda: len(self.site.workers()) >= workers, "The workers did not start")

    def connect(self):
        return HTTPConnection("127.0.0.1", self.site.front, timeout=20)

    def fetch(self, path="/", method="GET"):
        """The status, and the body if a backend wrote it."""
        with closing(self.connect()) as client:
            try:
                client.request(method, path)
                response = client.getresponse()
                body = response.read()
            except (HTTPException, ConnectionError):
                return "cut off", None
            return response.status, None if body.startswith(b"<html>") else body

    def statuses(self, path="/", count=4, method="GET"):
        return [self.fetch(path, method)[0] for _ in range(count)]

    def send(self, text):
        """Send raw text, and return the socket once a backend has seen the request."""
        before = len(self.seen)
        client = socket.create_connection(("127.0.0.1", self.site.front), timeout=20)
        self.site.stack.callback(client.close)
        client.sendall(text.encode())
        wait_until(lambda: len(self.seen) > before, "No backend saw the request")
        return client

    def await_log(self, lines):
        log = self.site.folder / "access.log"
        wait_until(lambda: log.read_text().count("\n") >= lines, "The requests were not logged")


@pytest.fixture(params=CONFIGS)
def stage(request, site):
    return Stage(site, request.param)


THREE = "server {a}; server {b}; server {c};"
UPLOAD = "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 100000\r\n\r\npart"


@pytest.mark.parametrize("ending", ["hangs up", "stalls"])
def test_a_broken_upload_is_not_the_servers_fault(stage, ending):
    stage.start(THREE, http="proxy_request_buffering off; client_body_timeout 200ms;")
    for _ in range(3):
        client = stage.send(UPLOAD)
        if ending == "hangs up":
            client.close()
    stage.await_log(3)
    assert stage.statuses() == [200] * 4


def test_a_client_that_leaves_is_not_the_servers_fault_and_frees_its_place(stage):
    stage.start("server {a} max_conns=1; server {b} max_conns=1;")
    for lines in (1, 2, 3):
        stage.send("GET /?do=hold HTTP/1.1\r\nHost: x\r\n\r\n").close()
        stage.await_log(lines)
    assert stage.statuses() == [200] * 4


@pytest.mark.parametrize(("zone", "admitted"), [("", 8), ("zone app 1m;", 2)])
def test_max_conns_is_per_worker_unless_there_is_a_zone(stage, zone, admitted):
    stage.start("server {a} max_conns=1; server {b} max_conns=1;" + zone, workers=4)
    with ThreadPoolExecutor(64) as pool:
        asked = []
        # So many connections reach each of four workers twice, in all but a freak run.
        for count in range(1, 65):
            asked.append(pool.submit(stage.fetch, "/?do=hold"))
            wait_until(
                lambda count=count: len(stage.seen) + sum(f.done() for f in asked) >= count,
                "A request was neither passed on nor refused",
            )
        stage.released.set()
    assert Counter(future.result()[0] for future in asked) == {200: admitted, 502: 64 - admitted}


@pytest.mark.parametrize(("zone", "expected"), [("", {200, 502}), ("zone app 1m;", {502})])
def test_max_fails_is_per_worker_unless_there_is_a_zone(stage, zone, expected):
    stage.start("server {a} fail_timeout=1h; server {b} fail_timeout=1h;" + zone, workers=2)
    assert stage.statuses("/?do=reset", 1) == [502]
    stage.await_log(1)
    assert set(stage.statuses(count=30)) == expected


def test_a_sliced_download_is_whole_under_max_conns(stage):
    sliced = (
        "location /file { slice 16k; proxy_set_header Range $slice_range; proxy_pass http://app; }"
    )
    stage.start("server {a} max_conns=1; server {b} max_conns=1;", locations=sliced)
    assert stage.fetch("/file?do=ranges") == (200, FILE)


def test_pages_made_of_subrequests_are_whole_under_max_conns(stage):
    locations = """
        location /page { auth_request /part; add_after_body /part; addition_types *; proxy_pass http://app; }
        location = /part { proxy_pass http://app; proxy_buffering on; }
        location /guarded { auth_request /part; proxy_pass http://app; }"""
    stage.start("server {a} max_conns=2;", locations=locations)
    assert [stage.fetch("/page"), stage.fetch("/guarded")] == [(200, b"aa"), (200, b"a")]


def test_a_slow_reader_does_not_hold_a_server(stage):
    stage.start("server {a} max_conns=1;")
    stage.send("GET /?do=large HTTP/1.1\r\nHost: x\r\n\r\n")
    wait_until(lambda: "sent" in stage.seen, "The backend did not finish")
    time.sleep(0.5)
    assert stage.statuses() == [200] * 4


def test_a_lone_servers_stale_connection_is_retried(stage):
    stage.start("server {a}; keepalive 2;")
    assert stage.statuses("/?do=stale") == [200] * 4


def test_a_lone_server_is_never_taken_out(stage):
    stage.start("server {a};")
    assert stage.statuses("/?do=reset", 2) + stage.statuses(count=1) == [502, 502, 200]


def test_a_subrequests_failure_counts_against_the_server(stage):
    locations = """
        location /guarded { auth_request /check; proxy_pass http://app; }
        location = /check { proxy_pass http://app/?do=reset; proxy_next_upstream off; }"""
    stage.start("server {a}; server {b};", locations=locations)
    assert stage.statuses("/guarded", 2) + stage.statuses(count=1) == [500, 500, 502]


def test_a_location_with_its_own_log_hook_leaks_no_connection(stage):
    stage.start("server {a} max_conns=1;")
    location = "location /own { proxy_pass http://app; log_by_lua_block { return } }"
    stage.site.conf.write_text(
        stage.site.conf.read_text().replace("location / { proxy", location + " location / { proxy")
    )
    stage.site.reload()
    for _ in range(2):
        assert stage.statuses("/own", 1) == [200]
        time.sleep(0.3)


def test_a_websocket_holds_its_place_until_it_closes(stage):
    locations = 'location /ws { proxy_pass http://app; proxy_set_header Upgrade echo; proxy_set_header Connection "upgrade"; }'
    stage.start("server {a} max_conns=1;", locations=locations)
    client = stage.send("GET /ws?do=upgrade HTTP/1.1\r\nHost: x\r\nUpgrade: echo\r\n\r\n")
    assert client.recv(1000).startswith(b"HTTP/1.1 101")
    time.sleep(0.1)
    assert stage.statuses(count=1) == [502]
    client.sendall(b"hello\n")
    assert client.recv(1000) == b"hello\n"
    client.close()
    stage.await_log(2)
    assert stage.statuses(count=1) == [200]


def test_a_time_out_counts_against_the_server_though_a_stale_page_hides_it(stage):
    cached = """location /cached {
        proxy_pass http://app; proxy_read_timeout 500ms; proxy_next_upstream off;
        proxy_cache pages; proxy_cache_key page; proxy_cache_valid 1s; proxy_cache_use_stale timeout; }"""
    http = "proxy_cache_path cache keys_zone=pages:1m;"
    stage.start("server {a} fail_timeout=1h; server {b} backup;", http=http, locations=cached)
    assert stage.fetch("/cached") == (200, b"a")
    time.sleep(2)
    assert stage.fetch("/cached?do=hold") == (200, b"a")
    stage.await_log(2)
    assert stage.fetch() == (200, b"b")


def test_backends_may_speak_tls(stage):
    key = stage.site.folder / "backend.pem"
    make_key = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        "-subj",
        "/CN=app",
        "-days",
        "1",
        "-keyout",
    ]
    subprocess.run([*make_key, key, "-out", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(key)
    for server in stage.servers:
        server.socket = context.wrap_socket(server.socket, server_side=True)
    verified = (
        f'proxy_ssl_protocols TLSv1.3; proxy_ssl_verify on; proxy_ssl_trusted_certificate "{key}";'
    )
    stage.start(THREE, locations=f"location /tls {{ proxy_pass https://app; {verified} }}")
    assert stage.statuses("/tls") == [200] * 4


def random_site(seed):
    """A block, settings and requests, with every kind of fault that Nginx tells apart."""
    draw = random.Random(seed)
    block = ""
    for name, roles in [("a", [""]), ("b", ["", "backup"]), ("dead", ["", "down"]), ("c", ["", "backup", "down"])]:  # fmt: skip
        fails = draw.choice([0, 2, 5, 12])
        block += f"server {{{name}}} max_fails={fails} fail_timeout=1h {draw.choice(roles)};"
    retried = draw.sample(["error", "invalid_header", "http_500", "http_404", "http_429", "non_idempotent"], 4)  # fmt: skip
    http = (
        f"proxy_next_upstream {' '.join(retried)}; proxy_next_upstream_tries {draw.choice([0, 2])};"
    )
    locations = """
        location /soft { proxy_pass http://app; proxy_intercept_errors on; error_page 500 502 = @again; }
        location @again { proxy_pass http://app; }
        location /guarded { auth_request /check; proxy_pass http://app; }
        location = /check { proxy_pass http://app$request_uri; proxy_pass_request_body off; }"""
    actions = ["200"] * 8 + ["500", "502", "404", "429", "reset", "garbage", "cut"]
    requests = []
    for _ in range(60):
        query = "&".join(f"{name}={draw.choice(actions)}" for name in "abc")
        path = draw.choice(["/", "/", "/soft", "/guarded"])
        requests.append((f"{path}?{query}", draw.choice(["GET", "GET", "POST"])))
    return block, {"http": http, "locations": locations}, requests


@pytest.mark.parametrize("seed", range(8))
def test_random_faults_give_the_same_answers_from_the_same_servers(make_site, seed):
    block, options, requests = random_site(seed)
    answers = {}
    for config in ["original", *SAME_CHOICES]:
        stage = Stage(make_site(), config)
        stage.start(block, **options)
        answers[config] = [stage.fetch(*request) for request in requests]
        assert "harvest:" not in stage.site.nginx.output.read_text()
    assert len(set(answers["original"])) >= 3
    for config in SAME_CHOICES:
        assert answers[config] == answers["original"], config
