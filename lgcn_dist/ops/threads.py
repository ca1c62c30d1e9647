"""Runs a kernel over ranges on torch's own OpenMP threads.

Those threads spin for a while after each torch operation, so any other pool, numba's included, would
fight them for the cores. Kernels release the GIL and take a range instead.
"""

import ctypes
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

_ELEMENTS_PER_THREAD = 1 << 19  # less work than this does not pay for a thread
_PIECES_PER_THREAD = 4
_COLUMN_STEP = 32  # cores fetch cache lines in pairs, so narrower ranges would share them

_Work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# GNU's, LLVM's and Intel's runtimes all export this. Looking through torch finds the one that it links.
_parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
_parallel.argtypes, _parallel.restype = [_Work, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None


def _threads_for(elements: int) -> int:
    return max(1, min(torch.get_num_threads(), elements // _ELEMENTS_PER_THREAD))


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

    _parallel(_Work(work), None, threads, 0)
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


def over_tiles(kernel: Callable[..., None], count: int, tile: int, cost: int, *args: Any) -> None:
    """The same on one range of whole tiles for each thread. `cost` is that of one among `count`."""
    threads = min(_threads_for(count * cost), count // tile or 1)
    step = -(-count // (threads * tile)) * tile or 1
    _run(kernel, [*range(0, count, step), count], threads, args)


def over_columns(kernel: Callable[..., None], width: int, height: int, *args: Any) -> None:
    """The same on ranges of columns. Sums into shared rows then have one order for any thread count."""
    over_tiles(kernel, width, _COLUMN_STEP, height, *args)
