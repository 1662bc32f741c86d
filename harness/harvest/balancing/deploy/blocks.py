"""An upstream block with another balancing method, and all else as it was."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from harvest.balancing.log.nginx_config import METHODS, Server, Upstream
from harvest.balancing.log.nginx_requests import REAL_ADDRESS
from harvest.core.errors import InputError

DIRECTIVES = {
    "round_robin": "",
    "random": "random",
    "least_conn": "least_conn",
    "random_two": "random two",
    "least_time": "least_time last_byte",
}
COUNTS_CONNECTIONS = ("least_conn", "random_two", "least_time")
_PLAIN = re.compile(r"[\w.:/=\[\]-]+")
_NAME = re.compile(r"\w[\w.-]*")


@dataclass(frozen=True)
class Block:
    """`method` is `lua` or one of DIRECTIVES. `parameters` are each `server` line's other words.

    With `by_position`, policies know the servers as 1, 2 and so on.
    """

    name: str
    method: str
    servers: tuple[Server, ...]
    parameters: tuple[tuple[str, ...], ...]
    others: tuple[str, ...]
    by_position: bool = False

    @property
    def named_servers(self) -> dict[str, Server]:
        return {
            str(position) if self.by_position else server.address: server
            for position, server in enumerate(self.servers, start=1)
        }

    @property
    def weights(self) -> dict[str, float]:
        return {name: s.weight * (not s.down) for name, s in self.named_servers.items()}

    def weighted(self, weights: Mapping[str, float]) -> "Block":
        """Servers that are not mentioned stay as they are, and a weight of 0 takes one down."""
        if strangers := set(weights) - set(self.named_servers):
            raise InputError(
                f"The upstream {self.name} has no line `server {min(strangers)}` to weigh. "
                "Logs name servers by address, so give each in the config as IP:port."
            )
        weights = self.weights | dict(weights)
        # Nginx's weights are whole numbers.
        scale = 1 if all(weight == int(weight) for weight in weights.values()) else 1000
        servers = [
            replace(server, weight=max(1, round(scale * weights[name])), down=False)
            if weights[name]
            else replace(server, down=True)
            for name, server in self.named_servers.items()
        ]
        return replace(self, servers=tuple(servers))

    def sharing_counts(self) -> "Block":
        """Without a zone, each worker would count only its own connections."""
        has_zone = any(line.startswith("zone ") for line in self.others)
        if has_zone or self.method not in COUNTS_CONNECTIONS:
            return self
        # Room for each server's state and TLS session, whatever the size of a page.
        zone = f"zone {self.name}_upstream {512 + 8 * len(self.servers)}k"
        return replace(self, others=(*self.others, zone))

    def lines(self) -> Iterator[str]:
        """A method limits the parameters of the servers after it, and must precede `keepalive`."""
        for server, parameters in zip(self.servers, self.parameters, strict=True):
            weight = [f"weight={server.weight:.0f}"] * (server.weight != 1)
            yield " ".join(["server", server.address, *weight, *parameters]) + (
                " down;" if server.down else ";"
            )
        if self.method == "lua":
            yield f'balancer_by_lua_block {{ require("harvest.balancer").balance("{self.name}") }}'
        elif DIRECTIVES[self.method]:
            yield f"{DIRECTIVES[self.method]};"
        yield from (f"{line};" for line in self.others)


def rewrite(upstream: Upstream, method: str) -> Block:
    """Raises unless Nginx could run the result."""
    if not _NAME.fullmatch(upstream.name):
        raise InputError(f"Rename the upstream {upstream.name!r} with letters, digits and _ . -")
    parameters, others = [], []
    for name, *words in upstream.directives:
        if name in METHODS or name.startswith("balancer_by_lua"):
            continue
        if name in ("sticky", "fair") or not all(map(_PLAIN.fullmatch, [name, *words])):
            raise InputError(f"Harvest cannot copy the upstream's `{name}` line. Simplify it.")
        if name == "server":
            parameters.append(tuple(w for w in words[1:] if not re.match("weight=|down$", w)))
        else:
            others.append(" ".join([name, *words]))
    for server in upstream.servers:
        if server.backup and method in ("random", "random_two"):
            raise InputError(
                f"`random` allows no backup server. Remove {server.address} meanwhile."
            )
    if method == "lua":
        require_addresses(upstream)
    return Block(upstream.name, method, upstream.servers, tuple(parameters), tuple(others))


def require_addresses(upstream: Upstream) -> None:
    addresses = [server.address for server in upstream.servers]
    for address in addresses:
        if not re.match(REAL_ADDRESS, address):
            raise InputError(f"Logs name servers by address, so give {address} as IP:port.")
        if addresses.count(address) > 1:
            raise InputError(f"The upstream {upstream.name} lists {address} twice. Keep one line.")
