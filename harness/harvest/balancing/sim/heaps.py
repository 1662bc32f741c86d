"""Which request finishes next: a heap of each server's active requests, and a tree over servers."""

import numpy as np

from harvest.balancing.sim.records import Table, table
from harvest.core.compiled import inlined


class Active:
    """A request that is being served. It finishes when its server's clock reaches `done`."""

    done: float
    request: int


@inlined
def push(heaps: Table[Active], server: int, size: int, done: float, request: int) -> None:
    """Add to a server's heap, which is its column of `heaps` and now holds `size` requests."""
    place = size
    while place > 0:
        parent = (place - 1) // 2
        if heaps[parent, server].done <= done:
            break
        heaps[place, server] = heaps[parent, server]
        place = parent
    entry = heaps[place, server]
    entry.done = done
    entry.request = request


@inlined
def pop(heaps: Table[Active], server: int, size: int) -> int:
    """Take the request that finishes first out of a server's heap, which now holds `size`."""
    first = heaps[0, server].request
    remaining = size - 1
    last = heaps[remaining, server]
    place = 0
    while 2 * place + 1 < remaining:
        child = 2 * place + 1
        if child + 1 < remaining and heaps[child + 1, server].done < heaps[child, server].done:
            child += 1
        if heaps[child, server].done >= last.done:
            break
        heaps[place, server] = heaps[child, server]
        place = child
    heaps[place, server] = last
    return first


class Finish:
    """When a server next finishes a request."""

    due: float
    server: int


# The node of a tournament that holds the earliest finish of all.
WINNER = 1


def tournament(servers: int) -> Table[Finish]:
    """Make a tree with a leaf for each server. Each node is the earlier of its two children."""
    return table(Finish, 2 * power_of_two(servers), due=np.inf)


@inlined
def update_tournament(tree: Table[Finish], server: int, due: float) -> None:
    """Set a server's leaf, and play its matches again. A tie goes to the left."""
    node = len(tree) // 2 + server
    while True:
        tree[node].due = due
        tree[node].server = server
        if node <= WINNER:
            return
        node //= 2
        left = 2 * node
        right = left + 1
        winner = tree[right if tree[right].due < tree[left].due else left]
        due = winner.due
        server = winner.server


def power_of_two(least: int) -> int:
    """The smallest that is at least this much."""
    return 1 << max(int(least) - 1, 0).bit_length()
