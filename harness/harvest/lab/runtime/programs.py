"""The paths of the servers' programs, in the images or on this machine."""

import shutil
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path

from harvest.core.errors import RunError
from harvest.core.services import SERVICES
from harvest.eviction.deploy.building import build_module
from harvest.lab.runtime.debian import UNPACKED

SUPERVISOR = Path(__file__).with_name("supervisor.py")
SYSTEM = Path("/")
NGINX = "usr/sbin/nginx"
NGINX_MODULES = "usr/lib/nginx/modules"
LUA_MODULES = ("ndk_http_module.so", "ngx_http_lua_module.so")


@dataclass(frozen=True)
class Programs:
    """The programs that a testbed runs, and their environment. The defaults fit the images."""

    nginx: Path = SYSTEM / NGINX
    nginx_modules: Path = SYSTEM / NGINX_MODULES
    redis: Path = Path("/usr/bin/redis-server")
    redis_module: Path = Path("/opt/harvest/redis")
    wrk: Path = Path("/usr/bin/wrk")
    python: Path = Path("/usr/bin/python3")
    backends: Path = Path("/opt/harvest/backends")
    env: dict[str, str] = field(
        default_factory=lambda: {"LUA_PATH": "/opt/harvest/nginx/lua/?.lua;;"}
    )


def native_programs(unpacked: Path = UNPACKED) -> Programs:
    """Find the programs on this machine: those that `harvest setup` unpacked, or the system's."""
    nginx_root = _nginx_root(unpacked)
    libraries = f"lib/{sysconfig.get_config_var('MULTIARCH')}"
    return Programs(
        nginx=nginx_root / NGINX,
        nginx_modules=nginx_root / NGINX_MODULES,
        redis=_find("usr/bin/redis-server", unpacked),
        redis_module=build_module(),
        # Only one suite needs wrk, so a machine without it can run the others.
        wrk=Path(shutil.which("wrk") or unpacked / "usr/bin/wrk"),
        python=Path(sys.executable),
        backends=SERVICES / "backends",
        env={
            "LD_LIBRARY_PATH": f"{unpacked}/usr/{libraries}:{unpacked}/{libraries}",
            "LUA_PATH": f"{SERVICES}/nginx/lua/?.lua;{unpacked}/usr/share/lua/5.1/?.lua;;",
            "LUA_CPATH": f"{unpacked}/usr/{libraries}/lua/5.1/?.so;;",
        },
    )


def _nginx_root(unpacked: Path) -> Path:
    """Nginx loads only modules that were built for it, so they must come from the same place."""
    needed = [NGINX, *(f"{NGINX_MODULES}/{module}" for module in LUA_MODULES)]
    for root in (unpacked, SYSTEM):
        if all((root / path).exists() for path in needed):
            return root
    raise _not_installed("Nginx with its Lua module", unpacked)


def _find(path: str, unpacked: Path) -> Path:
    name = Path(path).name
    for candidate in (unpacked / path, SYSTEM / path, shutil.which(name)):
        if candidate and Path(candidate).exists():
            return Path(candidate)
    raise _not_installed(name, unpacked)


def _not_installed(what: str, unpacked: Path) -> RunError:
    return RunError(
        f"{what} is not installed. `harvest setup` unpacks Debian's Nginx and Redis "
        f"into {unpacked} without root; or start Docker and use --runtime docker."
    )
