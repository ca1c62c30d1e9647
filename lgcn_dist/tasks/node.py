"""Node classification."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lgcn_dist.graph.manifest import TRAINING_NODES, Label
from lgcn_dist.graph.reader import GraphReader
from lgcn_dist.tables.ids import keys_of, read_ids
from lgcn_dist.tables.predictions import vectors
from lgcn_dist.tables.values import given_back
from lgcn_dist.tasks.scores import ClassCounts

_KEYS_AT_ONCE = 1 << 22


class NodeClassification:
    def __init__(self, graph: GraphReader, classes: Sequence[Label], label_type: str) -> None:
        self._graph = graph
        self._classes = given_back(pa.array(classes), label_type)
        # The graph's other classes are numbered after the model's, so they are never predicted.
        numbers = {label: number for number, label in enumerate(classes)}
        in_graph = graph.manifest.labels.classes
        self._numbers = np.array([numbers.setdefault(label, len(numbers)) for label in in_graph], np.int64)
        self._num_scored = len(numbers)

    def targets(self, nodes: np.ndarray) -> Tensor:
        return torch.from_numpy(self._numbers[self._graph.read_array("label", nodes)])

    def keys(self, nodes: np.ndarray) -> np.ndarray:
        """The same for a node in every graph."""
        return keys_of(read_ids(self._graph.ids(nodes), "id"))[:, 0]

    def training_keys(self, rank: int, workers: int) -> Iterator[np.ndarray]:
        count = self._graph.manifest.split_size("train")
        for start in range(rank * _KEYS_AT_ONCE, count, workers * _KEYS_AT_ONCE):
            places = np.arange(start, min(start + _KEYS_AT_ONCE, count), dtype=np.int32)
            yield self.keys(self._graph.read_array(TRAINING_NODES, places))

    def loss_sum(self, logits: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(logits.float(), targets, reduction="sum")

    def count(self, nodes: np.ndarray, logits: Tensor) -> ClassCounts:
        targets = self.targets(nodes)
        known = targets < len(self._classes)
        losses = cross_entropy(logits[known], targets[known], reduction="none")
        return ClassCounts.of(targets.numpy(), logits.argmax(1).numpy(), losses.numpy(), self._num_scored)

    def prediction_columns(self, logits: Tensor) -> dict[str, pa.Array]:
        return {
            "prediction": self._classes.take(logits.argmax(1).numpy()),
            "probabilities": vectors(logits.softmax(1).numpy()),
        }
