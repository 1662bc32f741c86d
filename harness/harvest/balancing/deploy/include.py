"""The file that a user's Nginx includes in place of upstream blocks, and the folder beside it."""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harvest.balancing.deploy.blocks import Block, rewrite
from harvest.balancing.log.nginx_config import NginxConfig, read_config
from harvest.balancing.policy.format import BalancingPolicy
from harvest.core.errors import InputError
from harvest.core.files import write_whole
from harvest.core.services import SERVICES, render

MARK = "# Written by `harvest nginx "
LONGEST_SOCKET_PATH = 107


@dataclass(frozen=True)
class LuaFolder:
    path: Path

    @classmethod
    def beside(cls, include: Path) -> "LuaFolder":
        return cls(include.resolve().with_name(f"{include.stem}-lua"))

    @property
    def socket(self) -> Path:
        return self.path / "control" / "socket"

    def policy(self, upstream: str) -> Path:
        return self.path / f"{upstream}.json"

    def previous(self, upstream: str) -> Path:
        return self.path / f"{upstream}.json.previous"

    def hooks(self, seed: int | None = None) -> dict[str, str]:
        """The call that the balancer needs in each of three Lua directives."""
        start = json.dumps(str(self.path / "start.lua"), ensure_ascii=False)
        given = "" if seed is None else seed
        return {
            "init_by_lua": f"dofile({start})",
            "init_worker_by_lua": f'require("harvest.balancer").start_worker({given})',
            "log_by_lua": 'require("harvest.balancer").release()',
        }


def upstreams_text(blocks: Sequence[Block], hooks: Mapping[str, str], socket: Path | None) -> str:
    shares = {
        f"~^{re.escape(server.address)}($|[, ])": weight / sum(block.weights.values())
        for block in blocks
        if block.method == "random"
        for server, weight in zip(block.servers, block.weights.values(), strict=True)
        if weight
    }
    lua = any(block.method == "lua" for block in blocks)
    values = {"blocks": blocks, "shares": shares.items(), "hooks": hooks, "socket": socket}
    return render("upstreams.conf.j2", lua=lua, **values)


def write_include(
    out: Path,
    command: str,
    config: NginxConfig,
    block: Block,
    policy: BalancingPolicy | None = None,
    own_hooks: bool = False,
) -> None:
    """Put a block in the include, beside those of other upstreams. Lua runs a `policy`."""
    blocks, folder = _other_blocks(out, config) | {block.name: block}, LuaFolder.beside(out)
    if lua := [name for name, block in blocks.items() if block.method == "lua"]:
        _check_place(folder, config, own_hooks)
        shutil.copytree(SERVICES / "nginx/lua", folder.path, dirs_exist_ok=True)
        folder.socket.parent.mkdir(mode=0o700, exist_ok=True)
        if policy:
            if folder.policy(block.name).exists():
                shutil.copyfile(folder.policy(block.name), folder.previous(block.name))
            write_whole(folder.policy(block.name), policy.text())
        start = render(
            "start.lua.j2",
            blocks=blocks.values(),
            policy_files={name: folder.policy(name) for name in lua},
            folder=str(folder.path),
            socket=folder.socket,
        )
        write_whole(folder.path / "start.lua", start)
    text = upstreams_text(list(blocks.values()), {} if own_hooks else folder.hooks(), folder.socket)
    write_whole(out, f"{MARK}{command}`. Include it in place of the upstream blocks below.\n{text}")


def read_include(path: Path) -> dict[str, Block]:
    upstreams = read_config(path).upstreams
    if not path.read_text("utf-8", "replace").startswith(MARK):
        raise InputError(f"{path} exists, and Harvest did not write it. Give another file.")
    return {name: rewrite(upstream, upstream.method) for name, upstream in upstreams.items()}


def _other_blocks(out: Path, config: NginxConfig) -> dict[str, Block]:
    """One that the config now has in another form has been moved back out of the include."""
    if not out.exists():
        return {}
    blocks, here = read_include(out), read_config(out).upstreams
    return {
        name: block
        for name, block in blocks.items()
        if config.upstreams.get(name, here[name]).directives == here[name].directives
    }


def _check_place(folder: LuaFolder, config: NginxConfig, own_hooks: bool) -> None:
    if len(bytes(folder.socket)) > LONGEST_SOCKET_PATH or re.search(
        "[?;\0-\x1f]", str(folder.path)
    ):
        raise InputError(
            f"Nginx could not use {folder.socket}. Give an --out with a shorter, plainer path."
        )
    for directive in config.directives():
        hook = directive["directive"]
        if not re.match("(init|init_worker|log)_by_lua", hook):
            continue
        code = directive["args"][0].strip()
        ours = code.startswith('require("harvest.balancer")') or str(folder.path) in code
        if not ours and not own_hooks:
            calls = "; ".join(f"{call} in {name}" for name, call in folder.hooks().items())
            raise InputError(
                f"The config has its own {hook}, and Nginx runs only one. If an earlier export "
                f"wrote it, give that file as --out. Otherwise give --own-hooks, and call {calls} "
                "(in every one, and in the http block's)."
            )
