"""The module for a user's Redis: `export` writes its files, and `deploy` swaps its policy."""

import time
from pathlib import Path, PurePosixPath
from typing import Any, TypedDict

import redis

from harvest.core.errors import InputError
from harvest.core.services import render
from harvest.core.specs import policy_file
from harvest.eviction.deploy.address import connected, parse_address
from harvest.eviction.deploy.building import build_module
from harvest.eviction.deploy.export_folder import CONFIG, MODULE, POLICY, write_export
from harvest.eviction.policy import catalogue as evictors
from harvest.eviction.policy.format import EvictionPolicy

PolicySource = str | Path | EvictionPolicy
NAMED = {"random": evictors.RANDOM_EVICTION} | evictors.SIMPLE_RULES
STOCK = "stock"
BACKSTOPS = ("allkeys-lfu", "allkeys-lru", "allkeys-random")

# After a swap the module may have to find the keys, or to free what it knew of them.
SECONDS_TO_SETTLE = 2
SECONDS_BETWEEN_LOOKS = 0.01


class Export(TypedDict):
    """The folder that was written, and the text of its harvest.conf."""

    out: str
    config: str


def export(
    policy: PolicySource,
    out: str | Path,
    *,
    prefix: str | None = None,
    backstop: str | None = None,
    log: str | None = None,
    log_megabytes: int = 1024,
) -> Export:
    """Build the module, and write it to the folder `out` with policy.json and harvest.conf.

    `prefix` is where the server will find that folder, if elsewhere. The policy `stock` leaves
    eviction to Redis, so that the module only writes its `log`. All the files are written or none
    is, and only those of an earlier export are replaced.
    """
    text = _policy_text(policy)
    out = Path(out)
    folder = PurePosixPath(prefix or out.resolve())
    if not text and not log:
        raise InputError("With the stock policy the module only writes a log. Give --log too.")
    if backstop not in (None, *BACKSTOPS):
        raise InputError(f"--backstop must be one of: {', '.join(BACKSTOPS)}.")
    if log_megabytes < 1:
        raise InputError("--log-megabytes must be 1 or more.")
    if not folder.is_absolute() or not f"{folder}{log}".isprintable():
        raise InputError("--prefix must be absolute, and no path may have control characters.")

    config = render(
        "harvest.conf.j2",
        folder=folder,
        policy=text,
        backstop=backstop,
        log=log,
        log_limit=f"{log_megabytes}mb",
    )
    contents = {MODULE: (build_module() / MODULE).read_bytes()}
    if text and not _is_file_at(policy, out / POLICY):
        contents[POLICY] = text.encode()
    contents[CONFIG] = config.encode()
    write_export(out, contents)
    return Export(out=str(out), config=config)


def deploy(
    server: str, policy: PolicySource | None = None, *, rollback: bool = False
) -> dict[str, Any]:
    """Swap the policy of a running server, or go back to the one before. The cache stays warm.

    The change outlasts a restart, and does not reach replicas. Returns whether anything `changed`,
    any `warnings`, and whichever fields the server's module has in INFO.
    """
    address = parse_address(server)
    if (policy is None) != rollback:
        raise InputError("Give either a policy or --rollback.")
    order = ["ROLLBACK"] if policy is None else ["SET", _policy_text(policy)]

    with connected(address) as client:
        _require_module(client, address.label)
        try:
            before = client.execute_command("HARVEST.POLICY", "GET")
            client.execute_command("HARVEST.POLICY", *order)
        except redis.ResponseError as error:
            raise InputError(f"{address.label} keeps its policy: {error}.") from None
        after = client.execute_command("HARVEST.POLICY", "GET")
        fields = _settled_fields(client)
    outcome = {"server": address.label, "changed": after != before, "warnings": _warnings(fields)}
    return outcome | fields


def _policy_text(policy: PolicySource) -> str:
    """The policy as the module reads it. Empty text stands for Redis's own."""
    if isinstance(policy, EvictionPolicy):
        return policy.text()
    if policy == STOCK:
        return ""
    if policy in ("lru", "lfu"):
        raise InputError(f"Redis has {policy} itself: set maxmemory-policy, and give `{STOCK}`.")
    if str(policy) in NAMED:
        return NAMED[str(policy)].text()
    names = ", ".join([*NAMED, STOCK])
    return policy_file(str(policy), EvictionPolicy, names).text()


def _is_file_at(policy: PolicySource, path: Path) -> bool:
    return not isinstance(policy, EvictionPolicy) and Path(policy).resolve() == path.resolve()


def _require_module(client: Any, label: str) -> None:
    fields = _info_fields(client)
    if not fields:
        raise InputError(f"{label} has not loaded the module. `harvest redis export` builds it.")
    if "state" not in fields:
        raise InputError(f"{label} runs an older module. Export and load this one.")


def _info_fields(client: Any) -> dict[str, Any]:
    info = client.info("harvest")
    return {name.removeprefix("harvest_"): value for name, value in info.items()}


def _settled_fields(client: Any) -> dict[str, Any]:
    deadline = time.monotonic() + SECONDS_TO_SETTLE
    fields = _info_fields(client)
    while fields["scanning"] and time.monotonic() < deadline:
        time.sleep(SECONDS_BETWEEN_LOOKS)
        fields = _info_fields(client)
    return fields


def _warnings(fields: dict[str, Any]) -> list[str]:
    if "policy_saved" not in fields:
        return ["This server's module is older, and loses the policy at a restart. Export again."]
    warnings = []
    if fields["state"] not in ("active", "no_policy"):
        warnings.append(f"The module stands idle. {fields['reason']}")
    if not fields["policy_saved"]:
        warnings.append(
            "A restart will lose this change, since Redis cannot write to its `dir`. "
            "Export the policy to keep it."
        )
    return warnings
