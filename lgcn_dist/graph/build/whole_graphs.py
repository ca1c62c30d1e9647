"""Places the many graphs of a graph task: each whole in one shard, with a list of its nodes."""

from collections.abc import Iterator

import numpy as np

from lgcn_dist.graph.arrays import ArrayWriter, map_array
from lgcn_dist.graph.build.builder import Builder
from lgcn_dist.graph.build.id_index import IdIndex, Listing
from lgcn_dist.graph.build.numbering import chunks_of, node_numbers, number_nodes
from lgcn_dist.ops.jit import Int32s, Int64s, Out, kernel
from lgcn_dist.ops.rows import Ragged


@kernel
def _deal(graphs: Int32s, nodes: Int32s, cursors: Out[Int64s], members: Out[Int32s]) -> None:
    for rank in range(len(graphs)):
        members[cursors[graphs[rank]]] = nodes[rank]
        cursors[graphs[rank]] += 1


def place_graphs(builder: Builder, _: int, nodes: Listing, graphs: Listing) -> dict[str, list[int] | int]:
    """A shard takes consecutive graphs. They are in the order of their keys, so the shards come out alike."""
    plan, graph_of_rank = builder.plan, IdIndex(builder, nodes).marks("graph")

    def scratch(name: str, dtype: type[np.generic], count: int) -> np.ndarray:
        return map_array(builder.scratch.path / name, dtype, (count,), "w+")

    builder.scratch.require(8 * nodes.count + 8 * graphs.count, "placing the graphs")
    offsets = scratch("offsets", np.int64, graphs.count + 1)
    np.add.at(offsets[1:], graph_of_rank, 1)
    empty = graphs.count - int(np.count_nonzero(offsets))
    np.cumsum(offsets, out=offsets)
    with ArrayWriter(plan.file("members", "offsets")) as writer:
        writer.append(offsets)

    graph_bounds = np.searchsorted(offsets, np.arange(plan.partitions + 1) * nodes.count // plan.partitions)
    graph_bounds[-1] = graphs.count
    shards, members = (scratch(name, np.int32, nodes.count) for name in ("shards", "members"))
    for chunk in chunks_of(nodes.count):
        shards[chunk] = np.searchsorted(graph_bounds[1:], graph_of_rank[chunk], "right")
    bounds = number_nodes(builder, shards)
    _deal(graph_of_rank, node_numbers(builder, nodes.count), offsets, members)
    with ArrayWriter(plan.file("members", "values")) as writer:
        writer.append(members)
    return {"bounds": bounds, "graph_bounds": graph_bounds.tolist(), "empty": empty}


def graph_pieces(
    builder: Builder, graphs: Listing, own: range, nodes: int
) -> Iterator[tuple[int, slice, Ragged]]:
    """For each bucket that may hold some of the graphs `own`: which of its rows, and their nodes."""
    paths = (builder.scratch.local_copy(builder.plan.file("members", name)) for name in ("offsets", "values"))
    offsets, members = map(map_array, paths, (np.int64, np.int32), ([graphs.count + 1], [nodes]))
    for bucket, ranks in enumerate(graphs.ranks):
        start, stop = max(ranks.start, own.start), min(ranks.stop, own.stop)
        if start <= stop:
            bounds = offsets[start : stop + 1]
            rows = slice(start - ranks.start, stop - ranks.start)
            yield bucket, rows, Ragged(bounds - bounds[0], members[bounds[0] : bounds[-1]])
