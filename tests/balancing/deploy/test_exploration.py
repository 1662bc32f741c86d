"""The includes that `explore` writes, in real Nginx."""

import pytest
import requests

import harvest
from harvest import InputError
from harvest.balancing.log.access_log import read_access_log
from harvest.balancing.log.upstreams import one_upstream
from harvest.lab.runtime.processes import free_port


@pytest.mark.parametrize("lua", [False, True])
def test_random_weights_are_served_and_their_propensities_logged(testbed, tmp_path, lua):
    front, one, two = (free_port() for _ in range(3))
    (tmp_path / "old.conf").write_text(
        f"upstream app {{ least_conn; server 127.0.0.1:{one} weight=2; server 127.0.0.1:{two}; keepalive 4; }}"
    )
    written = harvest.nginx.explore(
        tmp_path / "old.conf", tmp_path / "explore.conf", lua=lua, every=10, seed=0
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
    assert harvest.nginx.explore(conf, tmp_path / "out") != harvest.nginx.explore(
        tmp_path / "out", tmp_path / "out", spread=1
    )
    with pytest.raises(InputError, match="did not write it"):
        harvest.nginx.explore(conf, conf)
