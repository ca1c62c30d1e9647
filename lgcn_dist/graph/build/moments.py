"""Each feature's mean, deviation and range, from which a model's scaling is fitted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lgcn_dist.graph.sparse import unpack
from lgcn_dist.ops.jit import DoubleRows, FloatRows, Floats, Int32s, Out, helper, kernel
from lgcn_dist.ops.rows import Column, Ragged

_SUM, _SQUARES, _LARGEST, _MISSING = range(4)


@helper
def _count(totals: np.ndarray, column: int, value: float) -> None:
    known = np.float64(value if value == value else 0)
    totals[_SUM, column] += known
    totals[_SQUARES, column] += known * known
    totals[_LARGEST, column] = max(totals[_LARGEST, column], abs(known))
    totals[_MISSING, column] += value != value


@kernel
def _add_dense(matrix: FloatRows, totals: Out[DoubleRows]) -> None:
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            _count(totals, column, matrix[row, column])


@kernel
def _add_sparse(columns: Int32s, values: Floats, totals: Out[DoubleRows]) -> None:
    for entry in range(len(columns)):
        _count(totals, columns[entry], values[entry])


class Moments:
    """Adds one row at a time, so that the totals do not depend on how the rows were cut into buckets."""

    def __init__(self, width: int) -> None:
        self.totals = np.zeros((4, width))

    def add(self, rows: Column) -> None:
        if isinstance(rows, Ragged):
            _add_sparse(*unpack(rows.values), self.totals)
        else:
            _add_dense(np.ascontiguousarray(rows, np.float32), self.totals)


def summarise(totals_by_shard: Sequence[Any], rows: int) -> dict[str, Any]:
    totals = np.array(totals_by_shard)
    sums, squares, _, missing = totals.sum(axis=0)
    known = np.maximum(rows - missing, 1)
    mean, largest = sums / known, totals[:, _LARGEST].max(axis=0)
    deviation = np.sqrt(np.maximum(squares / known - mean**2, 0))
    deviation[np.abs(mean).astype(np.float32) == largest] = 0  # a constant, but for rounding in the sums
    statistics = {"mean": mean, "deviation": deviation, "largest": largest}
    rounded = {name: values.astype(np.float32).tolist() for name, values in statistics.items()}
    return rounded | {"missing": missing.astype(int).tolist()}
