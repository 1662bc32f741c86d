"""Randomised upstream weights for a user's Nginx: section 5 of the paper."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harvest.deploy.templates import SERVICES, render
from harvest.errors import InputError
from harvest.logs.nginx import REAL_ADDRESS
from harvest.logs.nginx_config import METHODS, Upstream
from harvest.policies import catalogue

# Weights are whole numbers, so they start high enough to be drawn finely.
LEAST_WEIGHT = 10
MARK = "# Written by `harvest nginx explore`. Put $harvest_propensity in the log_format.\n"
_PLAIN = re.compile(r"[\w.:/=\[\]-]+")


def _check(upstream: Upstream) -> None:
    if not _PLAIN.fullmatch(upstream.name):
        raise InputError(f"Rename the upstream {upstream.name!r} with letters, digits and _ . -")
    for server in upstream.servers:
        if not re.match(REAL_ADDRESS, server.address):
            raise InputError(f"Logs name servers by address, so give {server.address} as IP:port.")
        if server.backup:
            raise InputError(
                f"`random` allows no backup server. Remove {server.address} meanwhile."
            )
    if sum(not server.down for server in upstream.servers) < 2:
        raise InputError(f"The upstream {upstream.name} has no two servers to share traffic.")


def _kept_lines(upstream: Upstream, *dropped: str) -> Iterator[str]:
    """The block's own directives, but for its method and its weights."""
    for name, *words in upstream.directives:
        if name not in (*METHODS, *dropped) and not name.startswith("balancer_by_lua"):
            if not all(map(_PLAIN.fullmatch, [name, *words])):
                raise InputError(f"Harvest cannot copy the upstream's `{name}` line. Simplify it.")
            yield " ".join([name, *(word for word in words if not word.startswith("weight="))])


def write_stock_weights(
    upstream: Upstream, out: Path, spread: float, seed: int | None
) -> dict[str, float]:
    """Write one draw as an upstream block, and return each server's share."""
    _check(upstream)
    draws = np.random.default_rng(seed).random(len(upstream.servers))
    weights = [round(LEAST_WEIGHT * spread**draw) for draw in draws]
    live = {
        s.address: weight for s, weight in zip(upstream.servers, weights, strict=True) if not s.down
    }
    shares = {address: weight / sum(live.values()) for address, weight in live.items()}
    lines = [
        f"{line} weight={weights.pop(0)}" if line.startswith("server ") else line
        for line in _kept_lines(upstream)
    ]
    patterns = [(f"~^{re.escape(address)}($|[, ])", share) for address, share in shares.items()]
    _replace(out, render("weights.conf.j2", name=upstream.name, lines=lines, shares=patterns))
    return shares


def write_lua_weights(upstream: Upstream, out: Path, spread: float, every: int) -> Path:
    """Write an include that redraws by itself, and return the folder of files that it needs."""
    _check(upstream)
    if any(server.address.startswith("unix:") for server in upstream.servers):
        raise InputError("The Lua balancer needs IP addresses. Leave out --lua.")
    folder = out.resolve().with_name(f"{out.stem}-lua")
    peers = [(s.address, *s.address.rsplit(":", 1)) for s in upstream.servers if not s.down]
    text = render(
        "balancer.conf.j2",
        upstreams={upstream.name: peers},
        others=list(_kept_lines(upstream, "server")),
        lua_folder=str(folder),
        policy_file=str(folder / "policy.json"),
        seed="ngx.time()",
    )
    shutil.copytree(SERVICES / "nginx/lua", folder, dirs_exist_ok=True)
    catalogue.random_weights(every, spread).save(folder / "policy.json")
    _replace(out, text)
    return folder


def _replace(path: Path, text: str) -> None:
    """Nginx may reload at any moment, and must never see half a file."""
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(MARK + text, encoding="utf-8")
    draft.replace(path)
