"""This module spreads work over this machine's threads, or over a Dask cluster.

Results come in the order of the items, and each item carries its own seed, so where it ran
makes no difference.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from harvest.core.errors import InputError

if TYPE_CHECKING:
    import distributed

    from harvest.core.dask_cluster import Cluster

Item = TypeVar("Item")
Result = TypeVar("Result")
Job = TypeVar("Job")

MOST_THREADS = 8
# Items may be large, so each thread has only this many taken ahead of their results.
ITEMS_AHEAD = 2

_current_cluster: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)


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
        token = _current_cluster.set(connected)
        try:
            yield
        finally:
            _current_cluster.reset(token)


class Spread(Generic[Item, Result]):
    """A spread is a function to apply to many items side by side.

    A cluster is sent the function once, with all that it holds, however often it is called.
    """

    def __init__(
        self, function: Callable[[Item], Result], most_threads: int = MOST_THREADS
    ) -> None:
        self.function = function
        self.most_threads = most_threads
        self._cluster = _current_cluster.get()
        self._sent_function: distributed.Future[Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the cluster, so that a worker's copy uses the worker's threads."""
        return Spread, (self.function, self.most_threads)

    @property
    def width(self) -> int:
        """This is how many items run at once."""
        if self._cluster:
            return self._cluster.threads
        return min(os.cpu_count() or 1, self.most_threads)

    def __call__(self, items: Iterable[Item]) -> Iterator[Result]:
        """Yield the function's result for each item, in order."""
        if self._cluster:
            return self._on_cluster(self._cluster, items)
        return self._on_threads(items)

    def _on_cluster(self, connected: "Cluster", items: Iterable[Item]) -> Iterator[Result]:
        if self._sent_function is None:
            self._sent_function = connected.send(self.function)
        start = partial(connected.start, self._sent_function)
        yield from self._in_order(start, connected.wait, items)

    def _on_threads(self, items: Iterable[Item]) -> Iterator[Result]:
        with ThreadPoolExecutor(self.width) as pool:

            def start(item: Item) -> Future[Result]:
                return pool.submit(self.function, item)

            yield from self._in_order(start, Future.result, items)

    def _in_order(
        self, start: Callable[[Item], Job], wait: Callable[[Job], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        started: deque[Job] = deque()
        for item in items:
            started.append(start(item))
            if len(started) > ITEMS_AHEAD * self.width:
                yield wait(started.popleft())
        while started:
            yield wait(started.popleft())


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply a function to all the items side by side, and return the results in order."""
    return list(Spread(function)(items))
