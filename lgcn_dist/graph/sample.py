"""Bounded samples of a prepared graph's nodes and edges, taken without fetching whole shards.

A shard's nodes are in the order of their keys, which are hashes of their ids. So the nodes with the lowest
keys are a uniform sample, they lie at the start of each shard, and are the same for any number of shards.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lgcn_dist.errors import InputError
from lgcn_dist.graph.manifest import PreparedGraph, in_view, shard_folder
from lgcn_dist.ops.rows import Column, Pick, Ragged, as_floats, gather
from lgcn_dist.tables.ids import keys_of
from lgcn_dist.tables.schema import hash_slots
from lgcn_dist.tables.splits import NO_SPLIT, TRAIN

SAMPLE_ROWS = 1 << 16
_SAMPLE_BYTES = 32 << 20
_FEWEST_ROWS = 256
_MOST_NODES_FOR_EDGES = 1 << 20
_HUB_SHARE = 32  # in a sample of a large graph's edges, no node has more than this fraction


@dataclass(frozen=True)
class NodeSample:
    """Rows in the order of their keys. docs/formats.md describes each stored array."""

    keys: np.ndarray
    columns: dict[str, Column]
    """`split`, `degree`, and those that the graph has of `label` and the features' arrays."""

    def __len__(self) -> int:
        return len(self.keys)


class _ShardStart:
    """Reads ranges of one shard's rows straight from its files, wherever they are."""

    def __init__(self, graph: PreparedGraph, index: int) -> None:
        self._graph, self._folder = graph.location, shard_folder(graph.location, index)
        self._info, self._hash_ids_as = graph.manifest.shards[index], graph.manifest.hash_ids_as

    def array(self, name: str, start: int, stop: int) -> np.ndarray:
        stored, file = self._info.arrays[name], self._folder / name
        size = np.dtype(stored.dtype).itemsize * math.prod(stored.shape[1:])
        first, end = start * size, stop * size
        try:
            with file.plain_errors():
                # By name, because s3fs takes a version before the range.
                content = file.fs.cat_file(file.path, start=first, end=end) if end > first else b""
        except FileNotFoundError:
            content = b""
        if len(content) != end - first:
            raise self._damaged(name)
        return np.frombuffer(content, stored.dtype).reshape(stop - start, *stored.shape[1:])

    def offsets(self, name: str, start: int, stop: int) -> np.ndarray:
        offsets = self.array(f"{name}.offsets", start, stop + 1)
        last = self._info.arrays[f"{name}.values"].shape[0]
        if (np.diff(offsets, prepend=0, append=last) < 0).any():  # kernels trust them
            raise self._damaged(f"{name}.offsets")
        return offsets

    def column(self, name: str, start: int, stop: int) -> Column:
        if name in self._info.arrays:
            return self.array(name, start, stop)
        offsets = self.offsets(name, start, stop)
        return Ragged(offsets - offsets[0], self.array(f"{name}.values", int(offsets[0]), int(offsets[-1])))

    def lowest_keys(self, share: float, at_once: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yields the keys that lie in the lowest `share` of all keys, in pieces, each with its first row."""
        step = min(at_once, math.ceil(1.1 * share * self._info.nodes) + _FEWEST_ROWS)
        for start in range(0, max(1, self._info.nodes), step):
            ids = self.column("id", start, min(start + step, self._info.nodes))
            if isinstance(ids, Ragged):
                buffers = [None, *map(pa.py_buffer, ids)]
                typed = pa.Array.from_buffers(pa.large_binary(), len(ids.offsets) - 1, buffers)
            else:
                typed = pa.array(ids)
            keys = keys_of(typed, self._hash_ids_as)
            count = int(np.count_nonzero(keys[:, 0] / 2.0**64 <= share))
            yield start, keys[:count, 0]
            if count < len(keys):
                return

    def _damaged(self, name: str) -> InputError:
        return InputError(
            f"{self._folder / name} is missing or damaged. Delete {self._graph} to have it prepared again."
        )


def _shards(graph: PreparedGraph) -> list[_ShardStart]:
    return [_ShardStart(graph, index) for index in range(len(graph.manifest.shards))]


def _rows_that_fit(rows: int, row_bytes: int) -> int:
    return min(rows, max(_FEWEST_ROWS, _SAMPLE_BYTES // row_bytes))


def _take(column: Column, rows: np.ndarray) -> Column:
    places = np.arange(len(rows), dtype=np.int32)
    return gather([Pick(column, rows.astype(np.int32), places)], places)


def _interleave(pieces: Sequence[Column], places: Sequence[np.ndarray]) -> Column:
    picks = [
        Pick(piece, np.arange(len(own), dtype=np.int32), own)
        for piece, own in zip(pieces, places, strict=True)
    ]
    return gather(picks, np.concatenate(places))


def sample_nodes(
    graph: PreparedGraph, rows: int = SAMPLE_ROWS, *, seen_only: bool = True, numbers: bool = True
) -> NodeSample:
    """Returns about `rows` nodes, or fewer of very wide ones. A smaller graph gives all its nodes.

    With `seen_only`, the nodes and the degrees are only those that training sees. Without `numbers`, the
    matrix of numbers is left out, so that more rows fit.
    """
    manifest = graph.manifest
    population = manifest.visible_nodes if seen_only else manifest.nodes
    rows = _rows_that_fit(rows, manifest.feature_bytes - (0 if numbers else manifest.features.number_bytes))
    names = ["split", *["label"] * (manifest.task == "node"), *manifest.features.arrays]
    stored = {name: name for name in names if numbers or name != "numbers"}
    stored["degree"] = in_view("degree", manifest.views[0] if seen_only else "all")

    keys, pieces = [], []
    for shard in _shards(graph):
        for start, found in shard.lowest_keys(rows / max(1, population), rows):
            piece = {name: shard.column(array, start, start + len(found)) for name, array in stored.items()}
            if population < manifest.nodes:
                # A held-out node without a label has no split either. But it has no edges that training sees.
                is_linked = (np.asarray(piece["degree"]) > 0) & (manifest.task == "node")
                seen = np.flatnonzero((piece["split"] == TRAIN) | ((piece["split"] == NO_SPLIT) & is_linked))
                found, piece = found[seen], {name: _take(column, seen) for name, column in piece.items()}
            keys.append(found)
            pieces.append(piece)
    all_keys = np.concatenate(keys)
    ranks = np.argsort(np.argsort(all_keys)).astype(np.int32)
    places = np.split(ranks, np.cumsum(list(map(len, keys)))[:-1])
    columns = {name: _interleave([piece[name] for piece in pieces], places) for name in stored}
    return NodeSample(np.sort(all_keys), columns)


class _EdgeRows(NamedTuple):
    """Where the edges of some consecutive nodes lie in a shard's array."""

    shard: _ShardStart
    keys: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray  # of the edges that may be taken
    is_seen: np.ndarray

    def read(self, name: str, last_key: np.uint64) -> Iterator[np.ndarray]:
        """Yields the values of the nodes up to `last_key`. A read ends only where a hub is cut short."""
        if not (count := int(np.count_nonzero(self.keys <= last_key))):
            return
        starts, stops = self.starts[:count], (self.starts + self.lengths)[:count]
        for nodes in np.split(np.arange(count), np.flatnonzero(stops[:-1] < starts[1:]) + 1):
            values = as_floats(
                self.shard.array(f"{name}.values", int(starts[nodes[0]]), int(stops[nodes[-1]]))
            )
            yield values[self.is_seen[nodes].repeat(self.lengths[nodes])]


def _last_key(found: Sequence[_EdgeRows], edges: int) -> np.uint64:
    """Returns the lowest key up to which the nodes have so many edges, or else the highest key."""
    keys = np.concatenate([own.keys for own in found])
    order = np.argsort(keys)
    totals = np.concatenate([own.lengths * own.is_seen for own in found])[order].cumsum()
    return keys[order[: int(np.searchsorted(totals, edges)) + 1]].max(initial=0)


def sample_edges(graph: PreparedGraph, rows: int = SAMPLE_ROWS, *, seen_only: bool = True) -> np.ndarray:
    """Returns the numbers among the values that `sample_edge_values` gives."""
    return sample_edge_values(graph, rows, seen_only=seen_only)[
        :, hash_slots(graph.manifest.edge_features.columns) :
    ]


def sample_edge_values(
    graph: PreparedGraph, rows: int = SAMPLE_ROWS, *, seen_only: bool = True
) -> np.ndarray:
    """Returns the stored values of up to about `rows` edges, as a float32 matrix in no particular order.

    They are the incoming edges of the nodes with the lowest keys, so an undirected edge may be there twice.
    """
    manifest, width = graph.manifest, graph.manifest.edge_width
    no_rows = np.empty((0, width), np.float32)
    if not width:
        return no_rows
    name = in_view("edge_values", manifest.views[0] if seen_only else "all")
    rows = _rows_that_fit(rows, 4 * width)
    # Twice the nodes that are needed on average, since most nodes have fewer edges than the average.
    share = min(
        2 * rows / max(1, manifest.stored_edges), _MOST_NODES_FOR_EDGES / max(1, manifest.visible_nodes)
    )
    most_of_a_node = rows if manifest.stored_edges <= rows else max(1, rows // _HUB_SHARE)

    found = []
    for shard in _shards(graph):
        for start, keys in shard.lowest_keys(share, _MOST_NODES_FOR_EDGES):
            offsets = shard.offsets(name, start, start + len(keys))
            starts, lengths = offsets[:-1], np.minimum(np.diff(offsets), most_of_a_node)
            if manifest.task == "graph" and seen_only:  # elsewhere, the view has only the seen edges
                is_seen = shard.array("split", start, start + len(keys)) == TRAIN
            else:
                is_seen = np.ones(len(keys), bool)
            found.append(_EdgeRows(shard, keys, starts, lengths, is_seen))
    last_key = _last_key(found, rows)
    return np.concatenate([no_rows, *(values for own in found for values in own.read(name, last_key))])
