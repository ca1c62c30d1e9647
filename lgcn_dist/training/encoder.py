"""Applies a model's preprocessing to the rows that a graph stores."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.graph.reader import GraphReader
from lgcn_dist.graph.sparse import to_dense, unpack
from lgcn_dist.nn.features import Features, SparseFeatures, SparseRows, append_columns
from lgcn_dist.ops.csr import Csr, new_tensor
from lgcn_dist.ops.gpu.memory import upload
from lgcn_dist.ops.jit import FloatRows, Floats, Int32s, Int64s, Out, kernel
from lgcn_dist.ops.rows import Column, Ragged, offsets_of
from lgcn_dist.ops.stored_rows import StoredRows
from lgcn_dist.tables.features import origins_of
from lgcn_dist.training.hot_rows import HotRows, Rows
from lgcn_dist.training.model_card import ModelCard

_UNSEEN = -1


@kernel
def _scale_dense(matrix: Out[FloatRows], shift: Floats, scale: Floats) -> None:
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            value = matrix[row, column]
            matrix[row, column] = (value - shift[column]) * scale[column] if value == value else np.float32(0)


@kernel
def _scale_sparse(columns: Int32s, values: Out[Floats], scale: Floats) -> None:
    for entry in range(len(values)):
        value = values[entry]
        values[entry] = value * scale[columns[entry]] if value == value else np.float32(0)


@kernel
def _normalise_rows(offsets: Int64s, values: Out[Floats]) -> None:
    for row in range(len(offsets) - 1):
        total = 0.0
        for entry in range(offsets[row], offsets[row + 1]):
            total += abs(values[entry])
        for entry in range(offsets[row], offsets[row + 1] if total else 0):
            values[entry] /= total


def features_of_degree(neighbors: Tensor) -> Tensor:
    return torch.stack([neighbors.log1p() / 2, (neighbors + 1).rsqrt()], 1)


class NodeInputs(NamedTuple):
    x: Features | None  # None for a model whose only input is its learned embedding
    degree: Tensor  # as in a Block
    neighbors: Tensor  # their number


class Encoder:
    def __init__(self, graph: GraphReader, card: ModelCard, device: torch.device) -> None:
        preprocessing, edges = card.preprocessing, card.edge_preprocessing
        self._manifest, self._card, self._by_row = graph.manifest, card, preprocessing.by_row
        self.device = device
        self.hot: HotRows | None = None
        self._degrees = ["degree", *["strength"] * graph.manifest.weighted]
        self.names = [*self._degrees, *graph.manifest.features.arrays]
        self._edge_shift = (edges.shift - origins_of(graph.manifest.edge_features.columns)).astype(np.float32)
        self._edge_scale = np.array(edges.scale, np.float32)
        origins = origins_of(graph.manifest.features.columns)  # already taken off the stored numbers
        self._shift = (np.array(preprocessing.shift) - origins).astype(np.float32)
        self._scale = np.array(preprocessing.scale, np.float32)
        self._nullable = np.array(preprocessing.nullable, np.int64)
        first = len(self._scale) + len(self._nullable)
        self._flag_of_column = np.full(len(self._scale), _UNSEEN, np.int32)
        self._flag_of_column[self._nullable] = np.arange(len(self._scale), first)
        self._flag_of_code = []  # for each category column; a null's code of -1 takes the last entry
        for known, stored in zip(
            preprocessing.vocabularies, graph.manifest.features.vocabularies, strict=True
        ):
            flags = {value: first + place for place, value in enumerate(known)}
            self._flag_of_code.append(np.array([*(flags.get(v, _UNSEEN) for v in stored), _UNSEEN], np.int32))
            first += len(known)

    @property
    def row_bytes(self) -> int:
        stays_sparse = self._manifest.features.sparse and not self._shift.any()
        stored = self._manifest.feature_bytes if stays_sparse else 4 * len(self._scale)
        return stored + 4 * (self._card.in_channels - self._card.preprocessing.width)

    @property
    def edge_bytes(self) -> int:
        """Of what `edges` gives."""
        features = self._manifest.edge_features.width * self._card.model.takes_edge_features
        return 4 * (self._manifest.weighted + features)

    def keep_on_device(self, graph: GraphReader, budget: int) -> HotRows:
        """Encodes as many nodes as fit in `budget` bytes, for all later reads of the graph's view."""
        flags = len(self._nullable) + len(self._flag_of_code)
        self.hot = HotRows(graph, self._encode, 8 + self.row_bytes + 16 * flags, budget, self.device)
        return self.hot

    def in_place(self, graph: GraphReader, nodes: np.ndarray | None = None) -> StoredRows | None:
        """The same numbers as `read(...).x`, where scaling the stored ones is all that it takes."""
        model, is_here = self._card.model, self.device.type == "cpu" and graph.holds_all and not self.hot
        adds_columns = (
            len(self._nullable) or self._flag_of_code or model.degree_features or model.node_embedding
        )
        if not is_here or adds_columns or self._by_row or "numbers" not in self.names:
            return None
        shards = [shard for shard in graph.mapped("numbers") if isinstance(shard, np.ndarray)]
        if not shards or shards[0].dtype != np.float32:
            return None
        return StoredRows(shards, self._shift, self._scale, nodes)

    def read(
        self, graph: GraphReader, nodes: np.ndarray, taken: np.ndarray | None = None, features: bool = True
    ) -> NodeInputs:
        """On the device. `taken` is the number and weight of the edges hidden from the first nodes."""
        is_hot = self.hot and self.hot.view == graph.view
        rows = self.hot.read(nodes) if self.hot and is_hot else self._encode(graph, nodes, features)
        degree, count, *dense = (part for part in rows if isinstance(part, Tensor))
        if taken is not None:
            lost, seeds = self._tensor(taken), len(taken)
            count = torch.cat([count[:seeds] - lost[:, 0], count[seeds:]])
            degree = torch.cat([(degree[:seeds] - lost[:, 1]).clamp(min=0), degree[seeds:]])
        x, sparse = dense[0] if dense else None, tuple(part for part in rows if isinstance(part, SparseRows))
        inputs = NodeInputs(SparseFeatures(x, sparse) if sparse else x, degree, count)
        if not self._card.model.degree_features:
            return inputs
        return inputs._replace(x=append_columns(inputs.x, features_of_degree(inputs.neighbors)))

    def edges(self, values: np.ndarray | None) -> tuple[Tensor | None, Tensor | None]:
        """The edges' weights as they are, and their features, among which is the weight, scaled."""
        weight = attr = None
        if values is not None and self._manifest.weighted:
            weight = self._tensor(values[:, -1].copy())
        if values is not None and self._card.model.takes_edge_features:
            _scale_dense(scaled := values.copy(), self._edge_shift, self._edge_scale)
            attr = self._tensor(scaled)
        return weight, attr

    def _encode(self, graph: GraphReader, nodes: np.ndarray, features: bool = True) -> list[Rows]:
        """The degrees, the numbers of neighbours, and the parts of the features."""
        names = self.names if features else self._degrees
        columns = dict(zip(names, graph.read(names, nodes), strict=True))
        count = self._tensor(np.asarray(columns["degree"]))
        degree = self._tensor(np.asarray(columns["strength"])) if "strength" in columns else count
        dense, sparse = [], list[SparseRows]()
        if (numbers := columns.get("numbers")) is not None:
            if isinstance(numbers, Ragged) and not self._shift.any():
                sparse += self._sparse_numbers(numbers)
            else:
                dense.append(self._dense_numbers(numbers, sparse))
        if isinstance(codes := columns.get("categories"), np.ndarray):
            sparse.append(
                self._flags(np.stack([flags[codes[:, i]] for i, flags in enumerate(self._flag_of_code)], 1))
            )
        return [degree, count, *dense, *sparse]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)

    def _rows(self, offsets: np.ndarray, columns: np.ndarray, values: np.ndarray) -> SparseRows:
        return SparseRows(Csr(self._tensor(offsets), self._tensor(columns)), self._tensor(values))

    def _flags(self, flags: np.ndarray) -> SparseRows:
        """Ones in the input columns that each row of `flags` names."""
        is_set = flags != _UNSEEN
        columns = flags[is_set]
        return self._rows(offsets_of(is_set.sum(axis=1)), columns, np.ones(len(columns), np.float32))

    def _dense_numbers(self, numbers: Column, sparse: list[SparseRows]) -> Tensor:
        matrix = to_dense(numbers, len(self._scale)) if isinstance(numbers, Ragged) else numbers
        if matrix.dtype != np.float32:
            matrix = new_tensor(matrix.shape).copy_(torch.from_numpy(matrix)).numpy()
        if len(self._nullable):
            missing = np.isnan(matrix[:, self._nullable])
            sparse.append(self._flags(np.where(missing, self._flag_of_column[self._nullable], _UNSEEN)))
        _scale_dense(matrix, self._shift, self._scale)
        if self._by_row:
            _normalise_rows(np.arange(len(matrix) + 1) * matrix.shape[1], matrix.reshape(-1))
        return self._tensor(matrix)

    def _sparse_numbers(self, numbers: Ragged) -> list[SparseRows]:
        columns, values = unpack(numbers.values)
        parts = []
        if len(self._nullable):
            flags = np.where(np.isnan(values), self._flag_of_column[columns], _UNSEEN)
            entries = np.flatnonzero(flags != _UNSEEN)
            ones = np.ones(len(entries), np.float32)
            parts.append(self._rows(np.searchsorted(entries, numbers.offsets), flags[entries], ones))
        _scale_sparse(columns, values, self._scale)
        if self._by_row:
            _normalise_rows(numbers.offsets, values)
        return [self._rows(numbers.offsets, columns, values), *parts]
