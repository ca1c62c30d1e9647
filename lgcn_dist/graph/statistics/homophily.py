"""How alike the labels at the two ends of an edge are. Only edges between training nodes count."""

from typing import TypedDict

import numpy as np

from lgcn_dist.graph.arrays import map_array
from lgcn_dist.graph.build.numbering import chunks_of
from lgcn_dist.graph.manifest import Manifest
from lgcn_dist.graph.shard import Shard
from lgcn_dist.ops.jit import Bytes, DoubleRows, Doubles, Int32s, Int64s, Out, kernel
from lgcn_dist.ops.rows import Column, Ragged
from lgcn_dist.storage.scratch import Scratch
from lgcn_dist.tables.splits import TRAIN


class Homophily(TypedDict):
    edges: int
    same: float | None  # the share of a node's labels that its neighbour has too; None for a quantity
    chance: float | None  # that share if the same ends were joined at random
    adjusted: float  # 0 by chance, and 1 if ends always agree. For a quantity, their correlation


@kernel
def _add_classes(
    offsets: Int64s,
    neighbors: Int32s,
    first: int,
    is_train: Bytes,
    starts: Int64s,
    labels: Int32s,
    counts: Out[DoubleRows],
) -> int:
    """Counts each class at the destination, at the source, and at both. A node's labels are sorted."""
    edges = 0
    for node in range(first, first + len(offsets) - 1):
        if not is_train[node]:
            continue
        before = edges
        for other in neighbors[offsets[node - first] : offsets[node - first + 1]]:
            if is_train[other]:
                edges += 1
                own = starts[node]
                for place in range(starts[other], starts[other + 1]):
                    if labels[place] < 0:  # a flag that is unknown
                        continue
                    while own < starts[node + 1] and labels[own] < labels[place]:
                        own += 1
                    counts[1, labels[place]] += 1
                    counts[2, labels[place]] += own < starts[node + 1] and labels[own] == labels[place]
        for place in range(starts[node], starts[node + 1]):
            if labels[place] >= 0:
                counts[0, labels[place]] += edges - before
    return edges


@kernel
def _add_quantities(
    offsets: Int64s, neighbors: Int32s, first: int, is_train: Bytes, labels: Doubles, sums: Out[DoubleRows]
) -> None:
    """Sums the products of each two of 1, the destination's label and the source's."""
    for node in range(first, first + len(offsets) - 1):
        for other in neighbors[offsets[node - first] : offsets[node - first + 1]]:
            if is_train[node] and is_train[other]:
                terms = 1.0, labels[node], labels[other]
                for row in range(3):
                    for column in range(3):
                        sums[row, column] += terms[row] * terms[column]


class Likeness:
    """Takes every shard's labels, and then every shard's edges."""

    def __init__(self, manifest: Manifest, scratch: Scratch) -> None:
        self._info, self._directed, self._edges = manifest.labels, manifest.directed, 0
        nodes, kind = manifest.nodes, manifest.labels.kind
        array = "label.values" if kind == "multilabel" else "label"
        labels = sum(shard.rows(array) for shard in manifest.shards)
        scratch.require(13 * nodes + 4 * labels, "comparing the neighbours' labels")
        self._is_train = map_array(scratch.path / "is_train", np.uint8, (nodes,), "w+")
        self._starts = map_array(scratch.path / "starts", np.int64, (nodes + 1,), "w+")
        dtype = np.float64 if kind == "regression" else np.int32
        self._labels = map_array(scratch.path / "labels", dtype, (labels,), "w+")
        self._sums = np.zeros((3, 3 if kind == "regression" else len(manifest.labels.classes)))

    def add_labels(self, shard: Shard) -> None:
        splits, labels = np.asarray(shard.column("split")), shard.column("label")
        for chunk in chunks_of(len(splits)):
            own = slice(chunk.start, min(chunk.stop, len(splits)))
            first, stop = shard.start + own.start, shard.start + own.stop
            self._is_train[first:stop] = splits[own] == TRAIN
            offsets, values = self._rows(labels, own)
            self._starts[first : stop + 1] = self._starts[first] + offsets
            self._labels[self._starts[first] : self._starts[stop]] = values

    def _rows(self, labels: Column, rows: slice) -> Ragged:
        if isinstance(labels, Ragged):
            offsets = labels.offsets[rows.start : rows.stop + 1]
            return Ragged(offsets - offsets[0], labels.values[offsets[0] : offsets[-1]])
        spread = self._info.spreads.get("plain")  # uncentred, large labels would drown their variation
        return Ragged(np.arange(rows.stop - rows.start + 1), labels[rows] - (spread.mean if spread else 0))

    def add_edges(self, edges: Ragged, first: int) -> None:
        if self._info.kind == "regression":
            _add_quantities(*edges, first, self._is_train, self._labels, self._sums)
            self._edges = int(self._sums[0, 0])
        else:
            self._edges += _add_classes(*edges, first, self._is_train, self._starts, self._labels, self._sums)

    def homophily(self) -> Homophily | None:
        """None where it is undefined: without such edges, or where their labels never vary."""
        if not self._edges:
            return None
        edges, means = self._edges // (2 - self._directed), self._sums / self._edges
        if self._info.kind == "regression":
            (own, both), (_, other) = means[1:, 1:] - np.outer(means[0, 1:], means[0, 1:])
            if min(own, other) <= 1e-12 * means[1:, 1:].max():
                return None
            return Homophily(edges=edges, same=None, chance=None, adjusted=float(both / (own * other) ** 0.5))
        own, other, both = means
        if own @ other == own.sum():
            return None
        same, chance = float(both.sum() / own.sum()), float(own @ other / own.sum())
        return Homophily(edges=edges, same=same, chance=chance, adjusted=(same - chance) / (1 - chance))
