"""What an nginx.conf says about log formats and upstream groups."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import crossplane

from harvest.balancing.log.nginx_format import COMBINED, LogFormat
from harvest.core.errors import InputError
from harvest.core.files import read_small

Directive = dict[str, Any]
Settings = dict[str, list[str]]

MOST_MEGABYTES = 64
METHODS = ("random", "least_conn", "least_time", "hash", "ip_hash")
STICKY_DIRECTIVES = ("hash", "ip_hash", "sticky", "consistent_hash", "session_sticky")
TLS_SCHEMES = ("https://", "grpcs://", "suwsgi://")
PASS = re.compile(r"(proxy|fastcgi|uwsgi|scgi|grpc)_pass")
_DUMP_HEADER = re.compile(r"^# configuration file (.+):$", re.MULTILINE)
_SECONDS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class Server:
    address: str
    weight: float = 1
    down: bool = False
    backup: bool = False
    max_fails: int = 1
    fail_timeout: float = 10
    max_conns: int = 0


@dataclass(frozen=True)
class Retries:
    """The proxy_ directives of these names. `deadline` is proxy_next_upstream_timeout."""

    read_timeout: float | None = None
    next_upstream: tuple[str, ...] = ("error", "timeout")
    tries: int = 0
    deadline: float = 0

    @classmethod
    def from_settings(cls, protocol: str, settings: Settings) -> "Retries":
        timeout = settings.get(f"{protocol}_read_timeout")
        return cls(
            seconds(timeout[0]) if timeout else None,
            tuple(settings.get(f"{protocol}_next_upstream", cls.next_upstream)),
            int(settings.get(f"{protocol}_next_upstream_tries", ["0"])[0]),
            seconds(settings.get(f"{protocol}_next_upstream_timeout", ["0"])[0]),
        )


@dataclass(frozen=True)
class Upstream:
    """`method` is a directive's name, or round_robin, random_two, lua or unknown."""

    name: str
    servers: tuple[Server, ...] = ()
    method: str = "unknown"
    hash_key: str = ""
    zone: bool = False
    directives: tuple[tuple[str, ...], ...] = field(default=(), compare=False)
    # Those in force where requests are first passed to this group.
    retries: Retries = Retries()
    # Whether some location speaks TLS to this group, and lets Nginx resume its sessions.
    resumes_tls: bool = False

    @property
    def stickiness(self) -> str:
        """The directive that keeps a client or a key on one server, or nothing."""
        for name, *arguments in self.directives:
            if name in STICKY_DIRECTIVES:
                return " ".join([name, *arguments[:1]])
        return ""

    @property
    def next_upstream(self) -> tuple[str, ...]:
        return self.retries.next_upstream


@dataclass
class NginxConfig:
    formats: list[LogFormat]
    upstreams: dict[str, Upstream] = field(default_factory=dict)
    missing_includes: list[str] = field(default_factory=list)
    # None stands for `auto`.
    workers: int | None = 1
    reuseport: bool = False
    # A fragment has no `events` block, so says nothing of the workers.
    is_fragment: bool = True
    # Each Lua directive that Harvest's balancer also needs, and its code or file.
    lua_hooks: list[tuple[str, str]] = field(default_factory=list)
    # As crossplane parses it, with its includes in place.
    tree: list[Directive] = field(default_factory=list)

    def upstream(self, name: str | None, path: str | Path) -> Upstream:
        """The named one, or the only one."""
        name = name or (next(iter(self.upstreams)) if len(self.upstreams) == 1 else "")
        if name not in self.upstreams:
            choices = ", ".join(self.upstreams) or "none"
            raise InputError(f"Give --upstream one of those in {path}: {choices}.")
        return self.upstreams[name]


def drops_hashing(upstream: Upstream) -> str:
    return (
        f"The upstream {upstream.name} hashes on {upstream.hash_key}. Any other policy ends that, "
        "so check that no session or cache needs a client to stay on one server."
    )


def read_config(path: str | Path) -> NginxConfig:
    """Read nginx.conf with its includes, a fragment of one, or the output of `nginx -T`."""
    files = _Files(Path(path))
    formats = {"combined": LogFormat(COMBINED)}
    config = NginxConfig([], missing_includes=files.missing, tree=files.parse(files.main))
    passes: dict[str, Retries] = {}
    resuming: set[str] = set()
    for directive, settings in _walk(config.tree, {}):
        name, arguments = directive["directive"], directive["args"]
        try:
            if name == "log_format":
                formats[arguments[0]] = LogFormat.from_arguments(arguments[1:])
            elif name == "upstream" and "block" in directive:
                config.upstreams[arguments[0]] = _upstream(arguments[0], directive["block"])
            elif name == "worker_processes":
                config.workers = None if arguments[0] == "auto" else int(arguments[0])
            elif name == "events":
                config.is_fragment = False
            elif re.match("(init|init_worker|log)_by_lua", name):
                config.lua_hooks.append((name, arguments[0].strip()))
            elif name == "listen":
                config.reuseport |= "reuseport" in arguments
            elif found := PASS.fullmatch(name):
                passes.setdefault(
                    passed_to(arguments[0]), Retries.from_settings(found[1], settings)
                )
                reuse = settings.get(f"{found[1]}_ssl_session_reuse", ["on"])
                if arguments[0].lower().startswith(TLS_SCHEMES) and reuse == ["on"]:
                    resuming.add(passed_to(arguments[0]))
        except (IndexError, ValueError):
            raise InputError(
                f"{path}: the {name} at line {directive['line']} is malformed. "
                "`nginx -t` will say how."
            ) from None
    config.formats = list(formats.values())
    config.upstreams = {
        name: replace(group, retries=passes.get(name, group.retries), resumes_tls=name in resuming)
        for name, group in config.upstreams.items()
    }
    return config


def _walk(block: list[Directive], inherited: Settings) -> Iterator[tuple[Directive, Settings]]:
    settings = inherited | {directive["directive"]: directive["args"] for directive in block}
    for directive in block:
        if directive["directive"] not in ("stream", "mail"):
            yield directive, settings
            if "block" in directive:
                yield from _walk(directive["block"], settings)


def passed_to(target: str) -> str:
    """The group or address in the argument of a proxy_pass."""
    return re.split(r"[/$]", target.rpartition("://")[2])[0]


def _upstream(name: str, block: list[Directive]) -> Upstream:
    servers, method, hash_key = [], "round_robin", ""
    for directive in block:
        word, arguments = directive["directive"], directive["args"]
        if word == "server":
            servers.append(read_server(*arguments))
        elif word in METHODS:
            method = "random_two" if word == "random" and arguments else word
            hash_key = {"hash": "".join(arguments[:1]), "ip_hash": "$remote_addr"}.get(word, "")
        elif word.startswith("balancer_by_lua"):
            method = "lua"
        elif word in ("sticky", "fair"):
            method = "unknown"
    zone = any(directive["directive"] == "zone" for directive in block)
    return Upstream(
        name,
        tuple(servers),
        method,
        hash_key,
        zone,
        tuple((d["directive"], *d["args"]) for d in block),
    )


def read_server(address: str = "", *parameters: str) -> Server:
    options = dict(parameter.partition("=")[::2] for parameter in parameters)
    if not address or int(options.get("weight", 1)) < 1:
        raise ValueError(address)
    has_port = address.startswith("unix:") or re.search(r":\d+$", address)
    return Server(
        address if has_port else f"{address}:80",
        weight=int(options.get("weight", 1)),
        down="down" in options,
        backup="backup" in options,
        max_fails=int(options.get("max_fails", 1)),
        max_conns=int(options.get("max_conns", 0)),
        fail_timeout=seconds(options.get("fail_timeout", "10s")),
    )


def seconds(duration: str) -> float:
    """An Nginx duration, such as 1m30s."""
    return sum(int(n) * _SECONDS[unit] for n, unit in re.findall(r"(\d+)(ms|[smhd]?)", duration))


class _Files:
    """Follows includes on disk, or among the sections of an `nginx -T` dump."""

    def __init__(self, path: Path) -> None:
        self.missing: list[str] = []
        self.open: list[Path] = []
        text = _read(path)
        _, *parts = _DUMP_HEADER.split(text)
        self.dump = dict(zip(map(Path, parts[::2]), parts[1::2], strict=True))
        self.main = next(iter(self.dump), path)
        self.texts = self.dump or {path: text}

    def parse(self, path: Path) -> list[Directive]:
        if path in self.open:
            raise InputError(f"{path} includes itself. Remove that include.")
        # crossplane reads only from disk, and only in the locale's encoding.
        with tempfile.NamedTemporaryFile("w", errors="replace") as copy:
            copy.write((self.texts[path] if path in self.texts else _read(path)) + "\n")
            copy.flush()
            parsed = crossplane.parse(copy.name, single=True, check_ctx=False, check_args=False)
        for error in parsed["errors"]:
            cause = error["error"].replace(copy.name, str(path)) or "it ends in mid-directive"
            raise InputError(f"{path} is not a valid Nginx config: {cause}.")
        self.open.append(path)
        block = self._expand(parsed["config"][0]["parsed"])
        self.open.pop()
        return block

    def _expand(self, block: list[Directive]) -> list[Directive]:
        expanded = []
        for directive in block:
            if "block" in directive:
                expanded.append(directive | {"block": self._expand(directive["block"])})
            elif directive["directive"] == "include" and directive["args"]:
                for path in self._matching(directive["args"][0]):
                    expanded += self.parse(path)
            else:
                expanded.append(directive)
        return expanded

    def _matching(self, pattern: str) -> list[Path]:
        folder = self.main.parent
        if self.dump:
            return [path for path in self.dump if path.match(str(folder / pattern))]
        # A copy of a server's /etc/nginx still names its files by their old paths.
        for place in (folder / pattern.removeprefix("/etc/nginx/"), folder / pattern):
            anchor = Path(place.anchor)
            if found := sorted(filter(Path.is_file, anchor.glob(str(place.relative_to(anchor))))):
                return found
        if not pattern.endswith("mime.types"):
            self.missing.append(pattern)
        return []


def _read(path: Path) -> str:
    try:
        return read_small(path, MOST_MEGABYTES)
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Give nginx.conf or `nginx -T` output."
        ) from None
