"""Set-up, with real apt and real packages, on machines that have more or less installed."""

import dataclasses
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import redis
import requests

from harvest import RunError
from harvest.lab.balancing import servers
from harvest.lab.balancing.scenario import Server
from harvest.lab.eviction import redis_server
from harvest.lab.runtime import debian, programs

pytestmark = pytest.mark.skipif(not shutil.which("apt-get"), reason="needs Debian's apt")

CHECKOUT = Path(__file__).parents[3]
NDK = "usr/lib/nginx/modules/ndk_http_module.so"
DEPENDENCIES = ["libnginx-mod-http-ndk", "lua-resty-core", "lua-resty-lrucache", "libluajit2-5.1-2", "libluajit2-5.1-common", "libjemalloc2", "liblzf1"]  # fmt: skip


def claim_installed(folder, packages):
    """Return an environment in which apt and dpkg believe that the packages are installed."""
    apt = debian.PrivateApt(folder / "apt")
    status = Path("/var/lib/dpkg/status").read_text().strip().split("\n\n")
    stanzas = [text for text in status if text.split()[1] not in packages]
    for package in apt.download(packages):
        control = subprocess.check_output(["dpkg", "--field", package], text=True)
        stanzas.append(f"{control}Status: install ok installed")
    (folder / "status").write_text("\n\n".join(stanzas) + "\n")
    (folder / "apt.conf").write_text(f'Dir::State::status "{folder}/status";')
    return {"APT_CONFIG": str(folder / "apt.conf"), "DPKG_ADMINDIR": str(folder)}


def cache_with_module(folder):
    """Return a new XDG_CACHE_HOME, with the module in it so that no test waits for a compiler."""
    module = programs.build_module()
    shutil.copytree(module, folder / "harvest" / module.name)
    return folder


@pytest.fixture(scope="module")
def fetched(command, tmp_path_factory):
    """The folder of a set-up on a machine with the servers, after one that stopped half-way."""
    machine = claim_installed(tmp_path_factory.mktemp("dpkg"), DEPENDENCIES)
    cache = cache_with_module(tmp_path_factory.mktemp("cache"))
    for leftover in ("debian/usr/sbin", "debian.partial/lists/partial"):
        (cache / "harvest" / leftover).mkdir(parents=True)
    places = command.json("setup", env=machine | {"XDG_CACHE_HOME": str(cache)})
    return Path(places["servers"])


@pytest.fixture
def copied(fetched, tmp_path):
    cache = cache_with_module(tmp_path / "cache")
    return shutil.copytree(fetched, cache / "harvest/debian", symlinks=True)


@pytest.fixture
def offline(tmp_path):
    config = tmp_path / "offline.conf"
    config.write_text('Dir::Etc::SourceList "/dev/null"; Dir::Etc::SourceParts "/dev/null";')
    return {"APT_CONFIG": str(config), "XDG_CACHE_HOME": str(tmp_path / "cache")}


def test_the_servers_run_whatever_the_machine_had_installed(fetched, testbed, tmp_path):
    assert (fetched / NDK).exists()
    assert (fetched / "usr/share/lua/5.1/resty/core.lua").exists()
    own = dataclasses.replace(testbed, programs=programs.native_programs(fetched))
    assert own.programs.nginx.is_relative_to(fetched)
    backend = Server(work=0.001).model_dump() | {"database": None, "faults": []}
    with (
        redis_server.cache(own, tmp_path / "redis", {}) as (_, redis_port),
        servers.backends(own, tmp_path, [backend]) as (_, ports),
        servers.proxy(own, tmp_path / "nginx", [ports], "random", stock=()) as (_, port),
    ):
        assert redis.Redis(port=redis_port).ping()
        assert requests.get(f"http://127.0.0.1:{port}/group0/", timeout=30).ok


def test_the_c_library_is_the_systems(fetched):
    for pattern in ("libc.so*", "libm.so*", "ld-linux*"):
        assert not list(fetched.rglob(pattern))


@pytest.mark.parametrize("lost", [NDK, "usr/share/lua/5.1/resty/core.lua", debian.FINGERPRINT])
def test_a_folder_that_lacks_a_file_is_incomplete(copied, lost):
    assert debian.is_complete(copied)
    (copied / lost).unlink()
    assert not debian.is_complete(copied)


def test_a_complete_folder_needs_no_network(copied, command, offline):
    assert command.json("setup", env=offline)["servers"] == str(copied)


def test_a_repair_that_fails_leaves_the_folder_as_it_was(copied, command, offline):
    (copied / NDK).write_bytes(b"")
    assert "needs Debian's apt and a network" in command.refusal("setup", status=1, env=offline)
    assert (copied / "usr/sbin/nginx").exists()


def test_nginx_is_never_taken_from_a_folder_that_lacks_a_module(copied, monkeypatch, tmp_path):
    (copied / NDK).unlink()
    monkeypatch.setattr(programs, "SYSTEM", tmp_path / "bare")
    with pytest.raises(RunError, match=r"Lua module is not installed.*harvest setup"):
        programs.native_programs(copied)


def test_the_script_repairs_a_half_made_checkout(tmp_path):
    """The project here has no dependencies, and its `harvest` only records its arguments."""
    shutil.copytree(CHECKOUT / "scripts", tmp_path / "scripts")
    (tmp_path / "recorder.py").write_text("import sys\ndef main(): open('called', 'w').write(sys.argv[1])")  # fmt: skip
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "recorder"\nversion = "1"\nscripts = {harvest = "recorder:main"}\n'
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
        '[tool.hatch.build]\ninclude = ["recorder.py"]'
    )
    (tmp_path / "uv.lock").write_text(
        'version = 1\nrequires-python = ">=3.11"\n'
        '[[package]]\nname = "recorder"\nversion = "1"\nsource = {editable = "."}'
    )
    for leftover in (".tools/bin", ".venv/lib", "cache/harvest/debian"):
        (tmp_path / leftover).mkdir(parents=True)
    (tmp_path / ".tools/bin/uv").write_bytes(Path(sys.executable).read_bytes()[:100])
    (tmp_path / ".tools/bin/uv").chmod(0o755)

    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    done = subprocess.run([tmp_path / "scripts/setup"], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "called").read_text() == "setup"
