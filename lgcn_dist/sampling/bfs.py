"""Breadth-first sub-graphs under bounds on their nodes, frontier and fanout."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lgcn_dist.graph.reader import GraphReader
from lgcn_dist.ops.jit import Int32s, Int64s, Out, helper, kernel
from lgcn_dist.ops.random import derive_key, random_below
from lgcn_dist.ops.rows import Draw
from lgcn_dist.ops.simd import prefetch

_ABSENT = -1
_UNBOUNDED = 2**31
_AHEAD = 16


class Bounds(NamedTuple):
    fanouts: Sequence[int | None]  # one for each hop
    max_nodes: int | None = None
    max_frontier: int | None = None


class Subgraph(NamedTuple):
    """Nodes in order of distance from the seeds, and the in-edges of all but the farthest."""

    n_id: np.ndarray  # int32 node numbers
    within: list[int]  # within[d] nodes are at most d hops from a seed
    indptr: np.ndarray  # int64, within[-2] + 1
    indices: np.ndarray  # int32 places in n_id
    values: np.ndarray | None = None  # float32, a row for each edge

    def without(self, src: np.ndarray, dst: np.ndarray) -> "Subgraph":
        """Takes out the edges between these places, which are those of seeds."""
        if len(self.within) == 1:
            return self
        seeds = self.within[0]
        among_seeds = np.flatnonzero(self.indices[: self.indptr[seeds]] < seeds)
        rows = np.searchsorted(self.indptr, among_seeds, "right") - 1
        gone = among_seeds[
            np.isin(rows * seeds + self.indices[among_seeds], dst.astype(np.int64) * seeds + src)
        ]
        return self._replace(
            indptr=self.indptr - np.searchsorted(gone, self.indptr),
            indices=np.delete(self.indices, gone),
            values=None if self.values is None else np.delete(self.values, gone, axis=0),
        )


@helper
def _slot_of(node: int, shift: int) -> int:
    return int(np.int64(np.uint64(node) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(shift)))


@kernel
def _number(known: Int32s, neighbors: Int32s, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Appends the neighbours that are new to `known`, and gives each neighbour's place in the result."""
    most = min(most, len(known) + len(neighbors))
    bits = 4
    while 1 << bits < most + most // 2:
        bits += 1
    table = np.full((1 << bits, 2), _ABSENT, np.int32)  # open addressing: node, place
    nodes, places = np.empty(most, np.int32), np.empty(len(neighbors), np.int32)
    count = 0
    for numbering, batch in enumerate((known, neighbors)):
        for index in range(len(batch)):
            prefetch(table, 2 * _slot_of(batch[min(index + _AHEAD, len(batch) - 1)], 64 - bits))
            node = batch[index]
            slot = _slot_of(node, 64 - bits)
            while table[slot, 0] != node and table[slot, 0] != _ABSENT:
                slot = (slot + 1) & (len(table) - 1)
            if table[slot, 0] == _ABSENT:
                table[slot, 0], table[slot, 1], nodes[count] = node, count, node
                count += 1
            if numbering:
                places[index] = table[slot, 1]
    return nodes[:count], places


@kernel
def _choose(size: int, count: int, key: int) -> np.ndarray:
    """A uniform sample of `count` among `size`, as a mask."""
    chosen = np.zeros(size, np.bool_)
    for last in range(size - count, size):
        pick = random_below(key, last, last + 1)
        chosen[last if chosen[pick] else pick] = True
    return chosen


@kernel
def _keep_edges(offsets: Out[Int64s], places: Out[Int32s], new_places: Int32s) -> int:
    count, start = 0, 0
    for row in range(1, len(offsets)):
        for entry in range(start, offsets[row]):
            places[count] = new_places[places[entry]]
            count += places[count] != _ABSENT
        start, offsets[row] = offsets[row], count
    return count


def _search(
    graph: GraphReader, seeds: np.ndarray, bounds: Bounds, key: int, allowed: np.ndarray | None = None
) -> tuple[Subgraph, bool]:
    """Also tells whether a node was added after others had been passed over."""
    n_id, within, start = seeds, [len(seeds)], 0
    indptr, indices = [np.zeros(1, np.int64)], [np.empty(0, np.int32)]
    values = [np.empty((0, graph.manifest.edge_width), np.float32)]
    passed_over = may_be_nearer = False
    for hop, fanout in enumerate(bounds.fanouts):
        draw = Draw(fanout, derive_key(key, "fanout")) if fanout else None
        edges, edge_values = graph.read_edges(n_id[start:], draw)
        start = len(n_id)
        n_id, places = _number(n_id, edges.values, graph.manifest.nodes)

        room = min((bounds.max_nodes or _UNBOUNDED) - start, bounds.max_frontier or _UNBOUNDED)
        may_be_nearer |= passed_over and min(room, len(n_id) - start) > 0
        if allowed is not None or len(n_id) - start > room:
            if allowed is None:
                admitted = _choose(len(n_id) - start, room, derive_key(key, "frontier", hop))
            else:
                admitted = _number(allowed, n_id[start:], graph.manifest.nodes)[1] < len(allowed)
            kept = np.concatenate([np.ones(start, bool), admitted])
            new_places = np.where(kept, kept.cumsum(dtype=np.int32) - 1, _ABSENT)
            edge_values = None if edge_values is None else edge_values[kept[places]]
            n_id, places = n_id[kept], places[: _keep_edges(edges.offsets, places, new_places)]
            passed_over = True

        within.append(len(n_id))
        indptr.append(edges.offsets[1:] + sum(map(len, indices)))
        indices.append(places)
        values += [] if edge_values is None else [edge_values]
    joined = np.concatenate(values) if values[0].shape[1] else None
    return Subgraph(n_id, within, np.concatenate(indptr), np.concatenate(indices), joined), may_be_nearer


def bfs(graph: GraphReader, seeds: np.ndarray, bounds: Bounds, key: int = 0) -> Subgraph:
    """The sub-graph around distinct `seeds`. The cost follows the edges read, not the graph's size."""
    subgraph, may_be_nearer = _search(graph, seeds, bounds, key)
    if may_be_nearer:
        # A node passed over at one hop may have come in at a later one. A search confined to the chosen
        # nodes puts it at its true distance, with the edges that it then needs.
        subgraph, _ = _search(graph, seeds, bounds, key, allowed=subgraph.n_id)
    return subgraph
