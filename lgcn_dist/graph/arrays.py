"""Arrays as headerless files, written in pieces and read through memory maps."""

import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Literal, Self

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
    """Appends rows to a file. They all have the type and width of the first.

    The file appears only when it is whole. A second writer has the same bytes, and disturbs no reader.
    """

    def __init__(self, location: Location) -> None:
        self._location, self._writing = location, ExitStack()
        self._file = self._writing.enter_context(location.writing())
        self._digest = xxhash.xxh3_128()
        self.rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        try:
            self._writing.__exit__(*failure)
        except FileNotFoundError:  # the other writer finished first, and removed this draft
            if not self._location.exists():
                raise
        if failure[0] is None:
            self._location.remove_drafts()  # a killed builder's may be large

    def append(self, rows: np.ndarray) -> None:
        content = np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data
        self._file.write(content)
        self._digest.update(content)
        self._dtype, self._row_shape = rows.dtype, rows.shape[1:]
        self.rows += len(rows)

    def describe(self) -> StoredArray:
        shape = [self.rows, *self._row_shape]
        return StoredArray(dtype=self._dtype.str, shape=shape, checksum=self._digest.hexdigest())
