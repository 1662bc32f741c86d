"""From a log's text to a policy, scored on pools that this file simulates in its own few lines."""

import heapq

import numpy as np
import polars as pl
import pytest

import harvest
from harvest import InputError
from harvest.balancing.policy.interpreter import choose
from harvest.balancing.policy.memory import COLUMNS, CONNECTIONS
from harvest.balancing.policy.programs import program_for

A, B = SERVERS = ["192.0.2.1:80", "192.0.2.2:80"]
COUNT = 3600


def simulate(work, workers, rate, policy=None, fails=0.0, seed=0):
    """`work[tenant][server]`. Rows are (end, status, latency, tenant, server)."""
    random = np.random.default_rng(seed)
    arrivals, tenants = (
        random.exponential(1 / rate, COUNT).cumsum(),
        random.integers(0, len(work), COUNT),
    )
    requests = pl.DataFrame({"class": "GET /items", "$arg_tenant": [f"t{n}" for n in tenants]})
    program = program_for(policy, SERVERS, requests) if policy and policy != "least_conn" else None
    memory, free, ends, rows = (
        np.zeros((2, COLUMNS)),
        [[0.0] * n for n in workers],
        ([], []),
        [],
    )
    for turn, (now, tenant, size, (luck, fate)) in enumerate(
        zip(
            arrivals,
            tenants,
            random.lognormal(-0.08, 0.4, COUNT),
            random.random((COUNT, 2)),
            strict=True,
        )
    ):
        for open_ in ends:
            while open_ and open_[0] <= now:
                heapq.heappop(open_)
        memory[:, CONNECTIONS] = [len(open_) for open_ in ends]
        server = int(luck < 0.5) if not policy else int(len(ends[1]) + luck - 0.5 < len(ends[0]))
        if program:
            server = choose(program, memory, np.ones(2, bool), turn, now, turn, np.array([luck]))
        if server == 0 and fate < fails:
            rows.append((now + 0.002, 500, 0.002, tenant, server))
            continue
        end = max(now, heapq.heappop(free[server])) + size * work[tenant][server]
        heapq.heappush(free[server], end)
        heapq.heappush(ends[server], end)
        rows.append((end, 200, end - now, tenant, server))
    return sorted(rows)


def live(servers, policy, **changes):
    rows = np.array(simulate(**servers | changes, policy=policy, seed=1))
    return rows[:, 2].mean(), (rows[:, 1] == 500).mean()


@pytest.fixture
def train(tmp_path):
    def train(servers, keep=COUNT, block="random;", **options):
        lines = [
            f'{1.8e9 + end:.3f} {status} {took:.3f} "GET /items?tenant=t{tenant} HTTP/1.1" {SERVERS[server]}\n'
            for end, status, took, tenant, server in simulate(**servers)[:keep]
        ]
        (tmp_path / "log").write_text("".join(lines))
        (tmp_path / "conf").write_text(f"""
            log_format f '$msec $status $request_time "$request" $upstream_addr';
            upstream app {{ {block} server {A}; server {B}; }}""")
        return harvest.nginx.train(tmp_path / "log", conf=tmp_path / "conf", **options)

    return train


def test_a_named_argument_sends_each_tenant_to_its_own_server(train, tmp_path):
    servers = {"work": [(0.05, 0.2), (0.2, 0.05)], "workers": (4, 4), "rate": 30}
    trained = train(servers, features=["arg_tenant"], explore=0.02)
    assert (trained.recommended, trained.policy.explore) == ("learned", 0.02)
    assert live(servers, trained.policy)[0] < 0.5 * live(servers, "least_conn")[0]
    trained.policy.save(tmp_path / "policy.json")
    found = harvest.nginx.evaluate(
        tmp_path / "log", conf=tmp_path / "conf", policies=[str(tmp_path / "policy.json")]
    )
    assert found.estimates[0].mean == pytest.approx(live(servers, trained.policy)[0], rel=0.1)


def test_pricing_others_delay_beats_greedy_and_still_wins_under_heavier_load(train):
    servers = {"work": [(0.05, 0.2)], "workers": (1, 8), "rate": 28}
    trained = train(servers)
    means = dict(trained.results[["policy", "mean"]].values)
    assert means["learned"] < 0.92 * means["greedy"]
    for rate in (28, 45):
        assert (
            live(servers, trained.policy, rate=rate)[0] < live(servers, "least_conn", rate=rate)[0]
        )


def test_a_server_that_fails_fast_attracts_nothing(train):
    servers = {"work": [(0.05, 0.1)], "workers": (8, 8), "rate": 12, "fails": 0.3}
    assert live(servers, train(servers).policy)[1] < 0.1 * live(servers, "least_conn")[1]


def test_on_like_servers_it_recommends_least_conn_with_its_guard(train, tmp_path):
    trained = train({"work": [(0.1, 0.1)], "workers": (3, 3), "rate": 35})
    assert (trained.recommended, trained.stock) == ("guarded_least_conn", "least_conn")
    files = {"conf": tmp_path / "conf", "out": tmp_path / "out"}
    assert harvest.nginx.export(trained.policy, **files)["method"] == "lua"
    assert "least_conn;" in harvest.nginx.export(trained.policy, **files, lua=False)["block"]


def test_on_like_servers_nothing_beats_a_running_least_conn(train):
    servers = {"work": [(0.1, 0.1)], "workers": (3, 3), "rate": 35, "policy": "least_conn"}
    trained = train(servers, block="least_conn;")
    assert (trained.recommended, trained.policy) == (None, None)
    assert trained.candidate.servers == tuple(SERVERS)


def test_a_server_that_the_log_never_shows_leaves_nothing_supported(train):
    servers = {"work": [(0.05, 0.1)], "workers": (3, 3), "rate": 35}
    trained = train(servers, keep=1200, block="random; server 192.0.2.3:80;")
    assert (trained.recommended, trained.policy) == (None, None)


def test_too_short_a_log_and_a_bad_share_are_refused(train):
    servers = {"work": [(0.1, 0.1)], "workers": (3, 3), "rate": 35}
    with pytest.raises(InputError, match="500 decisions"):
        train(servers, keep=500)
    with pytest.raises(InputError, match="--explore"):
        train(servers, explore=2)
