"""Connected components by union-find, with the edges' directions ignored."""

import numpy as np

from lgcn_dist.graph.arrays import map_array
from lgcn_dist.graph.build.numbering import chunks_of
from lgcn_dist.graph.statistics.distribution import Distribution, Histogram
from lgcn_dist.ops.jit import Int32s, Int64s, Out, helper, kernel
from lgcn_dist.ops.rows import Ragged
from lgcn_dist.storage.scratch import Scratch


@helper
def _root(parents: np.ndarray, node: int) -> int:
    while parents[node] >= 0:
        if parents[parents[node]] >= 0:
            parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _join(offsets: Int64s, neighbors: Int32s, first: int, parents: Out[Int32s]) -> None:
    for row in range(len(offsets) - 1):
        own = _root(parents, first + row)
        for edge in range(offsets[row], offsets[row + 1]):
            other = _root(parents, neighbors[edge])
            if other != own:
                if parents[other] < parents[own]:
                    own, other = other, own
                parents[own] += parents[other]
                parents[other] = own


class Components:
    def __init__(self, nodes: int, scratch: Scratch) -> None:
        # A root holds minus the size of its component.
        self._parents = map_array(scratch.path / "parents", np.int32, (nodes,), "w+")
        self._parents.fill(-1)

    def add(self, edges: Ragged, first: int) -> None:
        """`edges` has the neighbours of the nodes from `first` on."""
        _join(*edges, first, self._parents)

    def sizes(self) -> Distribution:
        sizes = Histogram()
        for chunk in chunks_of(len(self._parents)):
            parents = self._parents[chunk]
            sizes.add(-parents[parents < 0])
        return sizes.summary()
