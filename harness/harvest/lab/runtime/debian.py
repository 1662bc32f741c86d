"""A private copy of Debian's Nginx, Redis and wrk, for runs without Docker.

Installing the packages would need root and would start services, so they are downloaded and
unpacked into a folder. Apt resolves them as though nothing were installed, which makes the folder
whole whatever the machine has, or later removes. Only the basics, such as the C library, are left
to the system.
"""

import fcntl
import hashlib
import platform
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from harvest.core.cache import CACHE
from harvest.core.errors import RunError

UNPACKED = CACHE / "debian"
SERVER_PACKAGES = ("nginx", "libnginx-mod-http-lua", "lua-cjson", "redis-server", "wrk")
# These and all that they depend on are the basics, which come from the system if it has them.
BASIC_PACKAGES = ("apt", "init-system-helpers", "iproute2", "openssl")
# Another copy of the C library would not match the system's loader.
C_LIBRARY = "libc6"
FINGERPRINT = "fingerprint"

APT_CONFIG = """\
Dir::State::lists "{folder}/lists";
Dir::State::status "{folder}/status";
Dir::State::extended_states "{folder}/extended_states";
Dir::Cache "{folder}";
Dir::Cache::pkgcache "pkgcache.bin";
Dir::Etc::Preferences "{folder}/preferences";
Dir::Etc::PreferencesParts "{folder}/preferences.d";
Debug::NoLocking "true";
APT::Install-Recommends "false";
APT::Install-Suggests "false";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""
# A vendor's repository may offer a newer Nginx, which Debian's Lua module does not fit.
APT_PREFERENCES = """\
Package: *
Pin: release o=Debian,n={release}*
Pin-Priority: 990
"""


def ensure_servers() -> Path:
    """Fetch the servers unless their folder is complete, and return the folder."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "debian.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_complete(UNPACKED):
            _fetch_servers()
    return UNPACKED


def is_complete(folder: Path) -> bool:
    """Tell whether the folder holds exactly what a finished set-up put there."""
    try:
        return (folder / FINGERPRINT).read_bytes() == _fingerprint(folder)
    except OSError:
        return False


def _fingerprint(folder: Path) -> bytes:
    """Hash the folder's files, with the release and the packages that they were fetched for."""
    checksum = hashlib.sha256(" ".join([_release(), *SERVER_PACKAGES]).encode())
    for path in sorted(folder.rglob("*")):
        if path == folder / FINGERPRINT:
            continue
        checksum.update(bytes(path.relative_to(folder)))
        if path.is_symlink():
            checksum.update(bytes(path.readlink()))
        elif path.is_file():
            checksum.update(path.read_bytes())
    return checksum.hexdigest().encode()


def _release() -> str:
    return platform.freedesktop_os_release().get("VERSION_CODENAME", "")


def _fetch_servers() -> None:
    """Build the folder aside, so that a failure leaves the present one as it is."""
    scratch = CACHE.absolute() / "debian.partial"
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        root = scratch / "root"
        for package in _download_packages(scratch):
            _run(["dpkg", "--extract", str(package), str(root)], scratch)
        (root / FINGERPRINT).write_bytes(_fingerprint(root))
        if UNPACKED.exists():
            UNPACKED.rename(scratch / "replaced")
        root.rename(UNPACKED)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _download_packages(folder: Path) -> list[Path]:
    apt = PrivateApt(folder)
    left_to_system = apt.resolve(BASIC_PACKAGES) & _installed_packages(folder)
    wanted = apt.resolve(SERVER_PACKAGES) - left_to_system - {C_LIBRARY}
    return apt.download(wanted)


def _installed_packages(folder: Path) -> set[str]:
    listing = _run(
        ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n"], folder
    )
    entries = [line.split() for line in listing.splitlines()]
    return {name for status, name in entries if status == "installed"}


class PrivateApt:
    """Apt with the machine's repositories, but a state of its own in which nothing is installed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        for name in ("lists/partial", "archives/partial", "preferences.d"):
            (folder / name).mkdir(parents=True)
        (folder / "status").touch()
        (folder / "preferences").write_text(APT_PREFERENCES.format(release=_release()))
        (folder / "apt.conf").write_text(APT_CONFIG.format(folder=folder), encoding="utf-8")
        # One broken repository is no reason to stop, as long as the others have the packages.
        self._update = _capture(self._command("update"), folder)

    def resolve(self, packages: Iterable[str]) -> set[str]:
        """Return the names of the packages and of everything that they depend on."""
        try:
            listing = _run(self._command("install", "--print-uris", *packages), self._folder)
        except RunError as error:
            raise RunError(f"{error}\n{self._update.stderr}".strip()) from None
        # Each line reads: 'URL' NAME_VERSION_ARCHITECTURE.deb SIZE CHECKSUM
        files = [line.split()[1] for line in listing.splitlines() if line.startswith("'")]
        return {file.partition("_")[0] for file in files}

    def download(self, packages: Iterable[str]) -> list[Path]:
        """Download exactly these packages, and return their files."""
        _run(self._command("download", *sorted(packages)), self._folder)
        return sorted(self._folder.glob("*.deb"))

    def _command(self, *arguments: str) -> list[str]:
        return ["apt-get", "-qq", "--config-file=apt.conf", *arguments]


def _capture(argv: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    if not shutil.which(argv[0]):
        raise RunError(f"Setting up needs Debian's apt, and {argv[0]} is not installed.")
    return subprocess.run(argv, cwd=folder, capture_output=True, text=True, errors="replace")


def _run(argv: list[str], folder: Path) -> str:
    done = _capture(argv, folder)
    if done.returncode != 0:
        raise RunError(
            f"Setting up needs Debian's apt and a network. {argv[0]} failed:\n{done.stderr.strip()}"
        )
    return done.stdout
