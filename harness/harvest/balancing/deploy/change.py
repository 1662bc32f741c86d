"""One change to an include and its folder, which reaches the disk whole or not at all."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from harvest.balancing.deploy.blocks import Block, Undo
from harvest.balancing.deploy.folder import read_if_there
from harvest.balancing.deploy.include import Include, random_shares, with_shares
from harvest.balancing.deploy.surroundings import Surroundings
from harvest.balancing.log.nginx_config import NginxConfig, Upstream
from harvest.core.errors import InputError
from harvest.core.files import write_together

OWNER_ONLY = 0o700


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other Harvest commands out of a folder."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


@contextmanager
def changing(path: Path, config: NginxConfig | None = None) -> Iterator["Change"]:
    """Yield a change to the include at `path`, for the caller to fill in and `commit`."""
    with locked(path.resolve().parent):
        is_new = not path.exists() or not path.stat().st_size
        include = Include(path) if is_new else Include.read(path)
        yield Change(include, config)


@dataclass
class Change:
    """`files` are those to write in the include's folder, and None stands for one to remove."""

    include: Include
    config: NginxConfig | None
    files: dict[Path, str | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def surroundings(self) -> Surroundings:
        return Surroundings.find(self.include.path, self.config)

    def source_block(self, upstream: Upstream) -> Block:
        """The block to work from. An exploration's weights must not pass for the user's own."""
        if self.surroundings.is_ours(upstream) and upstream.name in self.include.blocks:
            return self.include.standing_block(upstream.name)
        return Block.of(upstream)

    def running_block(self, upstream: Upstream) -> Block:
        """The block that this change takes the place of."""
        if elsewhere := self.surroundings.block_elsewhere(upstream.name):
            return Block.of(elsewhere)
        if upstream.name in self.include.blocks:
            return self.include.standing_block(upstream.name)
        return Block.of(upstream)

    def put(self, block: Block, in_place_of: Block) -> None:
        """Put a block in the include, end any exploration of it, and remember the way back."""
        self.include.blocks[block.name] = block
        self.include.history.exploring.pop(block.name, None)
        self.files[self.include.folder.exploration(block.name)] = None
        if undo := Undo.between(in_place_of, block):
            self.include.history.before[block.name] = undo

    def choose_hooks(self, own_hooks: bool) -> None:
        """Settle whether the include or the user's config has the balancer's Lua directives."""
        history = self.include.history
        hook = self.surroundings.own_lua_hook()
        if own_hooks or (self.surroundings.is_whole and not hook):
            history.own_hooks = own_hooks
        if hook and self.include.uses_lua and not history.own_hooks:
            calls = [f"{call} in {name}" for name, call in self.include.folder.hooks().items()]
            raise InputError(
                f"The config has its own {hook['directive']}, in {hook['file']}, and Nginx runs "
                "only one. If an earlier export wrote it, give that file as --out. Otherwise give "
                f"--own-hooks, and call {'; '.join(calls)} (in every one, and in the http block's)."
            )

    def commit(self) -> None:
        """Write every file. The include goes last, so that Nginx never lacks what it names."""
        include = self.include
        contents = {path: text for path, text in self.files.items() if text is not None}
        if include.uses_lua:
            include.folder.check_path()
        # A user's own hooks load the code even when no upstream uses it.
        if include.uses_lua or (include.history.own_hooks and include.folder.path.exists()):
            contents |= include.folder.code_files(include.path, include.history.own_hooks)
        contents |= self._include_texts()

        changed = {path: text for path, text in contents.items() if read_if_there(path) != text}
        with self._making_folders():
            write_together(changed)
        for path, text in self.files.items():
            if text is None:
                path.unlink(missing_ok=True)

    def _include_texts(self) -> dict[Path, str]:
        """Nginx keeps a variable's last declaration, so each include needs the others' shares."""
        include = self.include
        others = self.surroundings.other_includes(include)
        shares = random_shares(
            block for each in (*others, include) for block in each.blocks.values()
        )
        if shares and not all(map(self.surroundings.allows_map, (*others, include))):
            shares = {}
            self.notes.append(
                "$harvest_propensity will be logged as -, since it needs a `map`. To log it, move "
                "the map_hash_ directives above the include, and run this again."
            )

        texts = {}
        for other in others:
            text = other.path.read_text("utf-8")
            if self.surroundings.is_whole and self.surroundings.reads(include.path):
                texts[other.path] = with_shares(text, shares)
            elif with_shares(text, shares) != text:
                self.notes.append(f"Include it after {other.path}, to log $harvest_propensity.")
        return texts | {include.path: include.text(shares)}

    @contextmanager
    def _making_folders(self) -> Iterator[None]:
        """Make the folders that the Lua balancer needs, and remove them if the block fails."""
        folder = self.include.folder
        modes = {folder.path: 0o777, folder.socket.parent: OWNER_ONLY}
        missing = [path for path in modes if self.include.uses_lua and not path.exists()]
        try:
            for path in missing:
                path.mkdir(modes[path])
            yield
        except BaseException:
            for path in reversed(missing):
                with suppress(OSError):
                    path.rmdir()
            raise
