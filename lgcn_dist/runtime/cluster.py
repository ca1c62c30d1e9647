"""What the two placements have in common."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import Any, NamedTuple, Protocol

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
        """Makes room for the workers, and gives the host of each rank. A host's ranks are consecutive."""

    def spawn_worker(self, rank: int) -> Handle:
        """An empty slot in the room of that rank."""

    def spawn(self, host: int, threads: int = 1) -> Handle:
        """An empty slot that serves so many calls at once."""

    def stop(self, handles: Sequence[Handle], *, orderly: bool) -> None:
        """Ends slots, last first. After a failure their objects may be stuck, and are not waited for."""


class Slot:
    """Holds one object, which the first call creates. A failure there is then an error like any other."""

    def __init__(self) -> None:
        self._content: Any = None

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self if hasattr(Slot, method) else self._content, method)(*args)

    def create(self, factory: Callable[..., Any], *args: Any) -> None:
        self._content = factory(*args)

    def apply(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)

    def close(self) -> None:
        content, self._content = self._content, None
        if content is not None:
            content.close()


def results(calls: Iterable[Future[Any]]) -> list[Any]:
    """Raises as soon as any call fails, since the others may wait for it for ever."""
    futures = list(calls)
    done, _ = wait(futures, return_when=FIRST_EXCEPTION)
    for future in futures:
        if future in done:
            future.result()
    return [future.result() for future in futures]
