"""Work that is spread over this machine's threads, or over a Dask cluster.

Results come in the order of the items, and each item carries its own seed, so where it ran
makes no difference.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from harvest.core.errors import InputError

if TYPE_CHECKING:
    from harvest.core.dask_cluster import Cluster

A = TypeVar("A")
B = TypeVar("B")

MOST_THREADS = 8

_CLUSTER: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)


@contextmanager
def cluster(scheduler: str | None) -> Iterator[None]:
    """Within this block, read, replay and search on the Dask cluster at that address."""
    if scheduler is None:
        yield
        return
    try:
        from harvest.core.dask_cluster import Cluster
    except ModuleNotFoundError:
        raise InputError(
            "--scheduler needs Dask. Install Harvest with its extra: pip install '.[cluster]'."
        ) from None
    with closing(Cluster(scheduler)) as connected:
        token = _CLUSTER.set(connected)
        try:
            yield
        finally:
            _CLUSTER.reset(token)


class Spread(Generic[A, B]):
    """A function to apply to many items. A cluster is sent it once, with all that it holds."""

    def __init__(self, function: Callable[[A], B], most_threads: int = MOST_THREADS) -> None:
        self.function, self.most_threads = function, most_threads
        self._cluster = _CLUSTER.get()
        self._sent: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker's copy uses the worker's threads."""
        return Spread, (self.function, self.most_threads)

    @property
    def width(self) -> int:
        """How many items run at once."""
        if self._cluster:
            return self._cluster.threads
        return min(os.cpu_count() or 1, self.most_threads)

    def __call__(self, items: Iterable[A]) -> Iterator[B]:
        if cluster := self._cluster:
            self._sent = self._sent or cluster.send(self.function)
            yield from self._in_order(lambda i: cluster.start(self._sent, i), cluster.wait, items)
            return
        with ThreadPoolExecutor(self.width) as pool:
            yield from self._in_order(
                lambda item: pool.submit(self.function, item), lambda job: job.result(), items
            )

    def _in_order(
        self, start: Callable[[A], Any], wait: Callable[[Any], B], items: Iterable[A]
    ) -> Iterator[B]:
        """Only a few items are taken ahead of their results, since they may be large."""
        started: deque[Any] = deque()
        for item in items:
            started.append(start(item))
            if len(started) > 2 * self.width:
                yield wait(started.popleft())
        while started:
            yield wait(started.popleft())


def in_parallel(function: Callable[[A], B], items: Iterable[A]) -> list[B]:
    return list(Spread(function)(items))
