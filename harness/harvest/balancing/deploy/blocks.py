"""An upstream block with another balancing method or other weights, and all else as it was."""

import ipaddress
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import crossplane

from harvest.balancing.log.nginx_config import Server, Upstream, method_of, read_server
from harvest.core.errors import InputError

LUA = "lua"
# The line that sets each stock method. Round robin needs none.
METHOD_LINES = {
    "round_robin": (),
    "random": ("random;",),
    "least_conn": ("least_conn;",),
    "random_two": ("random two;",),
    "least_time": ("least_time last_byte;",),
}
# Other directives, such as a health check's, act on books that Nginx does not keep under Lua.
WORK_WITH_LUA = re.compile(r"(zone|keepalive\w*|resolver\w*) ")
# Nginx's weights are whole numbers, so fractions are multiplied by this.
WEIGHT_SCALE = 1000
_PLAIN_WORD = re.compile(r"[\w.:/=\[\]-]+")
_PLAIN_NAME = re.compile(r"\w[\w.-]*")


@dataclass(frozen=True)
class ServerLine:
    """The arguments of a `server` line, as the user wrote them."""

    words: tuple[str, ...]

    @property
    def server(self) -> Server:
        return read_server(*self.words)

    @property
    def weight(self) -> float:
        """Its weight, or 0 if it is down."""
        return 0 if self.server.down else self.server.weight

    def with_weight(self, weight: float) -> "ServerLine":
        """A weight of 0 marks the server `down`, and any other brings it up."""
        if weight == self.weight:
            return self
        if not weight:
            return ServerLine((*self.words, "down"))
        address, *parameters = self.words
        kept = [word for word in parameters if not re.match("weight=|(down|drain)$", word)]
        whole = max(1, round(weight))
        if whole == 1:
            return ServerLine((address, *kept))
        return ServerLine((address, f"weight={whole}", *kept))

    def __str__(self) -> str:
        return f"server {' '.join(self.words)};"


@dataclass(frozen=True)
class Block:
    """An upstream block. `method` is as in Upstream, and `method_lines` are those that set it."""

    name: str
    servers: tuple[ServerLine, ...]
    method: str = "round_robin"
    method_lines: tuple[str, ...] = ()
    other_lines: tuple[str, ...] = ()

    @classmethod
    def of(cls, upstream: Upstream) -> "Block":
        """Copy a config's block. Raises unless the copy means the same."""
        if not _PLAIN_NAME.fullmatch(upstream.name):
            raise InputError(
                f"Rename the upstream {upstream.name!r} with letters, digits and _ . -"
            )
        if upstream.server_list:
            raise InputError(
                f"The upstream {upstream.name} takes servers from {upstream.server_list}, and a "
                "copy would not follow that file. Move its `server` lines into the block."
            )
        servers = []
        method_lines = []
        other_lines = []
        for words in upstream.directives:
            if method_of(words):
                method_lines.append(crossplane.build([{"directive": words[0], "args": words[1:]}]))
            elif not all(_PLAIN_WORD.fullmatch(word) for word in words):
                raise InputError(
                    f"Harvest cannot copy the upstream's `{words[0]}` line. Simplify it."
                )
            elif words[0] == "server":
                servers.append(ServerLine(words[1:]))
            else:
                other_lines.append(f"{' '.join(words)};")
        return cls(
            upstream.name, tuple(servers), upstream.method, tuple(method_lines), tuple(other_lines)
        )

    @property
    def addresses(self) -> list[str]:
        return [line.server.address for line in self.servers]

    @property
    def addresses_up(self) -> set[str]:
        return {line.server.address for line in self.servers if line.weight}

    @property
    def weights(self) -> dict[str, float]:
        """Each address's weight, summed over its lines. One that is down has 0."""
        weights: dict[str, float] = dict.fromkeys(self.addresses, 0)
        for line in self.servers:
            weights[line.server.address] += line.weight
        return weights

    @property
    def weights_when_up(self) -> dict[str, float]:
        """Each address's weight, whether or not it is marked `down` today."""
        return {line.server.address: line.server.weight for line in self.servers}

    def with_method(self, method: str) -> "Block":
        """Return the block under another method. Raises unless Nginx could run that."""
        if method == LUA:
            self._check_lua()
            line = f'balancer_by_lua_block {{ require("harvest.balancer").balance("{self.name}") }}'
            return replace(self, method=LUA, method_lines=(line,))
        if method == self.method:
            # Its own line may have arguments, as `least_time header inflight` does.
            return self
        backups = [line.server.address for line in self.servers if line.server.backup]
        if backups and method in ("random", "random_two"):
            raise InputError(f"`random` allows no backup server. Remove {backups[0]} meanwhile.")
        return replace(self, method=method, method_lines=METHOD_LINES[method])

    def with_weights(self, weights: Mapping[str, float]) -> "Block":
        """Return the block with these weights. Servers that are not mentioned keep theirs."""
        if unknown := set(weights) - set(self.addresses):
            raise InputError(
                f"The upstream {self.name} has no line `server {min(unknown)}` to weigh. "
                "Logs name servers by address, so give each in the config as IP:port."
            )
        current = self.weights
        lines_by_address = Counter(self.addresses)
        wanted = []
        for line, address in zip(self.servers, self.addresses, strict=True):
            if weights.get(address, current[address]) == current[address]:
                wanted.append(line.weight)
            else:
                wanted.append(weights[address] / lines_by_address[address])
        if any(weight != int(weight) for weight in wanted):
            wanted = [WEIGHT_SCALE * weight for weight in wanted]
        servers = map(ServerLine.with_weight, self.servers, wanted)
        return replace(self, servers=tuple(servers))

    def lines(self) -> Iterator[str]:
        """Yield the block's lines, in an order that Nginx accepts.

        A method limits the parameters of the servers after it, and must precede `keepalive`.
        """
        yield from map(str, self.servers)
        yield from self.method_lines
        yield from self.other_lines

    def require_addresses(self) -> None:
        """Raise unless a log would tell the servers apart, by the addresses in the block."""
        for address, count in Counter(self.addresses).items():
            if not _is_address(address):
                raise InputError(f"Logs name servers by address, so give {address} as IP:port.")
            if count > 1:
                raise InputError(f"The upstream {self.name} lists {address} twice. Keep one line.")

    def _check_lua(self) -> None:
        self.require_addresses()
        for line in self.other_lines:
            if not WORK_WITH_LUA.match(line):
                raise InputError(
                    f"The Lua balancer would not heed the upstream's `{line}`. Export with --stock."
                )


def _is_address(address: str) -> bool:
    if address.startswith("unix:"):
        return True
    host = address.rpartition(":")[0]
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class Undo:
    """What a block was before a change.

    `servers` pairs each `server` line that the change wrote with the line that it replaced. A line
    that has been edited by hand since matches none of them, so it is left alone.
    """

    method: str
    method_lines: tuple[str, ...]
    servers: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...]

    @classmethod
    def between(cls, old: Block, new: Block) -> "Undo | None":
        """Return what leads back from `new` to `old`, or None if they balance alike."""
        old_lines = list(old.servers)
        servers = []
        for line in new.servers:
            namesakes = [own for own in old_lines if own.server.address == line.server.address]
            if not namesakes:
                continue
            old_lines.remove(namesakes[0])
            if namesakes[0].weight != line.weight:
                servers.append((line.words, namesakes[0].words))
        if not servers and old.method_lines == new.method_lines:
            return None
        return cls(old.method, old.method_lines, tuple(servers))

    def apply(self, block: Block) -> Block:
        replaced = dict(self.servers)
        servers = tuple(ServerLine(replaced.get(line.words, line.words)) for line in block.servers)
        return replace(block, servers=servers, method=self.method, method_lines=self.method_lines)
