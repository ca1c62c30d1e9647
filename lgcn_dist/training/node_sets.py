"""Sets of nodes as one bit a node, and a worker's part of them in chunks."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.distributed as dist

from lgcn_dist.graph.reader import GraphReader
from lgcn_dist.ops.jit import Bytes, Int32s, Out, kernel
from lgcn_dist.tables.splits import SPLITS
from lgcn_dist.tasks.task import chunks
from lgcn_dist.training.reports import Seat

EDGE_BYTES = 32  # of an edge's indices and weights
_WINDOW = 1 << 19  # nodes looked over at once


@kernel
def _add_nodes(members: Out[Bytes], nodes: Int32s) -> None:
    for node in nodes:
        members[node >> 3] |= 1 << (node & 7)


class NodeSets:
    def __init__(self, graph: GraphReader, seat: Seat, chunk_bytes: int) -> None:
        self._graph, self._seat, self._chunk_bytes = graph, seat, chunk_bytes

    def chunks(self, members: np.ndarray | None, node_bytes: int, edge_bytes: int) -> Iterator[np.ndarray]:
        """This worker's nodes that are among `members`, or all, in pieces of about equal memory."""
        for nodes in chunks(self._seat.share_of(self._graph.host_nodes), _WINDOW):
            if members is not None:
                nodes = nodes[members[nodes >> 3] >> (nodes & 7) & 1 == 1]
            costs = node_bytes + edge_bytes * self._graph.read_array("degree", nodes).astype(np.int64)
            cuts = np.flatnonzero(np.diff(costs.cumsum() // self._chunk_bytes)) + 1
            yield from filter(len, np.split(nodes, cuts))

    def within_reach(self, split: str, hops: int) -> list[np.ndarray]:
        """The nodes at most `hops` from the split's, then one hop less, down to none. All workers call it."""
        members = np.zeros(self._graph.manifest.nodes // 8 + 1, np.uint8)
        for nodes in self.chunks(None, EDGE_BYTES, 0):
            _add_nodes(members, nodes[self._graph.read_array("split", nodes) == SPLITS.index(split)])
        reached = [members]
        for _ in range(hops):
            members = members.copy()
            for nodes in self.chunks(reached[0], EDGE_BYTES, EDGE_BYTES):
                _add_nodes(members, self._graph.read_ragged("neighbors", nodes).values)
            if self._seat.workers > 1:
                dist.all_reduce(torch.from_numpy(members), dist.ReduceOp.BOR)
            reached.insert(0, members)
        return reached
