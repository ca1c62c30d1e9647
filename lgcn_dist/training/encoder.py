"""Applies a model's preprocessing to the rows that a graph stores."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.graph.reader import GraphReader
from lgcn_dist.nn.features import Features, SparseFeatures, SparseRows, append_columns
from lgcn_dist.ops.csr import Csr
from lgcn_dist.ops.gpu.memory import upload
from lgcn_dist.ops.stored_rows import StoredRows
from lgcn_dist.training.feature_encoder import FeatureEncoder
from lgcn_dist.training.hot_rows import HotRows, Rows
from lgcn_dist.training.model_card import ModelCard


def features_of_degree(neighbors: Tensor) -> Tensor:
    return torch.stack([neighbors.log1p() / 2, (neighbors + 1).rsqrt()], 1)


class NodeInputs(NamedTuple):
    x: Features | None  # None for a model whose only input is its learned embedding
    degree: Tensor  # as in a Block
    neighbors: Tensor  # their number


class Encoder:
    def __init__(self, graph: GraphReader, card: ModelCard, device: torch.device) -> None:
        self._manifest, self._card = graph.manifest, card
        self.device = device
        self.hot: HotRows | None = None
        self._degrees = ["degree", *["strength"] * graph.manifest.weighted]
        self.names = [*self._degrees, *graph.manifest.features.arrays]
        self._nodes = FeatureEncoder(card.preprocessing, graph.manifest.features)
        self._edges = FeatureEncoder(card.edge_preprocessing.for_edges(), graph.manifest.edge_features)

    @property
    def row_bytes(self) -> int:
        """What a node's encoded features take, on average."""
        stored, features = self._manifest.feature_bytes, self._manifest.features
        if not self._nodes.stays_sparse:
            stored += 4 * features.width - features.number_bytes
        added = self._card.in_channels - self._card.preprocessing.width
        return stored + 16 * self._nodes.flags_of_a_row + 4 * added

    @property
    def edge_bytes(self) -> int:
        """Of what `edges` gives."""
        features = self._edges.width * self._card.model.takes_edge_features
        return 4 * (self._manifest.weighted + features)

    def keep_on_device(self, graph: GraphReader, budget: int) -> HotRows:
        """Encodes as many nodes as fit in `budget` bytes, for all later reads of the graph's view."""
        self.hot = HotRows(graph, self._encode, 8 + self.row_bytes, budget, self.device)
        return self.hot

    def in_place(self, graph: GraphReader, nodes: np.ndarray | None = None) -> StoredRows | None:
        """The same numbers as `read(...).x`, where scaling the stored ones is all that it takes."""
        model, is_here = self._card.model, self.device.type == "cpu" and graph.holds_all and not self.hot
        if not is_here or model.degree_features or model.node_embedding or "numbers" not in self.names:
            return None
        if not self._nodes.only_scales(
            graph.view != "train" and self._manifest.visible_nodes < self._manifest.nodes
        ):
            return None
        shards = [shard for shard in graph.mapped("numbers") if isinstance(shard, np.ndarray)]
        if not shards or shards[0].dtype != np.float32:
            return None
        return StoredRows(shards, self._nodes.shift, self._nodes.scale, nodes)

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
            attr = self._tensor(self._edges.encode_edges(values))
        return weight, attr

    def _encode(self, graph: GraphReader, nodes: np.ndarray, features: bool = True) -> list[Rows]:
        """The degrees, the numbers of neighbours, and the parts of the features."""
        names = self.names if features else self._degrees
        columns = dict(zip(names, graph.read(names, nodes), strict=True))
        count = self._tensor(np.asarray(columns["degree"]))
        degree = self._tensor(np.asarray(columns["strength"])) if "strength" in columns else count
        dense, sparse = self._nodes.encode(columns)
        parts: list[Rows] = [] if dense is None else [self._tensor(dense)]
        for offsets, inputs, values in sparse:
            parts.append(SparseRows(Csr(self._tensor(offsets), self._tensor(inputs)), self._tensor(values)))
        return [degree, count, *parts]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)
