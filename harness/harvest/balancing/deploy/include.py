"""The file that a user's Nginx includes in place of upstream blocks.

Its last line is a comment that says what each block was before. So one rename replaces both the
blocks and the way back from them.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ValidationError

from harvest.balancing.deploy.blocks import LUA, Block, Undo
from harvest.balancing.deploy.folder import LuaFolder, worker_hooks
from harvest.balancing.log.nginx_config import read_config
from harvest.core.errors import InputError
from harvest.core.services import render

MARK = "# Written by `harvest nginx "
HEADER = (
    f"{MARK}export` or `explore`. Include it in place of the upstream blocks below.\n"
    "# You may edit the `server` lines, and reload. Keep the file at this path.\n"
)
HISTORY_MARK = "# For `harvest nginx deploy --rollback`: "
_PROPENSITY = re.compile(r"^(map \$upstream_addr|geo) \$harvest_propensity \{[^}]*\}\n", re.M)


class TimedChange(BaseModel):
    """A change to a block that is to be undone at `ends`, in seconds since the epoch."""

    ends: int
    undo: Undo


class History(BaseModel):
    """What an include remembers of earlier exports, by upstream."""

    before: dict[str, Undo] = {}
    exploring: dict[str, TimedChange] = {}
    own_hooks: bool = False


@dataclass(frozen=True)
class LuaSetup:
    """How an http block starts the balancer: the file with its `code`, its hooks and its socket."""

    code: Path | None
    hooks: Mapping[str, str]
    socket: Path | None


@dataclass
class Include:
    """An include's blocks by name, and its history."""

    path: Path
    blocks: dict[str, Block] = field(default_factory=dict)
    history: History = field(default_factory=History)

    @classmethod
    def read(cls, path: Path) -> "Include":
        """Read an include. Raises if it is not one that Harvest wrote."""
        config = read_config(path)
        if not is_include(path):
            raise InputError(f"{path} exists, and Harvest did not write it. Give another file.")
        blocks = {name: Block.of(upstream) for name, upstream in config.upstreams.items()}
        include = cls(path, blocks, _read_history(path))
        if include.uses_lua:
            names = [directive["directive"] for directive in config.directives()]
            include.history.own_hooks = "log_by_lua_block" not in names
        return include

    @property
    def folder(self) -> LuaFolder:
        return LuaFolder.beside(self.path)

    @property
    def uses_lua(self) -> bool:
        return any(block.method == LUA for block in self.blocks.values())

    def standing_block(self, name: str) -> Block:
        """A block as it is when it is not being explored."""
        if name in self.history.exploring:
            return self.history.exploring[name].undo.apply(self.blocks[name])
        return self.blocks[name]

    def text(self, shares: Mapping[str, float]) -> str:
        """Return the file's text, with these `shares` for $harvest_propensity."""
        lua = None
        if self.uses_lua:
            hooks = {} if self.history.own_hooks else worker_hooks()
            lua = LuaSetup(self.folder.code, hooks, self.folder.socket)
        body = upstreams_text(list(self.blocks.values()), shares, lua)
        return f"{HEADER}{body}\n{HISTORY_MARK}{self.history.model_dump_json()}\n"


def is_include(path: Path) -> bool:
    """Whether this is a file that Harvest wrote, and may write again."""
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            return file.read(len(MARK)) == MARK
    except OSError:
        return False


def _read_history(path: Path) -> History:
    text = path.read_text("utf-8", "replace")
    line = text.partition(f"\n{HISTORY_MARK}")[2].partition("\n")[0]
    try:
        return History.model_validate_json(line or "{}")
    except ValidationError:
        raise InputError(f"The last comment in {path} is damaged. Delete that line.") from None


def upstreams_text(
    blocks: Sequence[Block], shares: Mapping[str, float], lua: LuaSetup | None
) -> str:
    """Return upstream blocks, with the variables and the Lua directives that they need."""
    return render("upstreams.conf.j2", blocks=blocks, shares=shares, lua=lua)


def random_shares(blocks: Iterable[Block]) -> dict[str, float]:
    """Return each server's chance under stock `random`, by a pattern for $upstream_addr.

    That variable does not name the upstream, so a server that is in two gets no figure.
    """
    blocks = list(blocks)
    upstreams_by_address = Counter(address for block in blocks for address in block.weights)
    shares = {}
    for block in blocks:
        total = sum(block.weights.values())
        for address, weight in block.weights.items():
            if block.method == "random" and weight and upstreams_by_address[address] == 1:
                shares[f"~^{re.escape(address)}($|[, ])"] = weight / total
    return shares


def with_shares(text: str, shares: Mapping[str, float]) -> str:
    """Return an include's text with other shares for $harvest_propensity."""
    declaration = render("propensity.conf.j2", shares=shares)
    return _PROPENSITY.sub(lambda _: declaration, text)
