"""One worker in the calling thread, and everything else on threads beside it."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from lgcn_dist.handles import Handle
from lgcn_dist.runtime.cluster import Host, Slot
from lgcn_dist.runtime.gpus import gpu_numbers


class _Direct:
    def __init__(self, make: Callable[[], Any] | None = None) -> None:
        self._slot = Slot(make)

    def submit(self, method: str, *args: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(self._slot.call(method, *args))
        return future

    def stop(self) -> None:
        self._slot.close()


class _Threaded(_Direct):
    def __init__(self, make: Callable[[], Any], threads: int) -> None:
        super().__init__(make)
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="lgcn")

    def submit(self, method: str, *args: Any) -> Future[Any]:
        return self._pool.submit(self._slot.call, method, *args)

    def stop(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        super().stop()


class InProcess:
    def __init__(self, host: Host) -> None:
        self.hosts = [host]
        self._device = "cpu"

    def reserve(self, workers: int, device: str) -> list[int]:
        assert workers == 1
        self._device = device
        return [0]

    def spawn_worker(self, rank: int) -> Handle:
        return _Direct()

    def assign_gpus(self, workers: Sequence[Handle]) -> Sequence[int | None]:
        """The caller's current GPU, unless torch cannot use that one."""
        if self._device != "cuda":
            return [None]
        import torch

        usable = gpu_numbers()
        return [None if torch.cuda.current_device() in usable else usable[0]]

    def spawn(self, role: str, host: int, make: Callable[[], Any], threads: int = 1) -> Handle:
        return _Threaded(make, threads)

    def stop(self, handles: Sequence[Handle], *, orderly: bool) -> None:
        for handle in reversed(handles):
            assert isinstance(handle, _Direct)
            handle.stop()
