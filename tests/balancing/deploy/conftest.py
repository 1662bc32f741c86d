"""An operator's Nginx, written here by itself, with backends that answer as a test tells them."""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import requests

import harvest
from harvest.balancing.log.access_log import read_access_log
from harvest.balancing.log.upstreams import one_upstream
from harvest.lab.runtime.processes import free_port, wait_until

CONFIG = """
load_module {modules}/ndk_http_module.so; load_module {modules}/ngx_http_lua_module.so;
daemon off; pid nginx.pid; error_log stderr warn; worker_processes {workers}; {user} events {{}}
http {{
    {self.temp_paths}
    access_log off; proxy_http_version 1.1; proxy_set_header Connection "";
    include upstreams.conf;
    log_format mine '$msec $status $request_time "$request" "$upstream_addr" "$upstream_status" {logged}';
    {http}
    server {{
        {listen}
        location / {{ content_by_lua_block {{
            if ngx.var.arg_sleep then ngx.sleep(tonumber(ngx.var.arg_sleep)) end
            ngx.status = tonumber(ngx.var["arg_" .. ngx.var.server_port] or ngx.var.arg_status) or 200
            ngx.print(ngx.var.server_port, " ", ngx.var.connection_requests)
        }} }}
    }}
    server {{
        listen 127.0.0.1:{front} reuseport; access_log access.log mine;
        location / {{ proxy_pass http://app; }}
        {locations}
    }}
}}"""


class Site:
    temp_paths = "client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;"

    def __init__(self, testbed, folder, stack):
        self.testbed, self.folder, self.stack = testbed, folder, stack
        self.conf, self.include = folder / "nginx.conf", folder / "upstreams.conf"
        self.front, self.dead, *self.ports = (free_port() for _ in range(5))
        self.a, self.b, self.c = (f"127.0.0.1:{port}" for port in self.ports)
        self.argv = [testbed.programs.nginx, "-p", ".", "-c", "nginx.conf", "-e", "stderr"]

    def configure(
        self,
        block=None,
        workers=1,
        locations="",
        http="",
        logged="$harvest_propensity $harvest_connections",
    ):
        block = block or f"server {self.a}; server {self.b}; server {self.c}; keepalive 4;"
        (self.folder / "old.conf").write_text(f"upstream app {{ {block} }}")
        listen = (
            "".join(f"listen 127.0.0.1:{port}; " for port in self.ports) + "listen unix:backend;"
        )
        user, modules = "user root;" * (os.getuid() == 0), self.testbed.programs.nginx_modules
        self.conf.write_text(CONFIG.format(front=self.front, **locals()))
        return self

    def export(self, policy, **options):
        return harvest.nginx.export(
            policy, **{"conf": self.folder / "old.conf", "out": self.include} | options
        )

    def test_config(self, flag="-t"):
        env = os.environ | self.testbed.programs.env
        return subprocess.run(
            [*self.argv, flag], cwd=self.folder, env=env, capture_output=True, text=True
        )

    def check(self):
        done = self.test_config()
        assert done.returncode == 0, done.stderr
        assert "[warn]" not in done.stderr

    def use_stock(self):
        """Use the block as the operator wrote it, from a file of the operator's own."""
        text = self.conf.read_text().replace("upstreams.conf", "old.conf")
        self.conf.write_text(re.sub(r"\$harvest_\w+", "-", text))
        return self

    def use_include(self):
        """Put the include in place of that block."""
        self.conf.write_text(self.conf.read_text().replace("old.conf", "upstreams.conf"))
        return self

    def start_stock(self):
        return self.use_stock().start()

    def adopt(self):
        self.use_include().reload()

    def start(self, **env):
        (self.folder / "nginx.pid").unlink(missing_ok=True)
        # The user's Nginx finds Harvest's Lua only through the include.
        lua_path = self.testbed.programs.env["LUA_PATH"].partition(";")[2]
        env = self.testbed.programs.env | {"LUA_PATH": lua_path} | env
        self.nginx = self.stack.enter_context(
            self.testbed.nginx.running("nginx", self.argv, self.folder, env)
        )
        self.nginx.wait_ready(lambda: (self.folder / "nginx.pid").exists() and self.workers())
        return self

    def run(self, policy, **options):
        self.configure(**options).export(policy, lua=True)
        return self.start()

    def workers(self):
        return psutil.Process(self.nginx.pid).children()

    def reload(self):
        old = set(self.workers())
        os.kill(self.nginx.pid, signal.SIGHUP)
        wait_until(lambda: self.workers() and not old & set(self.workers()), "Nginx did not reload")

    def ask(self, path="/", method="GET", **options):
        return requests.request(
            method, f"http://127.0.0.1:{self.front}{path}", timeout=10, **options
        )

    def served_by(self, path="/", **options):
        return f"127.0.0.1:{self.ask(path, **options).text.split()[0]}"

    def shares(self, requests=12):
        """Each server's count of some requests, made one after another."""
        return Counter(self.served_by() for _ in range(requests))

    def deploy(self, policy=None, **options):
        return harvest.nginx.deploy(policy, to=self.include, **options)

    def counts(self, **options):
        # Nginx logs a request just after it answers.
        time.sleep(0.05)
        return [server["connections"] for server in self.deploy(**options)["servers"]]

    def log(self):
        time.sleep(0.05)
        return one_upstream(read_access_log(self.folder / "access.log", self.conf), "app")


@pytest.fixture
def make_site(testbed):
    with ExitStack() as stack:

        def make():
            # Short, because a socket's path is limited.
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="my site "))
            return Site(testbed, Path(folder), stack)

        yield make


@pytest.fixture
def site(make_site):
    return make_site()
