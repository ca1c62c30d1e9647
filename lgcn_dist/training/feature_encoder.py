"""Applies a model's preprocessing to the stored features of nodes or of edges, in numpy."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from lgcn_dist.graph.manifest import FeatureInfo
from lgcn_dist.graph.sparse import take_columns, to_dense, unpack
from lgcn_dist.ops.csr import new_tensor
from lgcn_dist.ops.jit import FloatRows, Floats, Int32Rows, Int32s, Int64s, Out, kernel
from lgcn_dist.ops.rows import Column, Ragged
from lgcn_dist.tables.features import origins_of
from lgcn_dist.training.curves import NO_FLAG, Curves
from lgcn_dist.training.preprocessing import Preprocessing


class Entries(NamedTuple):
    """Sparse rows, whose `inputs` are columns of the model's whole input."""

    offsets: np.ndarray
    inputs: np.ndarray
    values: np.ndarray


class Encoded(NamedTuple):
    """The sum of the sparse parts, plus `dense` in the first columns."""

    dense: np.ndarray | None
    sparse: list[Entries]


@kernel
def _scale_dense(matrix: Out[FloatRows], shift: Floats, scale: Floats, limit: float) -> None:
    most = np.float32(limit)
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            value = (matrix[row, column] - shift[column]) * scale[column]
            matrix[row, column] = min(max(value, -most), most) if value == value else np.float32(0)


@kernel
def _scale_sparse(columns: Int32s, values: Out[Floats], scale: Floats) -> None:
    for entry in range(len(values)):
        value = values[entry]
        values[entry] = value * scale[columns[entry]] if value == value else np.float32(0)


@kernel
def _damp(values: Out[Floats], limit: float) -> None:
    for entry in range(len(values)):
        magnitude = abs(values[entry])
        if magnitude != 0 and magnitude != 1:  # these stay as they are, and are most of a bag of words
            values[entry] = np.copysign(min(np.log2(np.float32(1) + magnitude), limit), values[entry])


@kernel
def _normalise_rows(offsets: Int64s, values: Out[Floats]) -> None:
    for row in range(len(offsets) - 1):
        total = 0.0
        for entry in range(offsets[row], offsets[row + 1]):
            total += abs(values[entry])
        for entry in range(offsets[row], offsets[row + 1] if total else 0):
            values[entry] /= total


@kernel
def _compact(flags: Int32Rows, weights: FloatRows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    offsets, count = np.zeros(len(flags) + 1, np.int64), 0
    inputs, values = np.empty(flags.size, np.int32), np.empty(flags.size, np.float32)
    for row in range(len(flags)):
        for slot in range(flags.shape[1]):
            inputs[count], values[count] = flags[row, slot], weights[row, slot]
            count += flags[row, slot] != NO_FLAG
        offsets[row + 1] = count
    return offsets, inputs[:count], values[:count]


def _entries(flags: np.ndarray, weights: np.ndarray | None = None) -> Entries:
    """Puts `weights`, or ones, in the inputs that each row of `flags` names."""
    weights = np.ones(flags.shape, np.float32) if weights is None else weights
    return Entries(*_compact(np.ascontiguousarray(flags, np.int32), weights))


class FeatureEncoder:
    """`fitted` may come from another graph than the one that `stored` describes."""

    def __init__(self, fitted: Preprocessing, stored: FeatureInfo) -> None:
        self._fitted, self._limit = fitted, fitted.limit or np.inf
        origins = origins_of(stored.columns)  # already taken off the stored numbers
        self.width = fitted.width
        self.scale = np.array(fitted.scale, np.float32)
        self.shift = (np.array(fitted.shift) - origins).astype(np.float32)
        if fitted.limit:
            self.shift[self.scale == 0] = 0  # so that a dense column among sparse ones leaves them sparse
        self.stays_sparse = stored.sparse and not self.shift.any()
        self._nullable = np.array(fitted.nullable, np.int64)
        first = len(self.scale) + len(self._nullable)
        self._flag_of_column = np.full(len(self.scale), NO_FLAG, np.int32)
        self._flag_of_column[self._nullable] = np.arange(len(self.scale), first)
        self._flag_of_code = []  # for each category column; a null's code of -1 takes the last entry
        for known, values in zip(fitted.vocabularies, stored.vocabularies, strict=True):
            flags = {value: first + place for place, value in enumerate(known)}
            self._flag_of_code.append(np.array([*(flags.get(v, NO_FLAG) for v in values), NO_FLAG], np.int32))
            first += len(known)
        self._curves = Curves(fitted.curves, origins, first)
        self._is_linear = self.width == len(self.scale) and not (
            fitted.by_row or fitted.damps or fitted.curves
        )
        self._may_clip = bool(
            ((np.array(stored.largest) + np.abs(self.shift)) * self.scale > self._limit).any()
        )

    @property
    def flags_of_a_row(self) -> int:
        """The most sparse entries that a row has beside its numbers."""
        return len(self._nullable) + len(self._flag_of_code) + self._curves.flags_of_a_row

    def only_scales(self, has_hidden_rows: bool) -> bool:
        """Whether `(numbers - shift) * scale` is all the encoding. The range of hidden rows is not known."""
        return self._is_linear and not (self._fitted.limit and (has_hidden_rows or self._may_clip))

    def encode(self, columns: Mapping[str, Column]) -> Encoded:
        """Takes rows of the stored arrays by name, and may overwrite them."""
        dense, sparse = None, list[Entries]()
        if isinstance(numbers := columns.get("numbers"), Ragged) and self.stays_sparse:
            sparse = self._sparse_numbers(numbers)
        elif numbers is not None:
            dense, sparse = self._dense_numbers(numbers)
        if isinstance(codes := columns.get("categories"), np.ndarray):
            sparse.append(_entries(np.stack([of[codes[:, i]] for i, of in enumerate(self._flag_of_code)], 1)))
        return Encoded(dense, sparse)

    def _follow_curves(self, numbers: np.ndarray) -> list[Entries]:
        flags, weights = self._curves.follow(numbers)
        return [_entries(flags, weights)] if self._curves.flags_of_a_row else []

    def _dense_numbers(self, numbers: Column) -> Encoded:
        fitted, parts = self._fitted, []
        matrix = to_dense(numbers, len(self.scale)) if isinstance(numbers, Ragged) else numbers
        if matrix.dtype != np.float32:
            matrix = new_tensor(matrix.shape).copy_(torch.from_numpy(matrix)).numpy()
        if len(self._nullable):
            missing = np.isnan(matrix[:, self._nullable])
            parts.append(_entries(np.where(missing, self._flag_of_column[self._nullable], NO_FLAG)))
        curved = matrix.take(self._curves.columns, axis=1)
        _scale_dense(matrix, self.shift, self.scale, np.inf if fitted.damps else self._limit)
        if fitted.damps:
            _damp(matrix.reshape(-1), self._limit)
        if fitted.by_row:
            _normalise_rows(np.arange(len(matrix) + 1) * matrix.shape[1], matrix.reshape(-1))
        if fitted.curves:
            parts += self._follow_curves(curved)
            matrix[:, self._curves.columns] = curved
        return Encoded(matrix, parts)

    def _sparse_numbers(self, numbers: Ragged) -> list[Entries]:
        fitted, (columns, values) = self._fitted, unpack(numbers.values)
        parts = [Entries(numbers.offsets, columns, values)]
        if len(self._nullable):
            flags = np.where(np.isnan(values), self._flag_of_column[columns], NO_FLAG)
            entries = np.flatnonzero(flags != NO_FLAG)
            ones = np.ones(len(entries), np.float32)
            parts.append(Entries(np.searchsorted(entries, numbers.offsets), flags[entries], ones))
        _scale_sparse(columns, values, self.scale)
        if fitted.damps:
            _damp(values, self._limit)
        elif fitted.limit:
            values.clip(-fitted.limit, fitted.limit, out=values)
        if fitted.by_row:
            _normalise_rows(numbers.offsets, values)
        if fitted.curves:
            curved = take_columns(numbers, self._curves.columns, len(self.scale))
            parts += self._follow_curves(curved)
            parts.append(_entries(np.broadcast_to(self._curves.columns, curved.shape), curved))
        return parts
