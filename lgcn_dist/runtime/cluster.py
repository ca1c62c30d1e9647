"""What the two placements have in common."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import Any, NamedTuple, Protocol

from lgcn_dist.errors import Lost
from lgcn_dist.handles import Handle


class Host(NamedTuple):
    address: str
    cpus: int
    gpus: int
    memory: int


class Cluster(Protocol):
    @property
    def hosts(self) -> list[Host]: ...

    def reserve(self, workers: int, device: str) -> list[int]:
        """Makes room for the workers, and gives the host of each rank. A host's ranks are consecutive.

        There may be fewer ranks, where `cluster.min_workers` allows it.
        """

    def spawn_worker(self, rank: int) -> Handle:
        """An empty slot in the room of that rank."""

    def assign_gpus(self, workers: Sequence[Handle]) -> Sequence[int | None]:
        """For each rank, the number by which its process knows its GPU. None leaves it the current one."""

    def spawn(self, role: str, host: int, make: Callable[[], Any], threads: int = 1) -> Handle:
        """A slot that serves so many calls at once. If it dies, it is made anew and the calls repeated."""

    def stop(self, handles: Sequence[Handle], *, orderly: bool) -> None:
        """Ends slots, last first. After a failure their objects may be stuck, and are not waited for."""


class Slot:
    """Holds one object, which the first call makes. A failure there is then an error like any other."""

    def __init__(self, make: Callable[[], Any] | None = None) -> None:
        self._make, self._making = make, threading.Lock()
        self._content: Any = None

    def call(self, method: str, *args: Any) -> Any:
        if hasattr(Slot, method):
            return getattr(self, method)(*args)
        self.start()
        return getattr(self._content, method)(*args)

    def start(self) -> None:
        with self._making:
            if self._make:
                self._content, self._make = self._make(), None

    def create(self, factory: Callable[..., Any], *args: Any) -> None:
        self._content = factory(*args)

    def apply(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)

    def close(self) -> None:
        content, self._content, self._make = self._content, None, None
        if content is not None:
            content.close()


def results(calls: Iterable[Future[Any]]) -> list[Any]:
    """Raises as soon as any call fails, since the others may wait for it for ever."""
    futures = list(calls)
    done, _ = wait(futures, return_when=FIRST_EXCEPTION)
    errors = [error for future in futures if future in done and (error := future.exception())]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, Lost))  # a loss may only follow from another
    return [future.result() for future in futures]
