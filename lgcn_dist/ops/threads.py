"""Runs a kernel over ranges on torch's own OpenMP threads.

Those threads spin for a while after each torch operation, so any other pool, numba's included, would
fight them for the cores. Kernels release the GIL and take a range instead. No result depends on the ranges.
"""

import ctypes
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

_ELEMENTS_PER_THREAD = 1 << 19  # less work than this does not pay for a thread
_ELEMENTS_PER_SPARE = 1 << 21  # one that has to be woken
_OUTLASTING = 1 << 25  # a kernel so long that busy cores may come free before it ends
_PIECES_PER_THREAD = 4
_COLUMN_STEP = 32  # cores fetch cache lines in pairs, so narrower ranges would share them

_Work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# GNU's, LLVM's and Intel's runtimes all export these. Looking through torch finds the one that it links.
_openmp = ctypes.CDLL(torch._C.__file__)
_parallel = _openmp.GOMP_parallel
_parallel.argtypes, _parallel.restype = [_Work, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None


class _Spares(threading.local):
    count = 0
    pool: ThreadPoolExecutor
    have_cores: Callable[[], bool]


_spares = _Spares()


@contextmanager
def sharing_cores(shared: int, are_free: Callable[[], bool]) -> Iterator[None]:
    """Takes some of torch's threads away, for cores on which other work has to run too.

    OpenMP would wait for a thread that has lost its core. Spare threads, which sleep when idle and are waited
    for only once they have begun, give large kernels whatever the other work leaves of those cores.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(threads - shared)
    try:
        with ThreadPoolExecutor(shared or 1, "lgcn-spare") as _spares.pool:
            _spares.count, _spares.have_cores = shared, are_free
            yield
    finally:
        _spares.count = 0
        torch.set_num_threads(threads)


def work_alone() -> None:
    """Keeps the calling thread, and no other, from starting OpenMP threads of its own."""
    torch.get_num_threads()  # a thread's first call would overwrite the setting
    _openmp.omp_set_num_threads(1)


def side_by_side[In, Out](work: Callable[[In], Out], items: Iterable[In], most_threads: int) -> Iterator[Out]:
    """`map`, with torch's threads taking an item each. The work between kernels is then parallel too."""
    items, threads = iter(items), min(most_threads, torch.get_num_threads())
    first = list(itertools.islice(items, threads))
    if threads < 2 or len(first) < threads:
        yield from map(work, itertools.chain(first, items))
        return
    with ThreadPoolExecutor(threads, "lgcn-chunk", work_alone) as pool:
        running = deque(pool.submit(work, item) for item in first)
        for item in items:
            running.append(pool.submit(work, item))
            yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _threads_for(elements: int) -> int:
    team = max(1, min(torch.get_num_threads(), elements // _ELEMENTS_PER_THREAD))
    with_spares = min(team + _spares.count, elements // _ELEMENTS_PER_SPARE)
    return with_spares if with_spares > team and (elements > _OUTLASTING or _spares.have_cores()) else team


def _run(kernel: Callable[..., None], bounds: Sequence[int], threads: int, args: tuple[Any, ...]) -> None:
    if threads == 1:
        kernel(bounds[0], bounds[-1], *args)
        return
    ranges = iter(list(itertools.pairwise(bounds)))
    errors: list[BaseException] = []

    def work(_: object) -> None:
        try:
            for start, stop in ranges:  # shared, so a thread that met a hub takes fewer ranges
                kernel(start, stop, *args)
        except BaseException as error:  # nothing can be raised through OpenMP
            errors.append(error)

    team = min(threads, max(torch.get_num_threads(), threads - _spares.count))
    offers = [_spares.pool.submit(work, None) for _ in range(threads - team)]
    if team == 1:
        work(None)
    else:
        _parallel(_Work(work), None, team, 0)
    wait([offer for offer in offers if not offer.cancel()])
    if errors:
        raise errors[0]


def over_rows(kernel: Callable[..., None], indptr: np.ndarray, width: int, *args: Any) -> None:
    """Calls `kernel(start, stop, *args)` on ranges of rows with about equal numbers of entries."""
    rows = len(indptr) - 1
    threads = _threads_for((int(indptr[-1]) + rows) * width)
    cuts = []
    if threads > 1:
        pieces = threads * _PIECES_PER_THREAD
        cuts = np.searchsorted(indptr, np.arange(1, pieces) * indptr[-1] // pieces).tolist()
    _run(kernel, [0, *cuts, rows], threads, args)


def _even_bounds(count: int, tile: int, pieces: int) -> list[int]:
    return [*range(0, count, -(-count // (pieces * tile)) * tile or 1), count]


def over_tiles(kernel: Callable[..., None], count: int, tile: int, cost: int, *args: Any) -> None:
    """The same on ranges of whole tiles. `cost` is that of one among `count`."""
    threads = min(_threads_for(count * cost), count // tile or 1)
    pieces = max(threads, min(count * cost // (2 * _ELEMENTS_PER_SPARE), 4 * threads * _PIECES_PER_THREAD))
    _run(kernel, _even_bounds(count, tile, pieces), threads, args)


def over_columns(kernel: Callable[..., None], width: int, height: int, *args: Any) -> None:
    """The same on one range of columns for each thread. Sums into shared rows then have a fixed order."""
    threads = min(_threads_for(width * height), width // _COLUMN_STEP or 1)
    _run(kernel, _even_bounds(width, _COLUMN_STEP, threads), threads, args)
