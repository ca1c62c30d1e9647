"""Runs a kernel over ranges on as many threads as torch uses.

numba's own parallel mode loads a second OpenMP runtime beside torch's and is not safe to call from two
threads, so kernels release the GIL and take a range instead.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from lgcn_dist.ops.simd import LANES

_ELEMENTS_PER_THREAD = 1 << 19  # less work than this does not pay for waking a thread
_PIECES_PER_THREAD = 4


@functools.cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix="lgcn-kernel")


def _threads_for(elements: int) -> int:
    return max(1, min(torch.get_num_threads(), elements // _ELEMENTS_PER_THREAD))


def _run(kernel: Callable[..., None], bounds: Sequence[int], threads: int, args: tuple[Any, ...]) -> None:
    ranges = iter(list(itertools.pairwise(bounds)))

    def work() -> None:
        for start, stop in ranges:  # shared, so a thread that met a hub takes fewer ranges
            kernel(start, stop, *args)

    helpers = [_pool(torch.get_num_threads() - 1).submit(work) for _ in range(threads - 1)]
    work()
    for future in helpers:
        if not future.cancel():
            future.result()


def over_rows(kernel: Callable[..., None], indptr: np.ndarray, width: int, *args: Any) -> None:
    """Calls `kernel(start, stop, *args)` on ranges of rows with about equal numbers of entries."""
    rows = len(indptr) - 1
    threads = _threads_for((int(indptr[-1]) + rows) * width)
    cuts = []
    if threads > 1:
        pieces = threads * _PIECES_PER_THREAD
        cuts = np.searchsorted(indptr, np.arange(1, pieces) * indptr[-1] // pieces).tolist()
    _run(kernel, [0, *cuts, rows], threads, args)


def over_columns(kernel: Callable[..., None], width: int, height: int, *args: Any) -> None:
    """The same on ranges of columns. Sums into shared rows then have one order for any thread count."""
    threads = min(_threads_for(width * height), -(-width // LANES) or 1)
    step = -(-width // (threads * LANES)) * LANES or 1
    _run(kernel, [*range(0, width, step), width], threads, args)
