"""Buffers. Page faults on fresh memory would otherwise cost more than the arithmetic of a step."""

import ctypes
import math
import platform
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import DTypeLike

_ALIGNMENT = 64
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -2, -3, -4
_SPARED_SIZES = range(16 << 20, 256 << 20)  # allocators give buffers this large straight back to the system
_spares: deque[np.ndarray] = deque(maxlen=2)


def _large_buffer(size: int) -> np.ndarray:
    """A spare buffer if one fits. It becomes spare again when the last view of it is gone."""
    for _ in range(len(_spares)):
        with suppress(IndexError):  # another thread took the last
            if size <= len(buffer := _spares.popleft()) <= 1.25 * size:
                break
            _spares.append(buffer)
    else:
        buffer = np.empty(size, np.uint8)
    lease = np.frombuffer(buffer.data, np.uint8)  # views keep this alive, and not just the buffer
    weakref.finalize(lease, _spares.append, buffer)
    return lease


def aligned_empty(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """numpy asks for huge pages, unlike torch. BLAS rounds reproducibly only at a fixed alignment."""
    size = int(math.prod(shape)) * np.dtype(dtype).itemsize
    # Batches differ a little in size. Rounded up by at most an eighth, their buffers fit each other's places.
    step = 1 << max(0, size.bit_length() - 4)
    room = -(-size // step) * step + _ALIGNMENT
    raw = _large_buffer(room) if size in _SPARED_SIZES else np.empty(room, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Has glibc keep freed buffers for the next step, and gives them back at the end."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    libc.mallopt(_M_TOP_PAD, 128 << 20)  # more than one heap of another thread, which is then kept too
    try:
        yield
    finally:
        # Where glibc's own adaptive thresholds end up, since mallopt has switched them off.
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.mallopt(_M_TOP_PAD, 128 << 10)
        _spares.clear()
        libc.malloc_trim(0)
