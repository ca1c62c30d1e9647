"""From ranks to the numbers of nodes, which run shard after shard."""

import numpy as np

from lgcn_dist.graph.arrays import ArrayWriter, map_array
from lgcn_dist.graph.build.builder import Builder
from lgcn_dist.ops.rows import group_by, offsets_of

_CHUNK = 1 << 20


def chunks_of(count: int) -> list[slice]:
    return [slice(start, start + _CHUNK) for start in range(0, count, _CHUNK)]


def number_nodes(builder: Builder, shards: np.ndarray) -> list[int]:
    """Writes the node number of each rank, and returns the shards' bounds. Ranks keep their order."""
    count, chunks = builder.plan.partitions, chunks_of(len(shards))
    bounds = offsets_of(np.sum([np.bincount(shards[chunk], minlength=count) for chunk in chunks], 0))
    next_node = bounds[:-1].copy()
    with ArrayWriter(builder.plan.file("partition")) as writer:
        for chunk in chunks:
            order, starts = group_by(shards[chunk], count)
            nodes = np.empty(len(order), np.int32)
            nodes[order] = np.arange(len(order)) + (next_node - starts[:-1]).repeat(np.diff(starts))
            next_node += np.diff(starts)
            writer.append(nodes)
    return bounds.tolist()


def node_numbers(builder: Builder, nodes: int) -> np.ndarray:
    """By rank."""
    return map_array(builder.scratch.local_copy(builder.plan.file("partition")), np.int32, (nodes,))
