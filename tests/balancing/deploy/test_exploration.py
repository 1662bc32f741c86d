"""The includes that `explore` writes, in real Nginx."""

import time

import pytest
import requests

import harvest
from harvest import InputError
from harvest.balancing.log.access_log import read_access_log
from harvest.balancing.log.upstreams import one_upstream
from harvest.lab.runtime.processes import free_port, wait_until


@pytest.mark.parametrize("lua", [False, True])
def test_random_weights_are_served_and_their_propensities_logged(testbed, tmp_path, lua):
    front, one, two = (free_port() for _ in range(3))
    (tmp_path / "old.conf").write_text(
        f"upstream app {{ least_conn; server 127.0.0.1:{one} weight=2; server 127.0.0.1:{two}; keepalive 4; }}"
    )
    written = harvest.nginx.explore(
        tmp_path / "old.conf", tmp_path / "explore.conf", lua=lua, every=10, seed=0, seconds=60
    )
    modules = testbed.programs.nginx_modules
    (tmp_path / "nginx.conf").write_text(f"""
        load_module {modules}/ndk_http_module.so; load_module {modules}/ngx_http_lua_module.so;
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
            uwsgi_temp_path t; scgi_temp_path t; access_log off;
            include explore.conf;
            log_format mine '$msec $status $request_time $upstream_addr $harvest_propensity';
            server {{ listen 127.0.0.1:{one}; listen 127.0.0.1:{two}; return 200; }}
            server {{ listen 127.0.0.1:{front}; access_log access.log mine; location / {{ proxy_pass http://app; }} }}
        }}""")
    argv = [testbed.programs.nginx, "-p", ".", "-c", "nginx.conf", "-e", "stderr"]
    with (
        testbed.nginx.running("nginx", argv, tmp_path, testbed.programs.env) as nginx,
        requests.Session() as client,
    ):
        nginx.wait_ready((tmp_path / "nginx.pid").exists)
        assert all(client.get(f"http://127.0.0.1:{front}/", timeout=10).ok for _ in range(300))

    decisions = one_upstream(
        read_access_log(tmp_path / "access.log", tmp_path / "nginx.conf")
    ).decisions
    assert (1 / decisions["propensity"]).mean() == pytest.approx(2, rel=0.3)
    if lua:
        assert decisions["propensity"].n_unique() > 25
    else:
        assert dict(decisions["address", "propensity"].iter_rows()) == pytest.approx(
            written["shares"], rel=1e-5
        )
    harvest.nginx.deploy(to=tmp_path / "explore.conf", rollback=True)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("server app1:80; server app2:80;", "IP:port"),
        ("server 192.0.2.1;", "no two servers"),
        ("server 192.0.2.1; server 192.0.2.2 'x; evil';", "cannot copy"),
    ],
)
def test_what_cannot_be_explored_is_refused(tmp_path, block, message):
    (tmp_path / "nginx.conf").write_text(f"upstream app {{ {block} }}")
    with pytest.raises(InputError, match=message):
        harvest.nginx.explore(tmp_path / "nginx.conf", tmp_path / "out.conf")


def test_it_overwrites_only_its_own_file(tmp_path):
    conf = tmp_path / "nginx.conf"
    conf.write_text("upstream app { server 192.0.2.1; server 192.0.2.2; }")
    out = tmp_path / "out"
    harvest.nginx.explore(conf, out, seconds=5)
    again = harvest.nginx.explore(out, out, spread=1, seconds=1)
    assert list(again["shares"].values()) == [0.5, 0.5]
    with pytest.raises(InputError, match="did not write it"):
        harvest.nginx.explore(conf, conf)


def test_by_default_it_is_gentle_and_lasts_an_hour(site):
    site.configure(f"server {site.a} weight=4; server {site.b};")
    for seed in range(8):
        written = harvest.nginx.explore(site.folder / "old.conf", site.include, seed=seed)
        assert 2 <= written["shares"][site.a] / written["shares"][site.b] <= 8
    assert written["ends"] == pytest.approx(time.time() + 3600, abs=10)
    site.deploy(rollback=True)
    assert site.start().shares(10) == {site.a: 8, site.b: 2}


def test_the_lua_balancer_ends_it_by_itself_and_a_restart_does_not_bring_it_back(site):
    site.run(f"only:{site.a}")
    written = harvest.nginx.explore(site.conf, site.include, lua=True, seconds=3)
    site.reload()
    assert len(site.shares(30)) > 1
    time.sleep(max(0, written["ends"] - time.time()) + 0.1)
    assert set(site.shares()) == {site.a}
    site.reload()
    assert set(site.shares()) == {site.a}


def test_under_stock_nginx_a_timer_ends_it(site):
    site.configure(f"ip_hash; server {site.a}; server {site.b};").start_stock()
    before = site.shares()
    harvest.nginx.explore(site.conf, site.include, seconds=3, drop_stickiness=True)
    site.adopt()
    assert len(site.shares(30)) == 2
    exploring = set(site.workers())
    wait_until(lambda: site.workers() and not exploring & set(site.workers()), "It did not end")
    assert site.shares() == before


def test_the_timer_reloads_no_edit_that_the_operator_has_not_loaded(site):
    site.configure().export("least_conn")
    harvest.nginx.explore(site.conf, site.include, seconds=5)
    workers = site.start().workers()
    time.sleep(2)
    site.conf.write_text(site.conf.read_text() + "# A draft.")
    wait_until(lambda: "least_conn;\n" in site.include.read_text(), "It did not end")
    time.sleep(0.5)
    assert site.workers() == workers


@pytest.mark.parametrize("lua", [False, True])
def test_a_rollback_ends_it_early(site, lua):
    site.run(f"only:{site.a}")
    harvest.nginx.explore(site.conf, site.include, lua=lua)
    site.reload()
    assert len(site.shares(30)) > 1
    if site.deploy(rollback=True)["needs_reload"]:
        site.reload()
    assert set(site.shares()) == {site.a}
