"""What ends next in a replay: a heap of each server's requests, and a tree over the servers."""

import numpy as np

from harvest.core.arrays import Floats
from harvest.core.compiled import compiled, inlined


@inlined
def insert(
    finish: Floats, holder: np.ndarray, server: int, count: int, due: float, request: int
) -> None:
    """Into a server's heap of `count` active requests."""
    while count > 0 and finish[server, (count - 1) // 2] > due:
        parent = (count - 1) // 2
        finish[server, count], holder[server, count] = (
            finish[server, parent],
            holder[server, parent],
        )
        count = parent
    finish[server, count], holder[server, count] = due, request


@inlined
def drop_first(finish: Floats, holder: np.ndarray, server: int, left: int) -> None:
    due, request, place = finish[server, left], holder[server, left], 0
    while 2 * place + 1 < left:
        child = 2 * place + 1
        if child + 1 < left and finish[server, child + 1] < finish[server, child]:
            child += 1
        if finish[server, child] >= due:
            break
        finish[server, place], holder[server, place] = finish[server, child], holder[server, child]
        place = child
    finish[server, place], holder[server, place] = due, request


@inlined
def power_of_two(least: int) -> int:
    power = 1
    while power < least:
        power *= 2
    return power


@compiled
def tournament(width: int) -> np.ndarray:
    """A tree over the servers, in which each node names the one below it that is due first."""
    leaves = power_of_two(width)
    tree = np.minimum(np.arange(2 * leaves) - leaves, width - 1)
    for node in range(leaves - 1, 0, -1):
        tree[node] = tree[2 * node]
    return tree


@inlined
def update_tournament(tree: np.ndarray, due: Floats, server: int) -> None:
    node = (len(tree) // 2 + server) // 2
    while node > 0:
        left, right = np.uintp(tree[2 * node]), np.uintp(tree[2 * node + 1])
        tree[node] = right if due[right] < due[left] else left
        node //= 2
