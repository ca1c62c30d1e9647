"""Draws the sub-graph of any step for any rank. It keeps no state, so any sampler can draw any batch."""

from lgcn_dist.graph.manifest import TRAINING_NODES
from lgcn_dist.graph.reader import GraphAccess, GraphReader
from lgcn_dist.ops.random import derive_key
from lgcn_dist.sampling.bfs import Bounds, Subgraph, bfs
from lgcn_dist.sampling.schedule import Position, Schedule


class Sampler:
    def __init__(self, access: GraphAccess, schedule: Schedule, bounds: Bounds) -> None:
        self._graph, self._schedule, self._bounds = GraphReader(access), schedule, bounds

    def sample(self, position: Position, rank: int) -> Subgraph:
        seeds = self._graph.read_array(TRAINING_NODES, self._schedule.examples_at(position, rank))
        key = derive_key(self._schedule.seed, "sample", position.step, rank)
        return bfs(self._graph, seeds, self._bounds, key)

    def close(self) -> None:
        self._graph.close()
