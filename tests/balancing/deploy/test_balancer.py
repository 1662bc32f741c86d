"""The exported Lua balancer, in real Nginx."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from harvest.balancing.policy.format import BalancingPolicy
from harvest.lab.runtime.processes import wait_until


def preferring(*servers, **more):
    score = [{"weight": place, "server": server} for place, server in enumerate(servers)]
    return BalancingPolicy(servers=servers, score=score, rule={"kind": "lowest"}, **more)


def test_workers_share_counts_and_log_what_they_saw(site):
    site.run("least_conn", workers=3)
    with ThreadPoolExecutor(9) as pool:
        asked = []
        for count in range(1, 10):
            asked.append(pool.submit(site.served_by, "/?sleep=1.5"))
            wait_until(lambda count=count: sum(site.counts()) == count, "No request was counted")
    assert Counter(future.result() for future in asked) == dict.fromkeys(
        [site.a, site.b, site.c], 3
    )
    assert site.counts() == [0, 0, 0]
    assert {"0,0,0", "1,1,1", "2,2,2"} < set(site.log().decisions["seen"])


def test_requests_go_by_route_argument_header_and_cookie(site):
    def on(server):
        return {name: float(name != server) for name in (site.a, site.b, site.c)}

    kinds = [
        {"route": "GET /users/*", "when": {"arg_tenant": "big"}, "work": on(site.a)},
        {"route": "GET /users/*", "work": on(site.b)},
        {"when": {"http_x_plan": 'go"ld', "cookie_zone": "west"}, "work": on(site.a)},
        {"work": on(site.c)},
    ]
    site.run(
        BalancingPolicy(
            requests=kinds, score=[{"weight": 1, "features": ["work"]}], rule={"kind": "lowest"}
        )
    )
    assert site.served_by("/users/7?x=1&tenant=big") == site.a
    assert site.served_by("/users/7?tenant=small") == site.b
    assert site.served_by("/users/7", method="POST") == site.c
    assert site.served_by("/", headers={"X-Plan": 'go"ld'}, cookies={"zone": "west"}) == site.a
    assert site.served_by("/", headers={"X-Plan": 'go"ld'}) == site.c


def test_exploration_logs_propensities_that_are_true(site):
    site.run(preferring(site.a, site.b, site.c, explore=0.3), workers=2)
    with requests.Session() as client:
        assert all(client.get(f"http://127.0.0.1:{site.front}/", timeout=10).ok for _ in range(600))
    decisions = site.log().decisions
    assert dict(decisions["address", "propensity"].iter_rows()) == pytest.approx(
        {site.a: 0.8, site.b: 0.1, site.c: 0.1}
    )
    assert (decisions["address"] == site.a).mean() == pytest.approx(0.8, abs=0.08)


def test_connections_to_backends_are_kept_alive_and_may_be_unix_sockets(site):
    site.run("only:unix:backend", block=f"server {site.a}; server unix:backend; keepalive 2;")
    assert [site.ask().text.split()[-1] for _ in range(3)] == ["1", "2", "3"]


@pytest.mark.parametrize("lua", [False, True])
def test_max_fails_retries_and_backup_work_as_in_stock_nginx(site, lua):
    dead = f"127.0.0.1:{site.dead}"
    block = f"server {dead} max_fails=2; server {site.a} max_fails=3; server {site.b} backup; server {site.c} down;"
    site.configure(block, http="proxy_next_upstream error http_503;").export("least_conn", lua=lua)
    site.start()
    statuses = [site.ask().status_code for _ in range(6)]
    statuses += [site.ask(f"/?{site.ports[0]}=503").status_code for _ in range(5)]
    assert statuses == [200] * 11
    assert Counter(site.log().attempts["address"]) == {dead: 2, site.a: 9, site.b: 5}
    if lua:
        assert site.counts() == [0] * 4
        assert [server["out"] for server in site.deploy()["servers"]] == [True, True, False, False]


@pytest.mark.parametrize("lua", [False, True])
def test_a_failure_that_is_not_retried_counts_too_and_the_log_shows_the_refusals(site, lua):
    site.configure(f"server {site.a}; server {site.b};", http="proxy_read_timeout 50ms;").export(
        "round_robin", lua=lua
    )
    site.start()
    assert [site.ask("/?status=502", "POST").status_code for _ in range(3)] == [502] * 3
    assert [site.ask("/?sleep=0.3", "POST").status_code for _ in range(3)] == [504, 504, 502]
    log = site.log()
    assert (len(log.decisions), len(log.refused)) == (5, 1)


def test_a_time_out_behind_an_error_page_counts_and_a_rewrite_does_not(site):
    locations = """
        location /soft { proxy_pass http://app; proxy_read_timeout 50ms; error_page 504 =200 /page; }
        location = /page { return 200; }
        location /old { rewrite ^ /new last; }"""
    site.run(preferring(site.a, site.b, site.c), locations=locations)
    assert [site.served_by(f"/old?status={status}") for status in (200, 404, 500, 200)] == [
        site.a
    ] * 4
    assert site.ask("/soft?sleep=0.3", "POST").ok
    assert site.served_by() == site.b


def test_a_server_comes_back_after_fail_timeout(site):
    block = f"server {site.a} fail_timeout=1s; server {site.b};"
    site.run(preferring(site.a, site.b), block=block, http="proxy_next_upstream http_503;")
    assert [site.served_by(f"/?{site.ports[0]}=503"), site.served_by()] == [site.b, site.b]
    wait_until(lambda: site.served_by() == site.a, "The server did not come back")


def test_the_limit_on_tries_and_max_conns_hold(site):
    block = f"server {site.a} max_conns=1 max_fails=0; server {site.b} max_fails=0; server {site.c} max_fails=0;"
    site.run(
        preferring(site.a, site.b, site.c),
        block=block,
        http="proxy_next_upstream http_503; proxy_next_upstream_tries 2;",
    )
    assert site.ask("/?status=503").status_code == 503
    assert list(site.log().attempts["address"]) == [site.a, site.b]
    with ThreadPoolExecutor(3) as pool:
        assert Counter(pool.map(site.served_by, ["/?sleep=0.5"] * 3)) == {site.a: 1, site.b: 2}


def test_a_server_that_starts_failing_fast_loses_its_traffic(site):
    policy = preferring(site.a, site.b, site.c).model_dump()
    policy["score"] += ({"weight": 400, "features": ["failing"] * 4},)
    site.run(BalancingPolicy(**policy))
    statuses = [site.ask(f"/?{site.ports[0]}=500").status_code for _ in range(40)]
    assert 3 <= statuses.count(500) <= 8


@pytest.mark.parametrize("log_subrequest", ["off", "on"])
def test_redirects_subrequests_and_clients_that_leave_leak_no_count(site, log_subrequest):
    locations = """
        location /intercepted { proxy_pass http://app; proxy_intercept_errors on; error_page 500 = /again; }
        location /static { proxy_pass http://app; proxy_intercept_errors on; error_page 500 = /page; }
        location = /again { proxy_pass http://app/?status=200; }
        location = /page { return 200; }
        location /guarded { auth_request /again; proxy_pass http://app; }
        location /denied { auth_request /deny; proxy_pass http://app; }
        location = /deny { proxy_pass http://app/?status=403; }
        location /mirrored { mirror /again; proxy_pass http://app; }"""
    site.run(
        f"random:{site.a}=6,{site.b}=3",
        locations=locations,
        http=f"log_subrequest {log_subrequest};",
    )
    paths = {
        "/intercepted?status=500": 200,
        "/static?status=500": 200,
        "/guarded": 200,
        "/denied": 403,
        "/mirrored": 200,
    }
    for _ in range(8):
        assert {path: site.ask(path).status_code for path in paths} == paths
    with pytest.raises(requests.Timeout):
        requests.get(f"http://127.0.0.1:{site.front}/?sleep=1", timeout=0.1)
    assert site.counts() == [0, 0, 0]
    assert not any(server["out"] for server in site.deploy()["servers"])
    if log_subrequest == "off":
        decisions = site.log().decisions
        assert set(decisions["address", "propensity"].iter_rows()) <= {
            (site.a, 0.6),
            (site.b, 0.3),
            (site.c, 0.1),
        }
        assert set(decisions.filter(decisions["class"] == "GET /guarded")["seen"]) == {"0,0,0"}
    assert "[error]" not in site.nginx.output.read_text()


def test_a_killed_worker_leaks_no_count_and_its_heir_runs_the_deployed_policy(site):
    site.run("least_conn")
    site.deploy(f"only:{site.b}")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(site.ask, "/?sleep=5")
        wait_until(lambda: site.counts() == [0, 1, 0], "No request was counted")
        site.workers()[0].kill()
    assert site.counts() == [0, 0, 0]
    assert {site.served_by() for _ in range(6)} == {site.b}


def test_workers_draw_different_numbers(site):
    draws = set()
    for _ in range(2):
        site.run("random") if not draws else site.reload()
        draws.add(tuple(site.served_by() for _ in range(20)))
    assert len(draws) == 2


def test_a_server_that_the_policy_does_not_know_gets_least_connections(site):
    assert site.configure().export(preferring(site.a, site.b))["unknown_servers"] == [site.c]
    site.start()
    with ThreadPoolExecutor(8) as pool:
        assert Counter(pool.map(site.served_by, ["/?sleep=0.8"] * 8)) == {site.a: 4, site.c: 4}
