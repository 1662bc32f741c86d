"""Mixed operations through the Redis module, with an append-only file and a replica.

    uv run benchmarks/redis_soak.py [--server PATH] [--policy FILE] [--operations N]

The module is built with AddressSanitizer and UndefinedBehaviorSanitizer. Their runtime is loaded
into the server and takes over its allocator, so Redis's strings and the module's records are both
guarded. At the end the primary, the replica and a server started from the append-only file must
hold the same data, and the module must know exactly the keys that there are.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

from harvest import load_policy
from harvest.core.services import SERVICES
from harvest.eviction.policy import catalogue as evictors
from harvest.lab.eviction.soak import soak
from harvest.lab.runtime.testbed import Testbed, open_testbed

FLAGS = "-O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all"


def build_module(folder: Path, sanitized: bool) -> None:
    """Compile the module into the folder."""
    make = ["make", "-s", "-C", str(SERVICES / "redis/module"), f"OUT={folder}"]
    if sanitized:
        make.append(f"CFLAGS={FLAGS}")
    subprocess.run(make, check=True)


def with_programs(testbed: Testbed, module: Path, server: Path | None, sanitized: bool) -> Testbed:
    """Return the testbed with this module and, if one is given, this server."""
    programs = replace(testbed.programs, redis_module=module)
    if server:
        programs = replace(programs, redis=server.absolute(), env={})
    if sanitized:
        runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
        # Redis frees nothing at exit, so leaks are left to the check of the module's own count.
        sanitizer = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
        programs = replace(programs, env=programs.env | sanitizer)
    return replace(testbed, programs=programs)


def main() -> None:
    """Exit with status 1 if the copies differ, or the module has lost count of the keys."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--server", type=Path, help="redis-server or valkey-server")
    parser.add_argument("--policy", type=load_policy, default=evictors.FREQ_SIZE)
    parser.add_argument("--operations", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plain", action="store_true", help="for a server that cannot host ASan")
    options = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="harvest-soak-"))
    print(f"Working in {folder}")
    build_module(folder, sanitized=not options.plain)
    with open_testbed(folder, "native") as usual:
        testbed = with_programs(usual, folder, options.server, sanitized=not options.plain)
        start = time.monotonic()
        found = soak(testbed, folder, options.policy, options.operations, options.seed)
    for name, value in asdict(found).items():
        print(f"{name.replace('_', ' '):32}{value}")
    print(f"{'seconds':32}{time.monotonic() - start:.0f}")
    if not found.equal_data or found.keys != found.keys_known_to_module:
        sys.exit(1)


if __name__ == "__main__":
    main()
