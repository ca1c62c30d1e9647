"""Arrays as headerless files, written in pieces and read through memory maps."""

import math
import os
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import xxhash
from numpy.typing import DTypeLike

from lgcn_dist.graph.manifest import StoredArray
from lgcn_dist.storage import Location


def map_array(
    path: str | os.PathLike[str], dtype: DTypeLike, shape: Sequence[int], mode: Literal["r", "r+", "w+"] = "r"
) -> np.ndarray:
    if not math.prod(shape):
        return np.empty(shape, dtype)  # an empty file cannot be mapped
    return np.asarray(np.memmap(path, dtype, mode, shape=tuple(shape)))


class ArrayWriter:
    """Appends rows to a file. They all have the type and width of the first."""

    def __init__(self, location: Location) -> None:
        self._file = location.open("wb")
        self._digest = xxhash.xxh3_128()
        self.rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append(self, rows: np.ndarray) -> None:
        content = np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data
        self._file.write(content)
        self._digest.update(content)
        self._dtype, self._row_shape = rows.dtype, rows.shape[1:]
        self.rows += len(rows)

    def describe(self) -> StoredArray:
        shape = [self.rows, *self._row_shape]
        return StoredArray(dtype=self._dtype.str, shape=shape, checksum=self._digest.hexdigest())
