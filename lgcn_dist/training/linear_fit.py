"""Fits a linear model to a bounded sample of training examples, with the penalty that validation picks."""

import operator
from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from lgcn_dist.graph.reader import GraphReader
from lgcn_dist.nn.features import Features, SparseFeatures
from lgcn_dist.nn.linear_models import LinearModel
from lgcn_dist.nn.network import Aggregated, ProjectingLayer
from lgcn_dist.ops.random import derive_key, permute
from lgcn_dist.ops.rows import Column
from lgcn_dist.sampling.bfs import Bounds, bfs
from lgcn_dist.tables.splits import SPLITS
from lgcn_dist.tasks.scores import Scores, merit
from lgcn_dist.tasks.task import LabelledTask, chunks
from lgcn_dist.training.encoder import Encoder
from lgcn_dist.training.lbfgs import minimise
from lgcn_dist.training.loader import Batch, Batcher

_SAMPLE_BYTES = 128 << 20  # of the inputs of one split
_FANOUT = 25  # where the whole graph does not fit in the sample
_ROWS_AT_ONCE = 1 << 20
_ITERATIONS = 30  # for each penalty, from the weights of the one before
# As multiples of an input's squared length, which makes them independent of the features' scale and number.
_PENALTIES = 25 * 0.2 ** np.arange(9)
_UNVALIDATED_PENALTIES = 4


class _Piece(NamedTuple):
    batch: Batch  # whose `x` has been through all that needs no weight
    labels: Column


def _tensors_of(x: Features | Aggregated | None) -> list[Tensor]:
    if isinstance(x, SparseFeatures):
        return [part for part in (x.dense, x.tail) if part is not None] + [part.values for part in x.sparse]
    return [part for part in (x if isinstance(x, Aggregated) else [x]) if part is not None]


def _mean_square(x: Features | Aggregated | None) -> float:
    """Returns the squared length of a node's own row, on average."""
    parts = _tensors_of(x.own if isinstance(x, Aggregated) else x)
    rows = x.sparse[0].csr.num_rows if isinstance(x, SparseFeatures) else len(parts[0])
    return sum(float(part.square().sum()) for part in parts) / max(1, rows) or 1.0


def sample_of_split(graph: GraphReader, task: LabelledTask, split: str, most: int) -> np.ndarray:
    """Returns up to `most` of a split's examples, drawn uniformly and in random order."""
    count, found = int(graph.bounds_of(task.splits)[-1]), list[np.ndarray]()
    for places in chunks(range(count), _ROWS_AT_ONCE):
        rows = permute(places.astype(np.int64), count, derive_key("sample", split)).astype(np.int32)
        found.append(rows[graph.read_array(task.splits, rows) == SPLITS.index(split)])
        if sum(map(len, found)) >= min(most, graph.manifest.split_size(split)):
            break
    return np.concatenate(found)[:most]


class LinearFit:
    """Holds the samples of both splits in memory while it fits `model` in place."""

    def __init__(
        self, graph: GraphReader, encoder: Encoder, task: LabelledTask, model: LinearModel, examples: int
    ) -> None:
        self._graph, self._encoder, self._task, self._model = graph, encoder, task, model
        self._train, self._val = list(self._read("train", examples)), list(self._read("val", examples // 4))
        self._parameters = list(model.parameters())
        self._is_weight = parameters_to_vector(
            torch.full_like(its, its.dim() - 1) for its in self._parameters
        )

    def _read(self, split: str, most: int) -> Iterator[_Piece]:
        graph = self._graph.seeing("train" if split == "train" else "val")
        manifest, task, (scaling, layer) = graph.manifest, self._task, self._model.stages
        batcher = Batcher(graph, self._encoder, task, self._model)
        examples, fanout, size = sample_of_split(graph, task, split, most), None, most
        whole = manifest.nodes * self._encoder.row_bytes + 8 * manifest.stored_edges * self._model.depth
        if whole > _SAMPLE_BYTES:
            fanout = _FANOUT
            neighbors = self._model.depth * min(fanout, manifest.stored_edges / manifest.nodes)
            nodes = (1 + neighbors) * manifest.nodes / graph.bounds_of(task.splits)[-1]
            size = max(1, int(_SAMPLE_BYTES / 4 / (nodes * (self._encoder.row_bytes + 8))))
        room = _SAMPLE_BYTES
        for start in range(0, len(examples), size):
            rows = np.sort(examples[start : start + size])
            seeds = task.seeds(rows, 0)
            batch = batcher.batch(seeds, bfs(graph, seeds.nodes, Bounds([fanout] * self._model.depth)))
            x = batch.x if isinstance(batch.x, Aggregated) else scaling(batch.x)
            if isinstance(layer, ProjectingLayer) and isinstance(x, Tensor):
                x = layer.aggregate(x, batch.blocks[0])
            if isinstance(x, Aggregated):  # the neighbours' rows can then be let go
                x, batch = Aggregated(*map(torch.clone, _tensors_of(x))), batch._replace(blocks=[])
            yield _Piece(batch._replace(x=x), task.labels_of(rows))
            room -= sum(part.nbytes for part in _tensors_of(x)) * (1 + isinstance(x, SparseFeatures))
            if room <= 0:
                return

    @torch.no_grad()
    def _set(self, point: Tensor) -> None:
        parts = point.split([parameter.numel() for parameter in self._parameters])
        for parameter, part in zip(self._parameters, parts, strict=True):
            parameter.copy_(part.view(parameter.shape))

    def _output(self, batch: Batch) -> Tensor:
        layer = self._model.stages[1]
        output = (
            layer(batch.x, batch.blocks[0] if batch.blocks else None) if self._model.depth else layer(batch.x)
        )
        return self._model.head(output, *batch.head_inputs)

    def _objective(self, penalty: float, point: Tensor) -> tuple[float, Tensor]:
        self._set(point)
        weights = point * self._is_weight
        value, gradient = penalty / 2 * float(weights @ weights), penalty * weights
        for batch, _ in self._train:
            loss = self._task.loss_sum(self._output(batch), batch.targets)
            gradient += torch.cat([part.reshape(-1) for part in torch.autograd.grad(loss, self._parameters)])
            value += float(loss.detach())
        return value, gradient

    @torch.no_grad()
    def _validate(self, point: Tensor, choices: dict[str, None]) -> Scores:
        self._set(point)
        tallies = (self._task.target.tally(labels, self._output(batch).cpu()) for batch, labels in self._val)
        return reduce(operator.add, tallies).scores(**choices)

    def run(self, metric: str, choices: dict[str, None]) -> None:
        """Lowers the penalty for as long as validation's metric or loss gains, and keeps the best weights."""
        best = point = parameters_to_vector(self._parameters).detach()
        scale, merits = _mean_square(self._train[0].batch.x), list[tuple[float, float]]()
        for penalty in _PENALTIES if self._val else _PENALTIES[:_UNVALIDATED_PENALTIES]:
            point = minimise(partial(self._objective, scale * float(penalty)), point, _ITERATIONS)
            if not self._val:
                best = point
                continue
            merits.append(merit(self._validate(point, choices), metric))
            if merits[-1] == max(merits):
                best = point
            if len(merits) > 1 and all(map(operator.le, merits[-1], merits[-2])):
                break
        self._set(best)
