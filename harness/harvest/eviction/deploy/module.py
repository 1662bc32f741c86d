"""The module for a user's Redis: its files and config lines, and swapping its policy."""

import shutil
from pathlib import Path, PurePosixPath
from typing import Any

import redis

from harvest.core.errors import InputError
from harvest.core.files import drafting, write_whole
from harvest.core.services import render
from harvest.core.specs import policy_file
from harvest.eviction.deploy.address import connected, parse_address
from harvest.eviction.deploy.building import build_module
from harvest.eviction.policy import catalogue as evictors
from harvest.eviction.policy.format import EvictionPolicy

PolicySource = str | Path | EvictionPolicy
NAMED = {"random": evictors.RANDOM_EVICTION} | evictors.SIMPLE_RULES
STOCK = "stock"
BACKSTOPS = "allkeys-lfu", "allkeys-lru", "allkeys-random"


def export(
    policy: PolicySource,
    out: str | Path,
    *,
    prefix: str | None = None,
    backstop: str | None = None,
    log: str | None = None,
    log_megabytes: int = 1024,
) -> dict[str, Any]:
    """Build the module, and write it to the folder `out` with policy.json and harvest.conf.

    `prefix` is where the server will find that folder, if elsewhere. The policy `stock` leaves
    eviction to Redis, so that the module only writes its `log`.
    """
    text, out = _policy_text(policy), Path(out)
    folder = PurePosixPath(prefix or out.resolve())
    if not text and not log:
        raise InputError("With the stock policy the module only writes a log. Give --log too.")
    if backstop not in (None, *BACKSTOPS):
        raise InputError(f"--backstop must be one of: {', '.join(BACKSTOPS)}.")
    if log_megabytes < 1:
        raise InputError("--log-megabytes must be 1 or more.")
    if not folder.is_absolute() or not f"{folder}{log}".isprintable():
        raise InputError("--prefix must be absolute, and no path may have control characters.")
    if (out.exists() and not out.is_dir()) or not out.parent.is_dir():
        raise InputError(f"{out} cannot be a folder. Give a folder, or a new name inside one.")
    config = render(
        "harvest.conf.j2",
        folder=folder,
        policy=text,
        backstop=backstop,
        log=log,
        log_limit=f"{log_megabytes}mb",
    )
    built = build_module() / "harvest.so"
    out.mkdir(exist_ok=True)
    # Writing over the file of a loaded module would crash its server.
    with drafting(out / "harvest.so") as draft:
        shutil.copy(built, draft)
    is_the_input = Path(str(policy)).resolve() == (out / "policy.json").resolve()
    if text and not is_the_input:
        write_whole(out / "policy.json", text)
    write_whole(out / "harvest.conf", config)
    return {"out": str(out), "config": config}


def deploy(
    server: str, policy: PolicySource | None = None, *, rollback: bool = False
) -> dict[str, Any]:
    """Swap the policy of a running server, or go back to the one before. The cache stays warm.

    The change lasts until the server restarts, and does not reach its replicas. Returns whether
    anything `changed`, and the module's fields of INFO.
    """
    address = parse_address(server)
    if (policy is None) != rollback:
        raise InputError("Give either a policy or --rollback.")
    order = ["ROLLBACK"] if policy is None else ["SET", _policy_text(policy)]
    with connected(address) as client:
        info = client.info("harvest")
        if not info:
            raise InputError(
                f"{address.label} has not loaded the module. `harvest redis export` builds it."
            )
        if "harvest_state" not in info:
            raise InputError(f"{address.label} runs an older module. Export and load this one.")
        try:
            before = client.execute_command("HARVEST.POLICY", "GET")
            client.execute_command("HARVEST.POLICY", *order)
        except redis.ResponseError as error:
            raise InputError(f"{address.label} keeps its policy: {error}.") from None
        changed = client.execute_command("HARVEST.POLICY", "GET") != before
        fields = {name.removeprefix("harvest_"): v for name, v in client.info("harvest").items()}
    return {"server": address.label, "changed": changed} | fields


def _policy_text(policy: PolicySource) -> str:
    if policy == STOCK:
        return ""
    if policy in ("lru", "lfu"):
        raise InputError(f"Redis has {policy} itself: set maxmemory-policy, and give `{STOCK}`.")
    if isinstance(policy, EvictionPolicy):
        return policy.text()
    names = ", ".join([*NAMED, STOCK])
    return (NAMED.get(str(policy)) or policy_file(str(policy), EvictionPolicy, names)).text()
