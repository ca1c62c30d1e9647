"""How one graph is built: where its files go, and how finely the work is cut to fit in memory."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import BaseModel

from lgcn_dist.config import DataConfig
from lgcn_dist.graph.manifest import View
from lgcn_dist.graph.sparse import suits_sparse
from lgcn_dist.storage import Location
from lgcn_dist.tables.features import sample_text_bytes
from lgcn_dist.tables.inputs import Inputs
from lgcn_dist.tables.schema import Schema

_COPIES_IN_A_TASK = 6  # the most that a task holds of its rows at once
_LARGEST_BUCKET = 64 << 20  # on one host; larger ones only fall out of the CPU's caches
_MOST_BUCKETS = 256  # past this, buckets grow as far as memory allows, since each costs a read of each spill
_NODE_OVERHEAD = 96


class Sizes(BaseModel):
    """Saved with the unfinished work, so that a second attempt cuts it the same way."""

    buckets: int
    bucket_bytes: int
    node_bytes: int  # of one row, with dense features
    spills_sparse: bool


def _rows(inputs: Inputs) -> int:
    """Without a nodes table, each edge may bring a node."""
    return (inputs.nodes or inputs.edges).rows


def _edge_bytes(inputs: Inputs) -> int:
    schema = inputs.schema
    entry = 8 + 4 * schema.edges.width + 8 * schema.hides_edges
    return inputs.edges.rows * entry * (1 if inputs.data.directed else 2)


def estimate_bytes(inputs: Inputs) -> tuple[int, int]:
    """The size of the nodes and of the edges as they are spilled."""
    density, width = inputs.density, inputs.schema.nodes.width
    share = 2 * density if suits_sparse(width, density) else 1
    return _rows(inputs) * (_NODE_OVERHEAD + math.ceil(4 * width * share)), _edge_bytes(inputs)


def choose_sizes(inputs: Inputs, task_memory: int) -> Sizes:
    schema = inputs.schema.nodes
    node_bytes = _NODE_OVERHEAD + 4 * schema.width + 32 * len(schema.categories)
    node_bytes += sample_text_bytes(inputs.nodes, schema.features)
    total = max(_rows(inputs) * node_bytes, _edge_bytes(inputs))
    bucket_bytes = min(task_memory // _COPIES_IN_A_TASK, max(_LARGEST_BUCKET, total // _MOST_BUCKETS))
    return Sizes(
        buckets=math.ceil(total / bucket_bytes),
        bucket_bytes=bucket_bytes,
        node_bytes=node_bytes,
        spills_sparse=suits_sparse(schema.width, inputs.density),
    )


@dataclass(frozen=True)
class Plan:
    graph: Location
    data: DataConfig
    schema: Schema
    partitions: int
    sizes: Sizes

    @property
    def work(self) -> Location:
        return work_folder(self.graph)

    @property
    def views(self) -> tuple[View, ...]:
        """The first is what training sees."""
        return ("train", "val", "all") if self.schema.hides_edges else ("all",)

    def file(self, stage: str, index: int | str = 0) -> Location:
        return self.work / stage / str(index)

    def files(self, names: Iterable[str]) -> list[Location]:
        return [self.work / name for name in names]


def work_folder(graph: Location) -> Location:
    return graph / "unfinished"
