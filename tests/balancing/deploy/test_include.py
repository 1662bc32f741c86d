"""An include among the rest of an operator's config, and under the operator's own edits."""

import os
import shutil
import stat
import time
from http.client import HTTPConnection
from pathlib import Path

import pytest

import harvest
from harvest import InputError
from harvest.balancing.policy.format import BalancingPolicy

RELEASED = Path(__file__).with_name("stored") / "include-0.2.0.tar.gz"


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def test_editing_server_lines_and_reloading_takes_effect(site):
    site.configure(f"server {site.a}; server {site.b};").export("round_robin", lua=True)
    site.start()
    edit(site.include, f"server {site.a};", f"server {site.a} down; # until Friday")
    site.reload()
    assert set(site.shares()) == {site.b}

    edit(site.include, f"server {site.b};", f"server {site.b} backup; server {site.c};")
    site.reload()
    assert set(site.shares()) == {site.c}


def test_a_server_marked_down_stays_down_through_another_export_and_a_rollback(site):
    site.configure().export("least_conn")
    edit(site.include, f"server {site.a};", f"server {site.a} down;")
    site.export("round_robin", conf=site.conf, lua=True)
    assert set(site.start().shares()) == {site.b, site.c}
    site.deploy(rollback=True)
    site.reload()
    assert set(site.shares()) == {site.b, site.c}


def test_nginx_shows_the_code_that_runs(site):
    site.configure().export("peak_ewma")
    assert "function Peers:is_usable" in site.test_config("-T").stdout


@pytest.mark.parametrize("share_left", [None, 0, 0.5])
def test_a_broken_export_fails_nginx_t(site, share_left):
    site.configure().export("peak_ewma")
    site.check()
    for path in (site.folder / "upstreams-lua").glob("start.*"):
        if share_left is None:
            path.unlink()
        else:
            os.truncate(path, int(share_left * path.stat().st_size))
    assert site.test_config().returncode != 0


def test_nginx_starts_and_serves_without_a_library_that_the_balancer_needs(site):
    site.configure().export(f"only:{site.a}", lua=True)
    # A library that cannot be loaded stands for one that is not installed.
    (site.folder / "cjson.lua").write_text('error("not installed")')
    edit(site.conf, "include upstreams.conf;", 'lua_package_path "$prefix/?.lua;;"; include upstreams.conf;')  # fmt: skip
    assert set(site.start().shares()) == {site.a, site.b, site.c}
    assert "so round robin runs" in site.nginx.output.read_text()


@pytest.mark.parametrize("lua", [False, True])
@pytest.mark.parametrize("policy", ["least_conn", "random"])
@pytest.mark.parametrize("conf", ["old.conf", "nginx.conf"])
def test_map_hash_directives_may_come_after_the_include(site, policy, lua, conf):
    site.configure(http="map_hash_bucket_size 128; map $uri $mine { default 1; }")
    site.use_stock().export(policy, lua=lua, conf=site.folder / conf)
    site.use_include().check()


def test_a_second_include_does_not_blank_the_firsts_variable(site):
    site.configure(f"server {site.a} weight=3; server {site.b};", http="include api.conf;")
    site.export("random")
    (site.folder / "old-api.conf").write_text(f"upstream api {{ server {site.c}; }}")
    site.export("least_conn", conf=site.folder / "old-api.conf", out=site.folder / "api.conf")
    site.start().shares(60)
    logged = dict(site.log().decisions["address", "propensity"].iter_rows())
    assert logged == {site.a: 0.75, site.b: 0.25}


@pytest.mark.parametrize(
    "inherited",
    [
        "deny all;",
        "auth_basic staff; auth_basic_user_file /dev/null;",
        "limit_req_zone $server_name$uri zone=all:1m rate=1r/m; limit_req zone=all;",
        "gzip on; gzip_types *; gzip_min_length 0; client_max_body_size 1;",
    ],
)
def test_the_control_socket_inherits_no_rule_for_visitors(site, inherited):
    site.run("round_robin", http=inherited)
    assert site.deploy("least_conn")["changed"]
    assert site.deploy(rollback=True)["changed"]


def test_a_server_listed_twice_keeps_its_double_share(site):
    site.configure(f"server {site.a}; server {site.a}; server {site.b};").export("round_robin")
    assert site.start().shares() == {site.a: 8, site.b: 4}


@pytest.mark.parametrize(
    "line",
    [
        "server app.example service=http resolve;",
        "server 192.0.2.3:80 drain;",
        "server 192.0.2.3:80 route=c slow_start=30s;",
        "least_time header inflight;",
    ],
)
def test_what_only_newer_versions_of_nginx_have_is_copied_as_it_is(site, line):
    site.configure(f"zone app 1m; server {site.a}; server {site.b}; {line}")
    policy = "least_time" if "least_time" in line else "least_conn"
    site.export(f"{policy}:{site.a}=2", lua=False)
    assert f"    {line}\n" in site.include.read_text()


def test_a_draining_server_is_given_no_share(site):
    site.configure(f"server {site.a}; server {site.b}; server {site.c} drain;")
    written = harvest.nginx.explore(site.folder / "old.conf", site.include, seconds=1)
    assert set(written["shares"]) == {site.a, site.b}


def test_a_slow_readers_time_is_not_learned_as_the_servers(site):
    large = "location /large { proxy_pass http://app; }"
    site.configure(f"server {site.a}; server {site.b};", locations=large)
    edit(site.conf, "location / { content", 'location /large { content_by_lua_block { ngx.print(("x"):rep(2^24)) } } location / { content')  # fmt: skip
    # Server a wins until its latency seems to be over a second.
    score = [{"weight": 1, "features": ["peak_ewma"], "server": site.a}, {"weight": 1, "server": site.b}]  # fmt: skip
    policy = BalancingPolicy(servers=[site.a, site.b], score=score, rule={"kind": "lowest"})
    site.export(policy)
    client = HTTPConnection("127.0.0.1", site.start().front, timeout=20)
    client.request("GET", "/large")
    time.sleep(2)
    assert len(client.getresponse().read()) == 2**24
    client.close()
    assert site.counts() == [0, 0]
    assert site.served_by() == site.a


@pytest.mark.parametrize("line", ["ip_hash;", "hash $request_uri consistent;", "sticky cookie id;"])
@pytest.mark.parametrize("command", ["export", "explore"])
def test_stickiness_goes_only_if_the_user_says_so(site, line, command):
    site.configure(f"{line} server {site.a}; server {site.b};")

    def change(**options):
        if command == "export":
            site.export("least_conn", **options)
        else:
            harvest.nginx.explore(site.folder / "old.conf", site.include, seconds=1, **options)

    with pytest.raises(InputError, match="--drop-stickiness"):
        change()
    assert not site.include.exists()
    change(drop_stickiness=True)
    assert set(site.start().shares(40)) == {site.a, site.b} or "sticky" in line


def test_an_include_keeps_its_mode_and_its_symlink(site):
    real = site.folder / "real.conf"
    site.configure().export("round_robin", out=real)
    real.chmod(0o640)
    site.include.symlink_to(real)
    site.export(f"only:{site.b}")
    assert site.include.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    assert set(site.start().shares()) == {site.b}


def test_a_released_include_can_be_deployed_to_and_exported_over(site):
    shutil.unpack_archive(RELEASED, site.folder)
    names = {"/etc/nginx": str(site.folder), "192.0.2.1:80": site.a, "192.0.2.2:80": site.b, "192.0.2.3:80": site.c}  # fmt: skip
    for path in [site.include, *site.folder.glob("upstreams-lua/*.*")]:
        text = path.read_text()
        for old, new in names.items():
            text = text.replace(old, new)
        path.write_text(text)
    assert set(site.configure().start().shares()) == {site.a}

    site.deploy(f"only:{site.b}")
    assert set(site.shares()) == {site.b}
    site.deploy(rollback=True)
    assert set(site.shares()) == {site.a}

    site.export(f"only:{site.c}", conf=site.conf, lua=True)
    site.check()
    site.reload()
    assert set(site.shares()) == {site.c}
    site.deploy(rollback=True)
    assert set(site.shares()) == {site.a}
