"""Real Nginx writes the same requests in many formats, and each must read the same."""

import socket
import subprocess
import time

import pytest
import requests

import harvest
from harvest.balancing.log.access_log import read_access_log
from harvest.balancing.log.nginx_format import PRESETS
from harvest.lab.runtime.processes import free_port

FIELDS = "$status $request_time $upstream_addr $upstream_status $upstream_response_time"
JSON = """'{"t":"$time_iso8601","r":"$request","s":$status,"ua":"$http_user_agent",'
    '"rt":$request_time,"a":"$upstream_addr","us":"$upstream_status"}'"""
FORMATS = {
    "positional": f"'$remote_addr [$time_local] \"$request\" {FIELDS} $http_user_agent'",
    "keys": "'ts=$msec path=$uri m=$request_method s=$status rt=${request_time}s up=$upstream_addr'",
    "ltsv": r'"time:$time_iso8601\tua:$http_user_agent\tstatus:$status\trt:$request_time\tup:$upstream_addr"',
    "json": JSON,
    "escaped": f"escape=json {JSON}",
    "raw": "escape=none '$date_gmt|\"$http_user_agent\"|$status|$upstream_addr|$request_time'",
    "cache": f"'$msec,$upstream_cache_status,{FIELDS.replace(' ', ',')}'",
    "ingress": f"'{PRESETS['ingress-nginx']}'",
}


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.fixture(scope="module")
def written(testbed, tmp_path_factory):
    folder, (front, back, dead) = (
        tmp_path_factory.mktemp("formats"),
        (free_port() for _ in range(3)),
    )
    host = "[::1]" if has_ipv6() else "127.0.0.1"
    (folder / "conf.d").mkdir()
    (folder / "conf.d/formats.conf").write_text(
        "".join(f"log_format {n} {text};\naccess_log {n}.log {n};\n" for n, text in FORMATS.items())
    )
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
            uwsgi_temp_path t; scgi_temp_path t;
            proxy_cache_path cache keys_zone=cache:1m;
            map "" $proxy_upstream_name {{ default ""; }}
            map "" $proxy_alternative_upstream_name {{ default ""; }}
            map "" $req_id {{ default $request_id; }}
            include conf.d/*.conf;
            upstream app {{ server 127.0.0.1:{dead} max_fails=0; server {host}:{back}; }}
            upstream spare {{ server unix:spare.sock; }}
            upstream gone {{ server 127.0.0.1:1 down; server 127.0.0.1:2 down; }}
            server {{
                listen {host}:{back}; listen unix:spare.sock; access_log off;
                location / {{ return 200; }}
                location /missing {{ return 404; }}
            }}
            server {{
                listen 127.0.0.1:{front};
                location / {{ proxy_pass http://app; }}
                location /static {{ return 200; }}
                location /gone {{ proxy_pass http://gone; }}
                location /cached {{ proxy_pass http://spare; proxy_cache cache; proxy_cache_valid 1h; }}
                location /missing {{ proxy_pass http://app; proxy_intercept_errors on; error_page 404 = /other; }}
                location /other {{ proxy_pass http://spare; }}
            }}
        }}""")
    argv = [testbed.programs.nginx, "-p", ".", "-c", "nginx.conf", "-e", "stderr"]
    with testbed.nginx.running("nginx", argv, folder, testbed.programs.env) as process:
        process.wait_ready((folder / "nginx.pid").exists)
        for path in ["a", "b", "c", "d", "static", "gone", "cached", "cached", "missing"]:
            agent = {"User-Agent": 'odd "agent", \\ é : 1'}
            requests.get(f"http://127.0.0.1:{front}/{path}", headers=agent, timeout=10)
    dump = subprocess.run([*argv, "-T"], cwd=folder, env=testbed.programs.env, capture_output=True)
    (folder / "dump.txt").write_bytes(dump.stderr + dump.stdout)
    return folder


@pytest.mark.parametrize("conf", ["nginx.conf", "dump.txt"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_reads_the_same(written, name, conf):
    log = read_access_log(written / f"{name}.log", written / conf)
    reference = read_access_log(written / "cache.log", written / "nginx.conf")
    assert len(log.decisions) == 6
    assert sum(log.skipped.values()) == 3
    assert sorted(log.decisions["latency"]) == sorted(reference.decisions["latency"])
    assert sorted(log.attempts["address"]) == sorted(reference.attempts["address"])
    assert abs(log.decisions["arrival"][0] / 1000 - time.time()) < 600


def test_groups_retries_and_reasons(written):
    found = harvest.nginx.inspect(written / "cache.log", conf=written / "nginx.conf")
    assert found.skipped == {"cache_hit": 1, "no_live_upstreams": 1, "not_proxied": 1}
    assert found.upstreams[["upstream", "decisions"]].values.tolist() == [["app", 5], ["spare", 1]]
    dead, live, spare = found.servers.to_dict("records")
    assert dead["failed_attempts"] == dead["attempts"] > 0
    assert (live["attempts"], spare["attempts"], spare["server"]) == (5, 2, "unix:spare.sock")


def test_the_ingress_preset_needs_no_config(written):
    assert harvest.nginx.inspect(written / "ingress.log", log_format="ingress-nginx").decisions == 6
