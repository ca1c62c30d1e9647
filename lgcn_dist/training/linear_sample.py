"""A bounded sample of one split's examples, held in memory as the inputs of a linear model."""

import operator
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lgcn_dist.graph.manifest import View
from lgcn_dist.graph.reader import GraphReader
from lgcn_dist.nn.features import Features, SparseFeatures
from lgcn_dist.nn.linear_models import LinearModel
from lgcn_dist.nn.network import Aggregated, ProjectingLayer
from lgcn_dist.ops.random import derive_key, permute
from lgcn_dist.ops.rows import Column
from lgcn_dist.sampling.bfs import Bounds, bfs
from lgcn_dist.tables.splits import SPLITS
from lgcn_dist.tasks.scores import Tally
from lgcn_dist.tasks.task import NO_ROWS, LabelledTask, chunks
from lgcn_dist.training.encoder import Encoder
from lgcn_dist.training.loader import Batch, Batcher

_SAMPLE_BYTES = 128 << 20
_FANOUT = 25  # where the whole graph does not fit in the sample
_ROWS_AT_ONCE = 1 << 18
_VIEWS: dict[str, View] = {"train": "train", "val": "val", "test": "all"}


class Piece(NamedTuple):
    batch: Batch  # whose `x` has been through all that needs no weight
    labels: Column


def _tensors_of(x: Features | Aggregated | None) -> list[Tensor]:
    if isinstance(x, SparseFeatures):
        return [part for part in (x.dense, x.tail) if part is not None] + [part.values for part in x.sparse]
    return [part for part in (x if isinstance(x, Aggregated) else [x]) if part is not None]


def _draw(graph: GraphReader, task: LabelledTask, split: str, most: int) -> np.ndarray:
    """Returns up to `most` of a split's examples, drawn uniformly and in random order."""
    count, found = int(graph.bounds_of(task.splits)[-1]), [NO_ROWS]
    for places in chunks(range(count), _ROWS_AT_ONCE):
        if sum(map(len, found)) >= min(most, graph.manifest.split_size(split)):
            break
        rows = permute(places.astype(np.int64), count, derive_key("sample", split)).astype(np.int32)
        found.append(rows[graph.read_array(task.splits, rows) == SPLITS.index(split)])
    return np.concatenate(found)[:most]


class LinearSample:
    def __init__(
        self,
        graph: GraphReader,
        encoder: Encoder,
        task: LabelledTask,
        model: LinearModel,
        split: str,
        most: int,
    ) -> None:
        self._model, self._task = model, task
        graph = graph.seeing(_VIEWS[split])
        self.pieces = list(self._read(graph, encoder, _draw(graph, task, split, most)))

    def _read(self, graph: GraphReader, encoder: Encoder, examples: np.ndarray) -> Iterator[Piece]:
        manifest, task, depth = graph.manifest, self._task, self._model.depth
        fanout, size = None, max(1, len(examples))
        if manifest.nodes * encoder.row_bytes + 8 * manifest.stored_edges * depth > _SAMPLE_BYTES:
            fanout = _FANOUT
            neighbors = depth * min(fanout, manifest.stored_edges / manifest.nodes)
            nodes = (1 + neighbors) * manifest.nodes / graph.bounds_of(task.splits)[-1]
            size = max(1, int(_SAMPLE_BYTES / 4 / (nodes * (encoder.row_bytes + 8))))
        batcher, room = Batcher(graph, encoder, task, self._model), _SAMPLE_BYTES
        for start in range(0, len(examples), size):
            rows = np.sort(examples[start : start + size])
            seeds = task.seeds(rows, 0)
            batch = self._reduced(batcher.batch(seeds, bfs(graph, seeds.nodes, Bounds([fanout] * depth))))
            yield Piece(batch, task.labels_of(rows))
            # A sparse value comes with its column.
            room -= sum(part.nbytes for part in _tensors_of(batch.x)) * (
                1 + isinstance(batch.x, SparseFeatures)
            )
            if room <= 0:
                return

    def _reduced(self, batch: Batch) -> Batch:
        """Dense neighbours are averaged once and let go. A mean of sparse ones would outgrow them."""
        scaling, layer = self._model.stages
        x = batch.x if isinstance(batch.x, Aggregated) else scaling(batch.x)
        if isinstance(layer, ProjectingLayer) and isinstance(x, Tensor):
            x = layer.aggregate(x, batch.blocks[0])
        if isinstance(x, Aggregated):
            return batch._replace(x=Aggregated(*map(torch.clone, _tensors_of(x))), blocks=[])
        return batch._replace(x=x)

    @property
    def mean_square(self) -> float:
        """The squared length of a node's own row, on average."""
        x = self.pieces[0].batch.x
        parts = _tensors_of(x.own if isinstance(x, Aggregated) else x)
        rows = x.sparse[0].csr.num_rows if isinstance(x, SparseFeatures) else len(parts[0])
        return sum(float(part.square().sum()) for part in parts) / max(1, rows) or 1.0

    def output(self, batch: Batch) -> Tensor:
        block = [batch.blocks[0] if batch.blocks else None] * self._model.depth
        return self._model.head(self._model.stages[1](batch.x, *block), *batch.head_inputs)

    @torch.no_grad()
    def tally(self) -> Tally:
        """Returns the counts of the model as it is now."""
        target = self._task.target
        tallies = (target.tally(labels, self.output(batch).cpu()) for batch, labels in self.pieces)
        return reduce(operator.add, tallies, target.tally(self._task.labels_of(NO_ROWS), target.no_output()))
