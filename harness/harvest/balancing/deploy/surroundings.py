"""The rest of the config that an include will be part of, as far as it can be found."""

import re
from dataclasses import dataclass
from pathlib import Path

from harvest.balancing.deploy.include import Include, is_include
from harvest.balancing.log.nginx_config import NginxConfig, Upstream, read_config
from harvest.balancing.log.nginx_files import Directive
from harvest.core.errors import InputError

# How many folders up from an include to look for nginx.conf.
SEARCH_DEPTH = 3
_LUA_HOOK = re.compile("(init|init_worker|log)_by_lua")


@dataclass(frozen=True)
class Surroundings:
    """An include's path, and the whole config if that is known, or else a fragment of it."""

    include: Path
    config: NginxConfig

    @classmethod
    def find(cls, include: Path, given: NginxConfig | None = None) -> "Surroundings":
        """Given a fragment or nothing, look for an nginx.conf that includes it or the include."""
        known = cls(include, given or NginxConfig([]))
        if known.is_whole:
            return known
        for folder in include.absolute().parents[:SEARCH_DEPTH]:
            try:
                found = cls(include, read_config(folder / "nginx.conf"))
            except InputError:
                continue
            if found.is_whole and any(map(found.reads, [include, *known.config.files[:1]])):
                return found
        return known

    @property
    def is_whole(self) -> bool:
        return not self.config.is_fragment

    def reads(self, path: Path) -> bool:
        """Whether the config includes a file, or would if that existed."""
        if any(file.resolve() == path.resolve() for file in self.config.files):
            return True
        folder = self.config.files[0].parent.resolve() if self.config.files else Path()
        patterns = [str(folder / pattern) for pattern in self.config.missing_includes]
        return any(path.resolve().match(pattern) for pattern in patterns)

    def is_ours(self, item: Upstream | Directive) -> bool:
        """Whether a block or a directive stands in the include."""
        file = item.file if isinstance(item, Upstream) else item["file"]
        return file is not None and file.resolve() == self.include.resolve()

    def block_elsewhere(self, name: str) -> Upstream | None:
        """The upstream of this name, if the whole config has it outside the include."""
        upstream = self.config.upstreams.get(name)
        if self.is_whole and upstream and not self.is_ours(upstream):
            return upstream
        return None

    def own_lua_hook(self) -> Directive | None:
        """A Lua directive outside the include, of a kind that the balancer also needs."""
        for directive in self.config.directives():
            if _LUA_HOOK.match(directive["directive"]) and not self.is_ours(directive):
                return directive
        return None

    def allows_map(self, include: Include) -> bool:
        """Nginx refuses a map_hash_ directive that comes after any `map`."""
        is_past_include = False
        for directive in self.config.directives():
            is_past_include |= _marks_place_of(include, directive)
            if is_past_include and directive["directive"].startswith("map_hash_"):
                return False
        return True

    def other_includes(self, include: Include) -> list[Include]:
        """Harvest's includes for other upstreams: the config's, or else this folder's."""
        files = self.config.files if self.is_whole else sorted(self.include.parent.glob("[!.]*"))
        paths = {file.resolve() for file in files if file.is_file() and is_include(file)}
        others = [Include.read(path) for path in sorted(paths - {self.include.resolve()})]
        return [other for other in others if not set(other.blocks) & set(include.blocks)]

    def pid_file(self) -> Path | None:
        """Where Nginx's master process writes its id, if the config says."""
        for directive in self.config.tree:
            if directive["directive"] == "pid":
                return self.config.files[0].parent / directive["args"][0]
        return None


def _marks_place_of(include: Include, directive: Directive) -> bool:
    """Whether this is a block that the include replaces, or a line that waits for the include."""
    if directive["directive"] == "upstream":
        return directive["args"][0] in include.blocks
    if directive["directive"] == "include":
        return include.path.match(Path(directive["args"][0]).name)
    return False
