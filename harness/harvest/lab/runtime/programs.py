"""Where the servers' programs are: in the images, or on this machine."""

import shutil
import sys
import sysconfig
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from harvest.core.cache import CACHE
from harvest.core.errors import RunError
from harvest.core.services import SERVICES
from harvest.core.tools import run_tool
from harvest.eviction.deploy.building import build_module

SUPERVISOR = Path(__file__).with_name("supervisor.py")
UNPACKED = CACHE / "debian"
DEBIAN_PACKAGES = ["nginx", "libnginx-mod-http-lua", "lua-cjson", "redis-server", "wrk"]


@dataclass(frozen=True)
class Programs:
    """The defaults are the paths in the images."""

    nginx: Path = Path("/usr/sbin/nginx")
    nginx_modules: Path = Path("/usr/lib/nginx/modules")
    redis: Path = Path("/usr/bin/redis-server")
    redis_module: Path = Path("/opt/harvest/redis")
    wrk: Path = Path("/usr/bin/wrk")
    python: Path = Path("/usr/bin/python3")
    backends: Path = Path("/opt/harvest/backends")
    env: dict[str, str] = field(
        default_factory=lambda: {"LUA_PATH": "/opt/harvest/nginx/lua/?.lua;;"}
    )


def native_programs() -> Programs:
    """Prefer what `harvest setup` unpacked, then what the system has."""
    libraries = f"lib/{sysconfig.get_config_var('MULTIARCH')}"
    return Programs(
        nginx=_find("usr/sbin/nginx"),
        nginx_modules=_find("usr/lib/nginx/modules/ngx_http_lua_module.so").parent,
        redis=_find("usr/bin/redis-server"),
        redis_module=build_module(),
        wrk=Path(shutil.which("wrk") or UNPACKED / "usr/bin/wrk"),
        python=Path(sys.executable),
        backends=SERVICES / "backends",
        env={
            "LD_LIBRARY_PATH": f"{UNPACKED}/usr/{libraries}:{UNPACKED}/{libraries}",
            "LUA_PATH": f"{SERVICES}/nginx/lua/?.lua;{UNPACKED}/usr/share/lua/5.1/?.lua;;",
            "LUA_CPATH": f"{UNPACKED}/usr/{libraries}/lua/5.1/?.so;;",
        },
    )


def _find(path: str) -> Path:
    for candidate in (UNPACKED / path, Path("/", path), shutil.which(Path(path).name)):
        if candidate and Path(candidate).exists():
            return Path(candidate)
    raise RunError(
        f"{Path(path).name} is not installed. `harvest setup` unpacks Debian's Nginx and Redis "
        f"into {UNPACKED} without root; or start Docker and use --runtime docker."
    )


def unpack_debian_packages() -> Path:
    """Download the servers without installing them, which would need root and start services."""
    CACHE.mkdir(parents=True, exist_ok=True)
    needs = "Setting up needs Debian's apt and a network"
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        for folder in ("lists/partial", "archives/partial"):
            Path(scratch, folder).mkdir(parents=True)
        options = [f"Dir::State::lists={scratch}/lists", f"Dir::Cache={scratch}"]
        apt = ["apt-get", "-qq", *(f"-o{option}" for option in [*options, "Debug::NoLocking=1"])]
        run_tool([*apt, "update"], needs)
        download = ["install", "--download-only", "--reinstall", "--no-install-recommends"]
        run_tool([*apt, *download, *DEBIAN_PACKAGES], needs)
        for package in Path(scratch, "archives").glob("*.deb"):
            run_tool(["dpkg", "-x", str(package), f"{scratch}/root"], needs)
        shutil.rmtree(UNPACKED, ignore_errors=True)
        Path(scratch, "root").rename(UNPACKED)
    return UNPACKED
