"""The folder beside an include, which holds the Lua balancer's code, policies and socket."""

import json
import re
import time
from dataclasses import dataclass
from pathlib import Path

from harvest.balancing.log.nginx_config import lua_folder_beside
from harvest.balancing.log.nginx_files import BALANCER_CODE_MARK
from harvest.core.errors import InputError
from harvest.core.services import SERVICES, render

LONGEST_SOCKET_PATH = 107
# Nginx would take these for wildcards, or for the end of a Lua block.
_UNUSABLE_IN_PATH = re.compile(r"[*?\[{}\x00-\x1f]")


@dataclass(frozen=True)
class LuaFolder:
    """The paths in that folder, and the text of those that are code."""

    path: Path

    @classmethod
    def beside(cls, include: Path) -> "LuaFolder":
        return cls(lua_folder_beside(include))

    @property
    def socket(self) -> Path:
        return self.path / "control" / "socket"

    @property
    def code(self) -> Path:
        """The balancer, as config that the include includes."""
        return self.path / "start.conf"

    @property
    def code_for_own_hooks(self) -> Path:
        """The balancer, as Lua that a user's own init_by_lua runs."""
        return self.path / "start.lua"

    def policy(self, upstream: str) -> Path:
        return self.path / f"{upstream}.json"

    def previous(self, upstream: str) -> Path:
        """The policy that a rollback goes back to."""
        return self.path / f"{upstream}.json.previous"

    def exploration(self, upstream: str) -> Path:
        """A policy that stands in for the upstream's own, and the time when it stops."""
        return self.path / f"{upstream}.json.exploration"

    def is_exploring(self, upstream: str) -> bool:
        text = read_if_there(self.exploration(upstream))
        return text is not None and json.loads(text)["ends"] > time.time()

    def hooks(self) -> dict[str, str]:
        """The call that the balancer needs in each of three Lua directives."""
        start = json.dumps(str(self.code_for_own_hooks), ensure_ascii=False)
        return {"init_by_lua": f"dofile({start})"} | worker_hooks()

    def code_files(self, include: Path, own_hooks: bool) -> dict[Path, str]:
        """Return the text of the balancer's code, by the file that it goes in."""
        sources = sorted((SERVICES / "nginx/lua/harvest").glob("*.lua"))
        modules = {
            f"harvest.{source.stem}": source.read_text("utf-8")
            for source in sources
            if source.stem != "vectors"
        }
        lua = render(
            "start.lua.j2",
            modules=modules,
            include=include.resolve(),
            folder=self.path,
            socket=self.socket,
        )
        code = None if own_hooks else lua
        files = {self.code: render("start.conf.j2", mark=BALANCER_CODE_MARK, code=code)}
        if own_hooks:
            files[self.code_for_own_hooks] = lua
        return files

    def check_path(self) -> None:
        """Raise unless Nginx could use a folder in this place."""
        too_long = len(bytes(self.socket)) > LONGEST_SOCKET_PATH
        if too_long or _UNUSABLE_IN_PATH.search(str(self.path)):
            raise InputError(
                f"Nginx could not use {self.socket}. Give an --out with a shorter, plainer path."
            )


def worker_hooks(seed: int | None = None) -> dict[str, str]:
    """The balancer's calls in the two Lua directives that run in workers."""
    argument = "" if seed is None else seed
    return {
        "init_worker_by_lua": f'require("harvest.balancer").start_worker({argument})',
        "log_by_lua": 'require("harvest.balancer").release()',
    }


def exploration_text(policy: str, ends: int) -> str:
    """The content of an exploration's file."""
    return json.dumps({"ends": ends, "policy": policy}) + "\n"


def read_if_there(path: Path) -> str | None:
    return path.read_text("utf-8", "replace") if path.exists() else None
