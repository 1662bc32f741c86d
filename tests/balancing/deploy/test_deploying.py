"""Exporting for a user's Nginx, and swapping its policy while it runs."""

import os
import signal
import stat

import psutil
import pytest

import harvest
from harvest import InputError, RunError
from harvest.balancing.deploy.balancer_socket import ask
from harvest.balancing.deploy.folder import LuaFolder
from harvest.balancing.log.nginx_config import read_config
from harvest.balancing.policy.format import BalancingPolicy

BAD_POLICIES = [
    "{", "[]", "null", '{"system":"redis"}', '{"system":"nginx","format":2}',
    '{"system":"nginx","score":[],"rule":{"kind":"best"}}',
    '{"system":"nginx","score":[{"weight":"x"}],"rule":{"kind":"lowest"}}',
    '{"system":"nginx","score":[{"weight":1,"features":["colour"]}],"rule":{"kind":"lowest"}}',
    '{"system":"nginx","score":[{"weight":1,"server":"elsewhere"}],"rule":{"kind":"lowest"}}',
    '{"system":"nginx","score":[],"rule":{"kind":"random_weights","every":0,"spread":2}}',
    '{"system":"nginx","score":[],"rule":{"kind":"lowest"},"requests":[{"route":"GET /","work":{}}]}',
    '{"system":"nginx","score":[],"rule":{"kind":"lowest"},"explore":2}',
]  # fmt: skip


def serving(site):
    return {site.served_by() for _ in range(12)}


def test_swap_and_rollback_reach_every_worker_and_outlast_a_reload(site, command):
    site.run(f"only:{site.a}", workers=3)
    assert "is swapped" in command("nginx", "deploy", f"only:{site.b}", "--to", site.include).stdout
    assert serving(site) == {site.b}
    assert not site.deploy(f"only:{site.b}")["changed"]
    site.reload()
    assert serving(site) == {site.b}
    assert site.deploy(rollback=True)["changed"]
    assert serving(site) == {site.a}


def test_a_bad_policy_never_replaces_a_good_one(site):
    site.run(f"only:{site.a}").deploy(f"only:{site.b}")
    folder = LuaFolder.beside(site.include)
    for text in BAD_POLICIES:
        with pytest.raises(RunError, match="refused"):
            ask(folder, "app", text)
    with pytest.raises(InputError, match="for the servers elsewhere"):
        site.deploy(BalancingPolicy(servers=["elsewhere"], score=[], rule={"kind": "lowest"}))
    assert serving(site) == {site.b}

    folder.policy("app").write_text("{ half")
    site.reload()
    assert serving(site) == {site.b}
    assert "runs its last good policy" in site.nginx.output.read_text()


def test_it_starts_after_a_crash_with_whatever_is_left_and_keeps_its_socket_private(site):
    site.run(f"only:{site.a}").deploy(f"only:{site.b}")
    folder = LuaFolder.beside(site.include)
    folder.socket.parent.chmod(0o755)
    for lost, expected in [
        (None, {site.b}),
        (folder.policy("app"), {site.a}),
        (folder.previous("app"), None),
    ]:
        workers = site.workers()
        for pid in (site.nginx.pid, *(worker.pid for worker in workers)):
            os.kill(pid, signal.SIGKILL)
        psutil.wait_procs(workers, timeout=0.3)
        (site.folder / "backend").unlink()
        with pytest.raises(RunError, match="does not answer"):
            site.deploy()
        if lost:
            lost.unlink()
        served = serving(site.start())
        assert served == expected or (not expected and len(served) > 1)
    assert stat.S_IMODE(folder.socket.parent.stat().st_mode) == 0o700


def test_a_stock_export_keeps_the_blocks_other_settings_and_needs_no_lua(site, command):
    block = f"server {site.a} max_fails=3; server {site.b} weight=2; server {site.c}; keepalive 4;"
    site.configure(block)
    arguments = "--conf", site.folder / "old.conf", "--out", site.include
    written = command.json("nginx", "export", f"least_conn:{site.a}=5,{site.c}=0", *arguments)
    assert written["block"] == [
        f"server {site.a} weight=5 max_fails=3;", f"server {site.b} weight=2;", f"server {site.c} down;",
        "least_conn;", "keepalive 4;",
    ]  # fmt: skip
    assert "guarded_least_conn" in written["notes"][0]
    assert "lua" not in site.include.read_text()
    site.check()
    assert serving(site.start()) == {site.a, site.b}


@pytest.mark.parametrize(
    "spec", ["round_robin", "random", "least_conn", "random_two", "least_time", "peak_ewma"]
)
def test_every_named_policy_passes_nginx_t(site, spec):
    written = site.configure().export(f"{spec}:{site.a}=2.5")
    site.check()
    assert written["method"] == (spec if spec not in ("least_time", "peak_ewma") else "lua")


def test_one_include_serves_several_upstreams_and_can_be_exported_again(site):
    site.configure(locations="location /api { proxy_pass http://api; }")
    site.export(f"only:{site.a}", lua=True)
    (site.folder / "api.conf").write_text(f"upstream api {{ server {site.b}; server {site.c}; }}")
    site.export(f"only:{site.c}", lua=True, conf=site.folder / "api.conf")
    site.export(f"only:{site.b}", lua=True, conf=site.conf, upstream="app")
    site.check()
    assert (site.start().served_by(), site.served_by("/api")) == (site.b, site.c)
    with pytest.raises(InputError, match="app, api|api, app"):  # noqa: RUF043
        site.deploy("random")
    site.deploy(f"only:{site.b}", upstream="api")
    assert site.served_by("/api") == site.b


def test_a_config_with_its_own_lua_hooks_is_told_what_to_call(site):
    site.configure(http="log_by_lua_block { local mine = 1 }")
    site.include.write_text((site.folder / "old.conf").read_text())
    out = site.folder / "new.conf"
    with pytest.raises(InputError, match=r"its own log_by_lua_block.*release\(\)"):
        site.export("peak_ewma", conf=site.conf, out=out)
    assert not out.exists()

    site.include.unlink()
    hooks = LuaFolder.beside(site.include).hooks()
    site.configure(
        http=" ".join(f"{hook}_block {{ local mine = 1; {call} }}" for hook, call in hooks.items())
    )
    site.export("peak_ewma", own_hooks=True)
    assert site.start().ask().ok
    assert site.counts() == [0, 0, 0]


@pytest.mark.parametrize(
    ("block", "policy", "options", "message"),
    [
        ("server app1:80; server app2:80;", "peak_ewma", {}, "IP:port"),
        ("server 192.0.2.1; server 192.0.2.1;", "peak_ewma", {}, "twice"),
        ("server 192.0.2.1; server 192.0.2.2 backup;", "random", {}, "no backup"),
        (
            "server 192.0.2.1; server 192.0.2.2;",
            "peak_ewma",
            {"lua": False},
            "does not have this policy",
        ),
        ("server 192.0.2.1; server 192.0.2.2;", "only:192.0.2.3:80", {}, "the servers are"),
        ("server 192.0.2.1; server 192.0.2.2 '};evil';", "least_conn", {}, "cannot copy"),
        ("server 192.0.2.1;", "no-such-file.json", {}, "is not a file"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_nothing_is_written(
    site, block, policy, options, message
):
    with pytest.raises(InputError, match=message):
        site.configure(block).export(policy, **options)
    assert {path.name for path in site.folder.iterdir()} == {"old.conf", "nginx.conf"}


def test_a_users_file_is_never_overwritten(site):
    before = site.configure().conf.read_text()
    with pytest.raises(InputError, match="did not write it"):
        site.export("least_conn", out=site.conf)
    assert site.conf.read_text() == before


def test_the_sample_log_trains_a_policy_that_exports_both_ways(site, command, examples, tmp_path):
    sample, policy = ("--conf", examples / "nginx.conf"), tmp_path / "policy.json"
    found = command.json("nginx", "train", examples / "access.log.gz", *sample, "--out", policy)
    means = {row["policy"]: row["mean"] for row in found["results"]}
    assert found["recommended"] == "learned"
    assert means["learned"] < 0.95 * means["least_conn"]

    (name,) = read_config(examples / "nginx.conf").upstreams
    site.configure().conf.write_text(site.conf.read_text().replace("http://app", f"http://{name}"))
    for flag, method in [("--stock", "least_conn"), ("--lua", "lua")]:
        assert (
            command.json("nginx", "export", policy, flag, *sample, "--out", site.include)["method"]
            == method
        )
        site.check()
    again = harvest.nginx.evaluate(
        examples / "access.log.gz",
        conf=examples / "nginx.conf",
        policies=[str(policy)],
        estimators=["replay", "snips"],
    )
    assert again.estimates[0].mean == pytest.approx(means["learned"], rel=0.1)
    assert again.estimates[1].mean < again.facts["logged_mean"]
