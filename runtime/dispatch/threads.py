"""Slow driver calls on other threads. `concurrent.futures` is slow to import, so that waits."""

import itertools
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
V = TypeVar("V")

MOST_JOBS = 32  # that wait or run in the background
_THREADS = 4


def parallel_map(function: Callable[[T], V], items: Iterable[T]) -> list[V]:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor() as threads:
        return list(threads.map(function, items))


class Background(Generic[K, V]):
    """Jobs that outlive the call which started them. Each keeps `owner` alive until it ends."""

    def __init__(self, owner: object) -> None:
        self._owner = weakref.ref(owner)
        self._threads: ThreadPoolExecutor | None = None
        self._jobs: dict[K, Future[V]] = {}
        self._ends = itertools.count(1)
        #: Changes whenever a job ends.
        self.ended = 0

    def pending(self, key: K, job: Callable[[], V]) -> bool:
        """Start a job, unless it has been or there are too many, and tell if it is yet to end."""
        from concurrent.futures import ThreadPoolExecutor

        if key not in self._jobs:
            if sum(not future.done() for future in self._jobs.values()) >= MOST_JOBS:
                return True
            self._threads = self._threads or ThreadPoolExecutor(_THREADS, "shaderloom")
            future = self._threads.submit(lambda _: job(), self._owner())
            future.add_done_callback(self._end)
            self._jobs[key] = future
        return not self._jobs[key].done()

    def take(self, key: K) -> V | None:
        """Wait for a job, if there is one, and give its result or raise its error."""
        future = self._jobs.pop(key, None)
        return future.result() if future else None

    def collect(self) -> list[tuple[K, V]]:
        """Take the results that are ready. A job that failed stays, for `take` to raise."""
        ready = [key for key, job in self._jobs.items() if job.done() and not job.exception()]
        return [(key, self._jobs.pop(key).result()) for key in ready]

    def wait(self) -> None:
        for job in self._jobs.values():
            job.exception()
            self._end(job)  # its own call of this may come later

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown(cancel_futures=True)
        self._jobs.clear()

    def _end(self, _: object) -> None:
        self.ended = next(self._ends)
