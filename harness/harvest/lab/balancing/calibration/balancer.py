"""The choices of one Nginx worker, written from Nginx's upstream modules."""

from collections.abc import Collection
from dataclasses import dataclass
from random import Random

from harvest.lab.balancing.calibration.sites import Policy

# Nginx's default, in the whole seconds in which it counts.
FAIL_TIMEOUT = 10


@dataclass(slots=True)
class Peer:
    """What a worker knows of one server. The names are Nginx's."""

    number: int
    weight: int
    current_weight: int = 0
    conns: int = 0
    fails: int = 0
    checked: int = 0
    accessed: int = 0


class Balancer:
    """A balancer picks a peer for each attempt, and takes out those that fail."""

    def __init__(self, policy: Policy, max_fails: int, random: Random) -> None:
        self.method = policy.method
        self.max_fails = max_fails
        self.random = random
        self.peers = [Peer(number, weight) for number, weight in enumerate(policy.weights)]

    def acquire(self, now: float, tried: Collection[int]) -> Peer | None:
        """Pick a live peer that the request has not tried, if there is one."""
        second = int(now)
        live = [p for p in self.peers if p.number not in tried and not self._is_out(p, second)]
        if not live:
            return None
        peer = self._choose(live)
        peer.conns += 1
        if second - peer.checked > FAIL_TIMEOUT:
            peer.checked = second
        return peer

    def release(self, peer: Peer, now: float, failed: bool) -> None:
        """Note that an attempt has ended."""
        peer.conns -= 1
        if failed:
            peer.fails += 1
            peer.accessed = peer.checked = int(now)
        elif peer.accessed < peer.checked:
            peer.fails = 0

    def _is_out(self, peer: Peer, second: int) -> bool:
        return 0 < self.max_fails <= peer.fails and second - peer.checked <= FAIL_TIMEOUT

    def _choose(self, live: list[Peer]) -> Peer:
        if len(live) == 1:
            return live[0]
        if self.method == "round_robin":
            return _next_in_turn(live)
        if self.method == "least_conn":
            fewest = min(map(_busyness, live))
            return _next_in_turn([peer for peer in live if _busyness(peer) == fewest])
        first = self._draw(live)
        if self.method == "random":
            return first
        second = self._draw([peer for peer in live if peer is not first])
        return min(second, first, key=_busyness)

    def _draw(self, peers: list[Peer]) -> Peer:
        return self.random.choices(peers, [peer.weight for peer in peers])[0]


def _busyness(peer: Peer) -> float:
    return peer.conns / peer.weight


def _next_in_turn(peers: list[Peer]) -> Peer:
    """Smooth weighted round robin."""
    for peer in peers:
        peer.current_weight += peer.weight
    best = max(peers, key=lambda peer: peer.current_weight)
    best.current_weight -= sum(peer.weight for peer in peers)
    return best
