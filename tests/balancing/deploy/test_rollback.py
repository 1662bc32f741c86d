"""`deploy --rollback` undoes the last change, whatever that was, and a failed change is none."""

import os
import resource
import signal
import subprocess

import psutil
import pytest

from harvest import InputError


def roll_back(site):
    if site.deploy(rollback=True).get("needs_reload"):
        site.check()
        site.reload()


def files(site):
    found = [site.include, *(site.folder / "upstreams-lua").rglob("*")]
    return {path: path.read_bytes() for path in found if path.is_file()}


def stop(site):
    os.kill(site.nginx.pid, signal.SIGTERM)
    psutil.wait_procs([psutil.Process(site.nginx.pid)], timeout=10)


def run_on_a_full_disk(command, *arguments, room):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    argv = [command.path, "nginx", *map(str, arguments)]
    return subprocess.run(argv, preexec_fn=limit, capture_output=True, text=True, timeout=60)


def test_the_first_lua_rollout_goes_back_at_once_to_the_old_weights(site):
    site.configure(f"server {site.a} weight=2; server {site.b};").start_stock()
    site.export(f"only:{site.b}", lua=True)
    site.adopt()
    assert site.shares() == {site.b: 12}
    assert site.deploy(rollback=True)["changed"]
    assert site.shares() == {site.a: 8, site.b: 4}


@pytest.mark.parametrize("lua", [False, True])
def test_a_rollback_brings_stickiness_back(site, lua):
    site.configure(f"ip_hash; server {site.a}; server {site.b};").start_stock()
    before = site.shares()
    site.export("round_robin", lua=lua, drop_stickiness=True)
    site.adopt()
    assert len(site.shares()) == 2
    roll_back(site)
    assert site.shares() == before


@pytest.mark.parametrize("first_is_lua", [False, True])
@pytest.mark.parametrize("second_is_lua", [False, True])
def test_a_second_export_can_be_undone_and_so_can_the_undoing(site, first_is_lua, second_is_lua):
    site.configure().export(f"only:{site.a}", lua=first_is_lua)
    site.start().export(f"only:{site.b}", lua=second_is_lua)
    site.reload()
    assert set(site.shares()) == {site.b}
    roll_back(site)
    assert set(site.shares()) == {site.a}
    roll_back(site)
    assert set(site.shares()) == {site.b}


def test_exporting_the_same_policy_again_keeps_the_way_back(site):
    site.run(f"only:{site.a}").deploy(f"only:{site.b}")
    site.export(f"only:{site.b}", lua=True)
    site.reload()
    roll_back(site)
    assert set(site.shares()) == {site.a}


def test_an_export_over_a_deployed_policy_goes_back_to_that_policy(site):
    site.run(f"only:{site.a}").deploy(f"only:{site.b}")
    site.export(f"only:{site.c}", lua=True)
    site.reload()
    roll_back(site)
    assert set(site.shares()) == {site.b}


def test_a_rollback_works_while_nginx_is_down(site):
    site.run(f"only:{site.a}").deploy(f"only:{site.b}")
    stop(site)
    assert site.deploy(rollback=True)["needs_reload"]
    assert set(site.start().shares()) == {site.a}


def test_a_first_rollout_that_nginx_never_ran_goes_back_to_the_stock_block(site):
    site.configure(f"least_conn; server {site.a}; server {site.b};").export("peak_ewma")
    assert site.deploy(rollback=True)["needs_reload"]
    site.conf.write_text(f"events {{}} http {{ access_log off; {site.temp_paths} include upstreams.conf; }} pid nginx.pid;")  # fmt: skip
    site.check()
    assert "least_conn;" in site.include.read_text()


def test_with_nothing_to_go_back_to_it_says_so(site):
    site.configure().export("round_robin")
    with pytest.raises(InputError, match="none to go back to"):
        site.deploy(rollback=True)


@pytest.mark.parametrize(("flag", "room"), [("--stock", 100), ("--lua", 100), ("--lua", 2000)])
def test_an_export_on_a_full_disk_changes_nothing(site, command, flag, room):
    site.run(f"only:{site.a}").deploy(f"only:{site.b}")
    # The code is stale, as after an upgrade, so a Lua export has a large file to write too.
    for code in (site.folder / "upstreams-lua").glob("start.*"):
        code.write_text(code.read_text() + "\n")
    before = files(site)
    arguments = "--conf", site.folder / "old.conf", "--out", site.include
    done = run_on_a_full_disk(command, "export", "least_conn", flag, *arguments, room=room)
    assert done.returncode != 0
    assert "File too large" in done.stderr
    assert files(site) == before

    stop(site)
    assert set(site.start().shares()) == {site.b}
    roll_back(site)
    assert set(site.shares()) == {site.a}


def test_a_swap_can_be_rolled_back_on_a_full_disk(site, command):
    site.run(f"only:{site.a}").deploy(f"only:{site.b}")
    policy = site.folder / "upstreams-lua/app.json"
    policy.chmod(0o640)
    done = run_on_a_full_disk(command, "deploy", "--rollback", "--to", site.include, room=0)
    assert done.returncode == 0, done.stderr
    assert policy.stat().st_mode & 0o777 == 0o640
    site.reload()
    assert set(site.shares()) == {site.a}
    roll_back(site)
    assert set(site.shares()) == {site.b}


def test_a_swap_that_cannot_be_stored_is_undone(site, command):
    site.run(f"only:{site.a}")
    before = files(site)
    done = run_on_a_full_disk(command, "deploy", f"only:{site.b}", "--to", site.include, room=10)
    assert "File too large" in done.stderr
    assert files(site) == before
    assert set(site.shares()) == {site.a}
