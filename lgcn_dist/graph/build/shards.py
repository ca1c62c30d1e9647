"""The last passes: each bucket is dealt out to the shards, and each shard joins its pieces."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.graph.arrays import ArrayWriter, map_array
from lgcn_dist.graph.build.builder import Builder
from lgcn_dist.graph.build.moments import Moments
from lgcn_dist.graph.build.plan import Plan
from lgcn_dist.graph.build.spill import (
    read_section,
    read_sections,
    to_batch,
    to_matrix,
    to_ragged,
    write_sections,
)
from lgcn_dist.graph.manifest import TRAINING_NODES, Label, ShardInfo, shard_folder
from lgcn_dist.graph.sparse import to_dense, to_sparse
from lgcn_dist.ops.rows import Column, Ragged
from lgcn_dist.tables.labels import TRAIN


@dataclass(frozen=True)
class Findings:
    """What the earlier passes found."""

    key_stage: str
    node_files: Sequence[str]
    classes: Sequence[Label]
    vocabularies: Sequence[Sequence[str]]
    sparse: bool
    bounds: np.ndarray  # of the shards


def _codes(values: pa.Array, known: Sequence[Any]) -> np.ndarray:
    return pc.index_in(values, pa.array(known, values.type)).fill_null(-1).to_numpy()


def _dense_type(plan: Plan) -> type[np.floating]:
    return np.float16 if plan.data.precision == "fp16" else np.float32


def _stored_numbers(spilled: pa.Array, plan: Plan, sparse: bool) -> Column:
    if plan.sizes.spills_sparse and sparse:
        return to_ragged(spilled)
    if plan.sizes.spills_sparse:
        matrix = to_dense(to_ragged(spilled), plan.schema.width)
    else:
        matrix = to_matrix(spilled, np.float32)
    return to_sparse(matrix) if sparse else matrix.astype(_dense_type(plan), copy=False)


def deal_bucket(builder: Builder, bucket: int, ranks: range, found: Findings) -> bool:
    plan = builder.plan
    order = read_section(plan.file(found.key_stage, bucket))["order"]
    nodes = read_sections(plan.files(found.node_files), bucket).drop_columns("key").take(order)
    # A row's neighbours stay in the order of their ranks, so sums are the same for any number of shards.
    neighbors, shards = to_ragged(read_section(plan.file("rows", bucket))["neighbors"]), None
    if plan.partitions > 1:
        path = builder.scratch.local_copy(plan.file("partition"))
        node_of_rank = map_array(path, np.int32, (found.bounds[-1],))
        neighbors = Ragged(neighbors.offsets, node_of_rank[neighbors.values])
        shards = np.searchsorted(found.bounds[1:], node_of_rank[ranks.start : ranks.stop], "right").astype(
            np.int32
        )

    columns = {
        "id": nodes["id"],
        "label": _codes(nodes["label"], found.classes),
        "split": nodes["split"],
        "degree": np.diff(neighbors.offsets).astype(np.float32),
        "neighbors": neighbors,
    }
    if plan.schema.width:
        columns["numbers"] = _stored_numbers(nodes["numbers"], plan, found.sparse)
    if plan.schema.categories:
        pairs = zip(plan.schema.categories, found.vocabularies, strict=True)
        columns["categories"] = np.stack(
            [_codes(nodes[f"category:{name}"], known) for name, known in pairs], 1
        )
    write_sections(plan.file("dealt", bucket), to_batch(columns), shards, plan.partitions)
    return True


def _columns(piece: pa.RecordBatch, plan: Plan) -> Iterator[tuple[str, Column]]:
    for name, array in zip(piece.schema.names, piece.columns, strict=True):
        if pa.types.is_fixed_size_binary(array.type):
            yield name, to_matrix(array, np.int32 if name == "categories" else _dense_type(plan))
        else:
            yield name, array.to_numpy() if pa.types.is_primitive(array.type) else to_ragged(array)


def write_shard(builder: Builder, shard: int, nodes: range) -> dict[str, Any]:
    plan = builder.plan
    writers: dict[str, ArrayWriter] = {}
    moments, cut_edges = Moments(plan.schema.width), 0
    with ExitStack() as files:

        def writer(name: str) -> ArrayWriter:
            if name not in writers:
                writers[name] = files.enter_context(ArrayWriter(shard_folder(plan.graph, shard) / name))
            return writers[name]

        for bucket in range(plan.sizes.buckets):
            columns = dict(_columns(read_section(plan.file("dealt", bucket), shard), plan))
            seeds = np.flatnonzero(columns["split"] == TRAIN) + nodes.start + writer("split").rows
            writer(TRAINING_NODES).append(seeds.astype(np.int32))
            for name, column in columns.items():
                if isinstance(column, Ragged):
                    values = writer(f"{name}.values")
                    writer(f"{name}.offsets").append(column.offsets[min(bucket, 1) :] + values.rows)
                    values.append(column.values)
                else:
                    writer(name).append(column)
            if plan.schema.width:
                moments.add(columns["numbers"])
            if plan.partitions > 1:
                neighbors = columns["neighbors"][1]
                cut_edges += int(np.count_nonzero((neighbors < nodes.start) | (neighbors >= nodes.stop)))

    arrays = {name: writer.describe() for name, writer in writers.items()}
    info = ShardInfo(
        nodes=len(nodes), edges=writers["neighbors.values"].rows, cut_edges=cut_edges, arrays=arrays
    )
    return {"shard": info.model_dump(), "moments": moments.totals.tolist()}
