"""Applies a model's preprocessing to the stored features of nodes or of edges, in numpy."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch

from lgcn_dist.graph.manifest import FeatureInfo, token_array
from lgcn_dist.graph.sparse import take_columns, to_dense, unpack
from lgcn_dist.ops.csr import new_tensor
from lgcn_dist.ops.jit import FloatRows, Floats, Int32Rows, Int32s, Int64s, Out, kernel
from lgcn_dist.ops.rows import Column, Ragged, offsets_of
from lgcn_dist.tables.features import origins_of, split_slots
from lgcn_dist.tables.tokens import MOST_OF_AN_EDGE, hashes_of
from lgcn_dist.training.curves import NO_FLAG, Curves
from lgcn_dist.training.cycles import cycle_flags
from lgcn_dist.training.preprocessing import Preprocessing
from lgcn_dist.training.token_inputs import Entries, TokenInputs, TokenLookup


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


_Rows = Mapping[str, Column]


def _listed_hashes(place: int, vocabulary: list[str]) -> Callable[[_Rows], Ragged]:
    hashes = hashes_of(vocabulary)

    def of_rows(columns: _Rows) -> Ragged:
        codes = np.asarray(columns["categories"])[:, place]
        return Ragged(offsets_of(codes >= 0), hashes[codes[codes >= 0]])

    return of_rows


def _stored_hashes(place: int) -> Callable[[_Rows], Ragged]:
    return lambda columns: Ragged(*columns[token_array(place)])


class _Names:
    """Encodes the columns without numbers. A model may list categories that a graph hashes, or not."""

    def __init__(self, fitted: Preprocessing, stored: FeatureInfo) -> None:
        self._by_code: list[tuple[int, np.ndarray]] = []  # a null's code of -1 takes the last flag
        self._by_hash: list[tuple[Callable[[_Rows], Ragged], TokenLookup]] = []
        starts = offsets_of(fitted.group_sizes)[:-1].tolist()
        listed = zip(fitted.vocabularies, starts[2:], strict=False)
        hashed = zip(fitted.tokens, starts[len(starts) - len(fitted.tokens) :], strict=True)
        stored_lists = enumerate(stored.vocabularies)
        places = [place for place, column in enumerate(stored.columns) if not column.width]
        for column, place in zip((own for own in fitted.columns if not own.width), places, strict=True):
            if stored.columns[place].is_hashed:
                if column.is_hashed:
                    tokens, first = next(hashed)
                else:
                    known, first = next(listed)
                    tokens = TokenInputs(buckets=0, known=hashes_of(known).tolist())
                self._by_hash.append((_stored_hashes(place), TokenLookup(tokens, first)))
            elif column.is_hashed:
                self._by_hash.append((_listed_hashes(*next(stored_lists)), TokenLookup(*next(hashed))))
            else:
                (known, first), (place_of_codes, values) = next(listed), next(stored_lists)
                flags = {value: flag for flag, value in enumerate(known, first)}
                table = np.array([*(flags.get(value, NO_FLAG) for value in values), NO_FLAG], np.int32)
                self._by_code.append((place_of_codes, table))

    def encode(self, columns: _Rows) -> Iterator[Entries]:
        if self._by_code:
            codes = np.asarray(columns["categories"])
            yield _entries(np.stack([flags[codes[:, place]] for place, flags in self._by_code], 1))
        for hashes_in, lookup in self._by_hash:
            yield lookup.entries(hashes_in(columns))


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
        self._stored, self._names = stored, _Names(fitted, stored)
        first += sum(map(len, fitted.vocabularies))
        self._curves = Curves(fitted.curves, origins, first)
        self._first_of_cycles = first + sum(curve.flags for curve in fitted.curves)
        self._dates = np.array([cycle.column for cycle in fitted.cycles], np.int64)
        self._is_linear = self.width == len(self.scale) and not (
            fitted.by_row or fitted.damps or fitted.curves
        )
        self._may_clip = bool(
            ((np.array(stored.largest) + np.abs(self.shift)) * self.scale > self._limit).any()
        )

    @property
    def flags_of_a_row(self) -> int:
        """The most flags that a row's numbers set."""
        return len(self._nullable) + len(self._dates) + self._curves.flags_of_a_row

    def only_scales(self, has_hidden_rows: bool) -> bool:
        """Whether `(numbers - shift) * scale` is all the encoding. The range of hidden rows is not known."""
        return self._is_linear and not (self._fitted.limit and (has_hidden_rows or self._may_clip))

    def encode(self, columns: _Rows) -> Encoded:
        """Takes rows of the stored arrays by name, and may overwrite them."""
        dense, sparse = None, list[Entries]()
        if isinstance(numbers := columns.get("numbers"), Ragged) and self.stays_sparse:
            sparse = self._sparse_numbers(numbers)
        elif numbers is not None:
            dense, sparse = self._dense_numbers(numbers)
        return Encoded(dense, [*sparse, *self._names.encode(columns)])

    def encode_edges(self, values: np.ndarray) -> np.ndarray:
        """Takes the edges' stored values, and returns their inputs as a dense matrix."""
        tokens, numbers = split_slots(values, self._stored.columns, MOST_OF_AN_EDGE)
        columns = dict[str, Column](zip(self._stored.token_arrays, tokens, strict=True))
        dense, sparse = self.encode(columns | {"numbers": numbers.copy()})
        assert dense is not None
        matrix = np.pad(dense, ((0, 0), (0, self.width - dense.shape[1]))) if sparse else dense
        for offsets, inputs, weights in sparse:
            matrix[Ragged(offsets, inputs).row_of_values(), inputs] = weights
        return matrix

    def _cycles(self, days: np.ndarray) -> Entries:
        return _entries(cycle_flags(self._fitted.cycles, days, self._first_of_cycles))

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
        if fitted.cycles:
            parts.append(self._cycles(matrix[:, self._dates]))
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
        if fitted.cycles:
            dates, places = np.unique(self._dates, return_inverse=True)
            parts.append(self._cycles(take_columns(numbers, dates, len(self.scale))[:, places]))
        if fitted.curves:
            curved = take_columns(numbers, self._curves.columns, len(self.scale))
            parts += self._follow_curves(curved)
            parts.append(_entries(np.broadcast_to(self._curves.columns, curved.shape), curved))
        return parts
