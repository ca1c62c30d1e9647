"""How one graph is built: where its files go, and how finely the work is cut to fit in memory."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import BaseModel

from lgcn_dist.config import DataConfig
from lgcn_dist.graph.sparse import count_nonzeros, suits_sparse
from lgcn_dist.storage import Location
from lgcn_dist.tables.features import read_numbers
from lgcn_dist.tables.inputs import Inputs, NodeSchema
from lgcn_dist.tables.problems import BadRows

_COPIES_IN_A_TASK = 6  # the most that a task holds of its rows at once
_LARGEST_BUCKET = 64 << 20  # on one host; larger ones only fall out of the CPU's caches
_MOST_BUCKETS = 256  # past this, buckets grow as far as memory allows, since each costs a read of each spill
_NODE_OVERHEAD = 96
_SAMPLE_ROWS = 256


class Sizes(BaseModel):
    """Saved with the unfinished work, so that a second attempt cuts it the same way."""

    buckets: int
    bucket_bytes: int
    node_bytes: int  # of one row, with dense features
    spills_sparse: bool


def estimate_bytes(inputs: Inputs) -> tuple[int, int]:
    """The size of the nodes and of the edges as they are spilled."""
    density = _sample_density(inputs)
    share = 2 * density if suits_sparse(inputs.schema.width, density) else 1
    node_bytes = _NODE_OVERHEAD + math.ceil(4 * inputs.schema.width * share)
    return inputs.nodes.rows * node_bytes, inputs.edges.rows * (8 if inputs.data.directed else 16)


def _sample_density(inputs: Inputs) -> float:
    layout = inputs.schema.features
    try:
        head = inputs.nodes.head([column.name for column in layout], _SAMPLE_ROWS)
        numbers = read_numbers(head.columns, layout, math.inf)
    except BadRows:
        return 1.0  # the first pass reports them, with a count
    return count_nonzeros(numbers) / max(1, numbers.size)


def choose_sizes(inputs: Inputs, task_memory: int) -> Sizes:
    schema = inputs.schema
    node_bytes = _NODE_OVERHEAD + 4 * schema.width + 32 * len(schema.categories)
    total = max(inputs.nodes.rows * node_bytes, estimate_bytes(inputs)[1])
    bucket_bytes = min(task_memory // _COPIES_IN_A_TASK, max(_LARGEST_BUCKET, total // _MOST_BUCKETS))
    return Sizes(
        buckets=math.ceil(total / bucket_bytes),
        bucket_bytes=bucket_bytes,
        node_bytes=node_bytes,
        spills_sparse=suits_sparse(schema.width, _sample_density(inputs)),
    )


@dataclass(frozen=True)
class Plan:
    graph: Location
    data: DataConfig
    schema: NodeSchema
    partitions: int
    sizes: Sizes

    @property
    def work(self) -> Location:
        return work_folder(self.graph)

    def file(self, stage: str, index: int | str = 0) -> Location:
        return self.work / stage / str(index)

    def files(self, names: Iterable[str]) -> list[Location]:
        return [self.work / name for name in names]


def work_folder(graph: Location) -> Location:
    return graph / "unfinished"
