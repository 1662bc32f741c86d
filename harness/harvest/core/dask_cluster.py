"""The connection to a Dask cluster. Nothing else imports Dask."""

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


class Cluster:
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
            with self._explained():
                self.threads = self._await_threads()
                self._check_versions()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.client.close()

    def send(self, function: Callable[[Any], Any]) -> Future[Any]:
        """As a task, which the scheduler can run again. Scattered data dies with its worker."""
        return self._submit(partial(cloudpickle.loads, cloudpickle.dumps(function)))

    def start(self, function: Future[Any], item: object) -> Future[Any]:
        # Inside a partial, Dask does not search the item for its own keys and collections.
        return self._submit(partial(_apply, item), function)

    def wait(self, job: Future[Any]) -> Any:
        with self._explained():
            while True:
                try:
                    return job.result(timeout=2)
                except TimeoutError:
                    self._await_threads()

    def _submit(self, task: Callable[..., Any], *arguments: Future[Any]) -> Future[Any]:
        with self._explained(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            job: Future[Any] = self.client.submit(task, *arguments, pure=False)
            return job

    def _await_threads(self) -> int:
        deadline = time.monotonic() + SECONDS_WITHOUT_WORKERS
        while not (threads := sum(self.client.nthreads().values())):
            if time.monotonic() > deadline:
                raise RunError(
                    f"The cluster at {self.address} had no workers for "
                    f"{SECONDS_WITHOUT_WORKERS} s. Start some with `dask worker {self.address}`."
                )
            time.sleep(0.2)
        return int(threads)

    def _check_versions(self) -> None:
        """Another polars would hash keys differently, and another Harvest replay differently."""
        for package in ("harvest", "polars", "numpy"):
            own = version(package)
            for worker, found in self.client.run(version, package, on_error="return").items():
                if found != own and not isinstance(found, OSError):
                    raise InputError(
                        f"The worker {worker} lacks {package} {own}. Install it there."
                    )

    @contextmanager
    def _explained(self) -> Iterator[None]:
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
