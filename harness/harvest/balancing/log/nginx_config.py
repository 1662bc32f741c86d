"""What an nginx.conf says about log formats, workers and upstream groups."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from harvest.balancing.log.nginx_files import ConfigFiles, Directive
from harvest.balancing.log.nginx_format import COMBINED, LogFormat
from harvest.core.errors import InputError

# The arguments of each directive that is in force in a block, by the directive's name.
Settings = dict[str, list[str]]

METHODS = ("random", "least_conn", "least_time", "hash", "ip_hash")
STICKY_DIRECTIVES = ("hash", "ip_hash", "sticky", "consistent_hash", "session_sticky")
TLS_SCHEMES = ("https://", "grpcs://", "suwsgi://")
PASS = re.compile(r"(proxy|fastcgi|uwsgi|scgi|grpc)_pass")
_DAY = 86400
_SECONDS_BY_UNIT = {
    "ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600,
    "d": _DAY, "w": 7 * _DAY, "M": 30 * _DAY, "y": 365 * _DAY,
}  # fmt: skip


@dataclass(frozen=True)
class Server:
    """A `server` line of an upstream block. One that is draining counts as `down`."""

    address: str
    weight: float = 1
    down: bool = False
    backup: bool = False
    max_fails: int = 1
    fail_timeout: float = 10
    max_conns: int = 0


@dataclass(frozen=True)
class Retries:
    """When Nginx gives up on a server, and tries the next.

    The fields are the proxy_ directives of these names. `deadline` is proxy_next_upstream_timeout.
    """

    read_timeout: float | None = None
    next_upstream: tuple[str, ...] = ("error", "timeout")
    tries: int = 0
    deadline: float = 0

    @classmethod
    def from_settings(cls, protocol: str, settings: Settings) -> "Retries":
        """Read the directives of one protocol, such as `proxy` or `fastcgi`."""
        timeout = settings.get(f"{protocol}_read_timeout")
        return cls(
            read_timeout=seconds(timeout[0]) if timeout else None,
            next_upstream=tuple(settings.get(f"{protocol}_next_upstream", cls.next_upstream)),
            tries=int(settings.get(f"{protocol}_next_upstream_tries", ["0"])[0]),
            deadline=seconds(settings.get(f"{protocol}_next_upstream_timeout", ["0"])[0]),
        )


@dataclass(frozen=True)
class Upstream:
    """An upstream block.

    Its `method` is a directive's name, or round_robin, random_two, lua or unknown.
    """

    name: str
    servers: tuple[Server, ...] = ()
    method: str = "unknown"
    hash_key: str = ""
    zone: bool = False
    # The words of each of the block's lines.
    directives: tuple[tuple[str, ...], ...] = field(default=(), compare=False)
    # Those in force where requests are first passed to this group.
    retries: Retries = Retries()
    # Whether some location speaks TLS to this group, and lets Nginx resume its sessions.
    resumes_tls: bool = False
    # The file that the block stands in, and any other that it takes `server` lines from.
    file: Path | None = field(default=None, compare=False)
    server_list: Path | None = field(default=None, compare=False)

    @property
    def stickiness(self) -> str:
        """The directive that keeps a client or a key on one server, or nothing."""
        for name, *arguments in self.directives:
            if name in STICKY_DIRECTIVES:
                return " ".join([name, *arguments[:1]])
        return ""

    @property
    def policy_path(self) -> Path | None:
        """The policy that Harvest's Lua balancer runs here, if that file is on this machine."""
        if self.method != "lua" or self.file is None:
            return None
        path = lua_folder_beside(self.file) / f"{self.name}.json"
        return path if path.is_file() else None

    @property
    def next_upstream(self) -> tuple[str, ...]:
        """The outcomes after which Nginx tries another server."""
        return self.retries.next_upstream


@dataclass
class NginxConfig:
    """A whole config, or a fragment of one."""

    formats: list[LogFormat]
    upstreams: dict[str, Upstream] = field(default_factory=dict)
    missing_includes: list[str] = field(default_factory=list)
    # None stands for `auto`.
    workers: int | None = 1
    reuseport: bool = False
    # A fragment has no `events` block, so says nothing of the workers.
    is_fragment: bool = True
    tree: list[Directive] = field(default_factory=list)
    # Every file that was read, the main one first.
    files: list[Path] = field(default_factory=list)

    def upstream(self, name: str | None, path: str | Path) -> Upstream:
        """Return the named upstream, or the only one."""
        if not name and len(self.upstreams) == 1:
            (name,) = self.upstreams
        if name is None or name not in self.upstreams:
            choices = ", ".join(self.upstreams) or "none"
            raise InputError(f"Give --upstream one of those in {path}: {choices}.")
        return self.upstreams[name]

    def directives(self) -> Iterator[Directive]:
        """Yield every directive outside `stream` and `mail`, in the order that Nginx reads them."""
        for directive, _ in _walk(self.tree, {}):
            yield directive


def lua_folder_beside(include: Path) -> Path:
    """The folder where the Lua balancer of an include keeps its code and policies."""
    return include.resolve().with_name(f"{include.stem}-lua")


def read_config(path: str | Path) -> NginxConfig:
    """Read nginx.conf with its includes, a fragment of one, or the output of `nginx -T`."""
    files = ConfigFiles(Path(path))
    reader = _Reader(NginxConfig([], {}, files.missing, tree=files.tree, files=files.paths))
    for directive, settings in _walk(files.tree, {}):
        try:
            reader.read(directive, settings)
        except (IndexError, ValueError):
            raise InputError(
                f"{directive['file']}: the {directive['directive']} at line {directive['line']} "
                "is malformed. `nginx -t` will say how."
            ) from None
    return reader.finish()


class _Reader:
    """Gathers what the directives say, since a location may come before the upstream it names."""

    def __init__(self, config: NginxConfig) -> None:
        self.config = config
        self.formats = {"combined": LogFormat(COMBINED)}
        self.retries: dict[str, Retries] = {}
        self.resuming_tls: set[str] = set()

    def read(self, directive: Directive, settings: Settings) -> None:
        name = directive["directive"]
        arguments = directive["args"]
        if name == "log_format":
            self.formats[arguments[0]] = LogFormat.from_arguments(arguments[1:])
        elif name == "upstream" and "block" in directive:
            self.config.upstreams[arguments[0]] = _read_upstream(directive)
        elif name == "worker_processes":
            self.config.workers = None if arguments[0] == "auto" else int(arguments[0])
        elif name == "events":
            self.config.is_fragment = False
        elif name == "listen":
            self.config.reuseport |= "reuseport" in arguments
        elif found := PASS.fullmatch(name):
            self._read_pass(found[1], arguments[0], settings)

    def _read_pass(self, protocol: str, target: str, settings: Settings) -> None:
        group = passed_to(target)
        self.retries.setdefault(group, Retries.from_settings(protocol, settings))
        reuses_sessions = settings.get(f"{protocol}_ssl_session_reuse") != ["off"]
        if target.lower().startswith(TLS_SCHEMES) and reuses_sessions:
            self.resuming_tls.add(group)

    def finish(self) -> NginxConfig:
        self.config.formats = list(self.formats.values())
        for name, upstream in self.config.upstreams.items():
            self.config.upstreams[name] = replace(
                upstream,
                retries=self.retries.get(name, upstream.retries),
                resumes_tls=name in self.resuming_tls,
            )
        return self.config


def _walk(block: list[Directive], inherited: Settings) -> Iterator[tuple[Directive, Settings]]:
    settings = inherited | {directive["directive"]: directive["args"] for directive in block}
    for directive in block:
        if directive["directive"] in ("stream", "mail"):
            continue
        yield directive, settings
        yield from _walk(directive.get("block", []), settings)


def passed_to(target: str) -> str:
    """The group or address in the argument of a proxy_pass."""
    return re.split(r"[/$]", target.rpartition("://")[2])[0]


def _read_upstream(upstream: Directive) -> Upstream:
    block = upstream["block"]
    lines = tuple((line["directive"], *line["args"]) for line in block)
    server_lines = [line for line in block if line["directive"] == "server"]
    elsewhere = [line["file"] for line in server_lines if line["file"] != upstream["file"]]
    method = "round_robin"
    hash_key = ""
    for words in lines:
        method = method_of(words) or method
        if words[0] == "hash":
            hash_key = words[1]
        elif words[0] == "ip_hash":
            hash_key = "$remote_addr"
    return Upstream(
        name=upstream["args"][0],
        servers=tuple(read_server(*line["args"]) for line in server_lines),
        method=method,
        hash_key=hash_key,
        zone=any(words[0] == "zone" for words in lines),
        directives=lines,
        file=upstream["file"],
        server_list=next(iter(elsewhere), None),
    )


def method_of(words: tuple[str, ...]) -> str | None:
    """The method that a line of an upstream block sets, if it sets one."""
    name = words[0]
    if name == "random" and len(words) > 1:
        return "random_two"
    if name in METHODS:
        return name
    if name.startswith("balancer_by_lua"):
        return "lua"
    if name in (*STICKY_DIRECTIVES, "fair"):
        return "unknown"
    return None


def read_server(address: str = "", *parameters: str) -> Server:
    """Read the arguments of a `server` line. Raises ValueError if Nginx would refuse them."""
    options = dict(parameter.partition("=")[::2] for parameter in parameters)
    weight = int(options.get("weight", 1))
    if not address or weight < 1:
        raise ValueError(address)
    has_port = address.startswith("unix:") or re.search(r":\d+$", address)
    return Server(
        address=address if has_port else f"{address}:80",
        weight=weight,
        down="down" in options or "drain" in options,
        backup="backup" in options,
        max_fails=int(options.get("max_fails", 1)),
        max_conns=int(options.get("max_conns", 0)),
        fail_timeout=seconds(options.get("fail_timeout", "10s")),
    )


def seconds(duration: str) -> float:
    """Read an Nginx duration, such as 1m30s."""
    parts = re.findall(r"(\d+)(ms|[smhdwMy]?)", duration)
    return sum(int(count) * _SECONDS_BY_UNIT[unit] for count, unit in parts)
