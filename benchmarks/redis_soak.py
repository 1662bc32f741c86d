"""Mixed operations through the Redis module, with an append-only file and a replica.

    uv run benchmarks/redis_soak.py [--server PATH] [--policy FILE] [--operations N]

The module is built with AddressSanitizer and UndefinedBehaviorSanitizer. Their runtime is loaded
into the server and takes over its allocator, so Redis's strings and the module's records are both
guarded. At the end the primary, the replica and a server started from the append-only file must
hold the same data, and the module must know exactly the keys that there are.
"""

import argparse
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from harvest import load_policy
from harvest.core.services import SERVICES
from harvest.eviction.policy import catalogue as evictors
from harvest.lab.eviction.soak import soak
from harvest.lab.runtime.testbed import open_testbed

FLAGS = "-O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all"

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--server", type=Path, help="redis-server or valkey-server")
parser.add_argument("--policy", type=load_policy, default=evictors.FREQ_SIZE)
parser.add_argument("--operations", type=int, default=1_000_000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--plain", action="store_true", help="for a server that cannot host ASan")
given = parser.parse_args()

folder = Path(tempfile.mkdtemp(prefix="harvest-soak-"))
print(f"Working in {folder}")
make = ["make", "-s", "-C", SERVICES / "redis/module", f"OUT={folder}"]
subprocess.run(make if given.plain else [*make, f"CFLAGS={FLAGS}"], check=True)
runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
with open_testbed(folder, "native") as testbed:
    # Redis frees nothing at exit, so leaks are left to the check of the module's own count.
    env = {} if given.plain else {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
    programs = replace(
        testbed.programs,
        redis=given.server.absolute() if given.server else testbed.programs.redis,
        redis_module=folder,
        env=env if given.server else testbed.programs.env | env,
    )
    start = time.monotonic()
    found = soak(
        replace(testbed, programs=programs), folder, given.policy, given.operations, given.seed
    )
for name, value in found.items():
    print(f"{name:32}{value}")
print(f"{'seconds':32}{time.monotonic() - start:.0f}")
raise SystemExit(not (found["equal data"] and found["keys"] == found["keys known to the module"]))
