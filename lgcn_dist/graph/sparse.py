"""Mostly-zero matrices as ragged rows of entries. An entry packs a column and a value into an int64."""

import numpy as np

from lgcn_dist.ops.jit import FloatRows, Floats, Int32s, Int64s, Out, kernel
from lgcn_dist.ops.memory import aligned_empty
from lgcn_dist.ops.rows import Ragged

_NARROWEST = 64
_DENSEST = 0.2


def suits_sparse(width: int, density: float) -> bool:
    return width >= _NARROWEST and density <= _DENSEST


def unpack(entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns and values."""
    return entries.view(np.int32)[::2].copy(), entries.view(np.float32)[1::2].copy()


@kernel
def _pack(matrix: FloatRows, offsets: Out[Int64s], as_ints: Out[Int32s], as_floats: Out[Floats]) -> None:
    count = 0
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            if matrix[row, column] != 0:
                as_ints[2 * count], as_floats[2 * count + 1] = column, matrix[row, column]
                count += 1
        offsets[row + 1] = count


def count_nonzeros(matrix: np.ndarray) -> int:
    return int(np.count_nonzero(matrix != 0))


def to_sparse(matrix: np.ndarray) -> Ragged:
    offsets, entries = np.zeros(len(matrix) + 1, np.int64), np.empty(count_nonzeros(matrix), np.int64)
    _pack(matrix, offsets, entries.view(np.int32), entries.view(np.float32))
    return Ragged(offsets, entries)


def to_dense(rows: Ragged, width: int) -> np.ndarray:
    matrix = aligned_empty((len(rows.offsets) - 1, width), np.float32)
    matrix.fill(0)
    columns, values = unpack(rows.values)
    matrix[rows.row_of_values(), columns] = values
    return matrix


def take_columns(rows: Ragged, wanted: np.ndarray, width: int) -> np.ndarray:
    """Returns a dense matrix of the `wanted` columns alone."""
    matrix = np.zeros((len(rows.offsets) - 1, len(wanted)), np.float32)
    if len(wanted):
        place_of_column = np.full(width, -1, np.int32)
        place_of_column[wanted] = np.arange(len(wanted))
        columns, values = unpack(rows.values)
        entries = np.flatnonzero(place_of_column[columns] >= 0)
        matrix[rows.row_of_values()[entries], place_of_column[columns[entries]]] = values[entries]
    return matrix
