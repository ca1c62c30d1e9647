"""Draws the sub-graph around any seeds. It keeps no state, so any sampler can draw any batch."""

import numpy as np

from lgcn_dist.graph.reader import GraphAccess, GraphReader
from lgcn_dist.sampling.bfs import Bounds, Subgraph, bfs


class Sampler:
    def __init__(self, access: GraphAccess, bounds: Bounds) -> None:
        self._graph, self._bounds = GraphReader(access).seeing("train"), bounds

    def sample(self, seeds: np.ndarray, key: int) -> Subgraph:
        return bfs(self._graph, seeds, self._bounds, key)

    def close(self) -> None:
        self._graph.close()
