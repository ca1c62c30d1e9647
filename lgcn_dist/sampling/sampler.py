"""Draws the sub-graph around any seeds. It keeps no state, so any sampler can draw any batch."""

from contextlib import ExitStack, closing

import numpy as np

from lgcn_dist.graph.reader import GraphAccess, GraphReader
from lgcn_dist.ops.memory import reusing_freed_memory
from lgcn_dist.sampling.bfs import Bounds, Subgraph, bfs


class Sampler:
    def __init__(self, access: GraphAccess, bounds: Bounds) -> None:
        self._cleanup = ExitStack()
        self._graph = self._cleanup.enter_context(closing(GraphReader(access))).seeing("train")
        self._cleanup.enter_context(reusing_freed_memory())
        self._bounds = bounds

    def set_bounds(self, bounds: Bounds) -> None:
        """Applies to the sub-graphs that are asked for from now on."""
        self._bounds = bounds

    def sample(self, seeds: np.ndarray, key: int) -> Subgraph:
        return bfs(self._graph, seeds, self._bounds, key)

    def close(self) -> None:
        self._cleanup.close()
