"""This module connects to a Dask cluster. Nothing else imports Dask."""

import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

import cloudpickle
from distributed import Client, Future, KilledWorker

from harvest.core.errors import InputError, RunError

SECONDS_TO_CONNECT = 10
SECONDS_WITHOUT_WORKERS = 30
# While a task runs, we check this often that the cluster still has workers.
SECONDS_BETWEEN_CHECKS = 2
SECONDS_BETWEEN_POLLS = 0.2
# Another polars would hash keys differently, and another Harvest or numpy replay differently.
MUST_MATCH = ("harvest", "polars", "numpy")


class Cluster:
    """A cluster is a connection to a scheduler whose workers have `threads` in all."""

    def __init__(self, address: str) -> None:
        self.address = address
        try:
            self.client = Client(address, set_as_default=False, timeout=SECONDS_TO_CONNECT)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address} ({error}). Give the address that "
                "`dask scheduler` prints, such as tcp://10.0.0.5:8786."
            ) from None
        try:
            with self._explaining_failures():
                self.threads = self._await_threads()
                self._check_versions()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Disconnect, and leave the cluster running."""
        self.client.close()

    def send(self, function: Callable[[Any], Any]) -> Future[Any]:
        """Put a function on the cluster, for `start` to apply."""
        # The scheduler can run a task again, whereas scattered data dies with its worker.
        pickled = cloudpickle.dumps(function)
        return self._submit(partial(cloudpickle.loads, pickled))

    def start(self, function: Future[Any], item: object) -> Future[Any]:
        """Begin to apply a function that was sent to one item."""
        # Inside a partial, Dask does not search the item for its own keys and collections.
        return self._submit(partial(_apply, item), function)

    def wait(self, job: Future[Any]) -> Any:
        """Return a job's result, or raise RunError if the cluster can no longer give it."""
        with self._explaining_failures():
            while True:
                try:
                    return job.result(timeout=SECONDS_BETWEEN_CHECKS)
                except TimeoutError:
                    self._await_threads()

    def _submit(self, task: Callable[..., Any], *arguments: Future[Any]) -> Future[Any]:
        with self._explaining_failures(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            job: Future[Any] = self.client.submit(task, *arguments, pure=False)
            return job

    def _await_threads(self) -> int:
        """Wait until the cluster has a worker, and return the number of its threads."""
        deadline = time.monotonic() + SECONDS_WITHOUT_WORKERS
        while not (threads := sum(self.client.nthreads().values())):
            if time.monotonic() > deadline:
                raise RunError(
                    f"The cluster at {self.address} had no workers for "
                    f"{SECONDS_WITHOUT_WORKERS} s. Start some with `dask worker {self.address}`."
                )
            time.sleep(SECONDS_BETWEEN_POLLS)
        return int(threads)

    def _check_versions(self) -> None:
        for package in MUST_MATCH:
            own = version(package)
            answers = self.client.run(version, package, on_error="return")
            for worker, answer in answers.items():
                has_left = isinstance(answer, OSError)
                if answer != own and not has_left:
                    raise InputError(
                        f"The worker {worker} lacks {package} {own}. Install it there."
                    )

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        """Turn Dask's failures within the block into errors that say what to do."""
        try:
            yield
        except KilledWorker:
            raise RunError(
                "One task killed every worker that took it. Give them more memory."
            ) from None
        except (CancelledError, OSError):
            raise RunError(f"The scheduler at {self.address} went away in mid-run.") from None


def _apply(item: object, function: Callable[[Any], Any]) -> Any:
    return function(item)
