"""The last passes: each bucket is dealt out to the shards, and each shard joins its pieces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from lgcn_dist.graph.build.builder import Builder
from lgcn_dist.graph.build.id_index import Listing
from lgcn_dist.graph.build.label_tally import stored_labels
from lgcn_dist.graph.build.moments import Moments
from lgcn_dist.graph.build.numbering import node_numbers
from lgcn_dist.graph.build.plan import Plan
from lgcn_dist.graph.build.spill import read_section, to_batch, to_matrix, to_ragged, write_sections
from lgcn_dist.graph.build.whole_graphs import graph_pieces
from lgcn_dist.graph.build.writers import ArrayWriters
from lgcn_dist.graph.labels import Label
from lgcn_dist.graph.manifest import TRAINING_EXAMPLES, ShardInfo, in_view, shard_folder, token_array
from lgcn_dist.graph.sparse import to_dense, to_sparse
from lgcn_dist.ops.rows import Column, Ragged, as_floats
from lgcn_dist.tables.features import read_tokens
from lgcn_dist.tables.schema import hash_slots
from lgcn_dist.tables.splits import TRAIN
from lgcn_dist.tables.values import codes_of


@dataclass(frozen=True)
class Findings:
    """What the earlier passes found."""

    nodes: Listing
    graphs: Listing | None
    classes: Sequence[Label]
    vocabularies: Mapping[str, Sequence[str]]  # of the category columns that are not hashed
    sparse: bool
    bounds: np.ndarray  # of the shards


def _dense_type(plan: Plan) -> type[np.floating]:
    return np.float16 if plan.data.precision == "fp16" else np.float32


def _stored_numbers(spilled: pa.Array, plan: Plan, sparse: bool) -> Column:
    if plan.sizes.spills_sparse and sparse:
        return to_ragged(spilled)
    if plan.sizes.spills_sparse:
        matrix = to_dense(to_ragged(spilled), plan.schema.nodes.width)
    else:
        matrix = to_matrix(spilled, np.float32)
    return to_sparse(matrix) if sparse else matrix.astype(_dense_type(plan), copy=False)


def _node_columns(plan: Plan, nodes: pa.RecordBatch, found: Findings) -> dict[str, Any]:
    schema = plan.schema.nodes
    columns = {name: nodes[name] for name in ("id", "split", "side")}
    if plan.schema.task == "node":
        columns["label"] = stored_labels(nodes["label"], found.classes)
    if plan.schema.task == "link":
        columns["key"] = nodes["key"]
    if schema.width:
        columns["numbers"] = _stored_numbers(nodes["numbers"], plan, found.sparse)
    if codes := [codes_of(nodes[f"category:{name}"], known) for name, known in found.vocabularies.items()]:
        columns["categories"] = np.stack(codes, 1)
    for place, column in enumerate(schema.features):
        if column.is_hashed:
            columns[token_array(place)] = nodes[token_array(place)]
        elif column.holds_categories and column.name not in found.vocabularies:
            columns[token_array(place)] = read_tokens(nodes[f"category:{column.name}"], column.hashed())
    return columns


def deal_bucket(builder: Builder, bucket: int, found: Findings) -> bool:
    plan, ranks = builder.plan, found.nodes.ranks[bucket]
    columns = _node_columns(plan, found.nodes.rows(plan, bucket), found)
    edges, shards = _columns(read_section(plan.file("rows", bucket)), plan), None
    if plan.partitions > 1:
        numbers = node_numbers(builder, found.nodes.count)
        own = numbers[ranks.start : ranks.stop]
        shards = np.searchsorted(found.bounds[1:], own, "right").astype(np.int32)
        # A row's neighbours stay in the order of their ranks, so sums are the same for any number of shards.
        edges = {
            name: Ragged(offsets, numbers[values] if values.dtype == np.int32 else values)
            for name, (offsets, values) in edges.items()
        }
    for view in plan.views:
        columns[in_view("degree", view)] = np.diff(edges[in_view("neighbors", view)][0]).astype(np.float32)
        if plan.schema.edges.weighted:
            values = Ragged(*edges[in_view("edge_values", view)])
            sums = np.bincount(values.row_of_values(), as_floats(values.values)[:, -1], len(ranks))
            columns[in_view("strength", view)] = sums.astype(np.float32)
    write_sections(plan.file("dealt", bucket), to_batch(columns | edges), shards, plan.partitions)
    return True


def _column(name: str, array: pa.Array, plan: Plan) -> Column:
    if pa.types.is_fixed_size_binary(array.type):
        return to_matrix(array, {"categories": np.int32, "key": np.uint64}.get(name, _dense_type(plan)))
    return array.to_numpy() if pa.types.is_primitive(array.type) else to_ragged(array)


def _columns(piece: pa.RecordBatch, plan: Plan) -> dict[str, Column]:
    return {name: _column(name, piece[name], plan) for name in piece.schema.names}


def _as_pairs(rows: Column, first_node: int) -> np.ndarray:
    """From a list for each destination to rows that are read by position."""
    assert isinstance(rows, Ragged)
    if rows.values.dtype != np.int32:
        return as_floats(rows.values)
    return np.column_stack([rows.values, rows.row_of_values() + np.int32(first_node)])


def _with_listed_pairs(columns: dict[str, Column], first_node: int) -> dict[str, Column]:
    pairs = {name: _as_pairs(rows, first_node) for name, rows in columns.items() if name.startswith("pairs.")}
    # A training pair's row ends with what hiding it takes from a degree.
    taken = pairs.pop("pairs.taken").view(np.int32)
    pairs["pairs.train"] = np.hstack([pairs["pairs.train"], taken])
    return {name: pairs.get(name, rows) for name, rows in columns.items() if name != "pairs.taken"}


def _training_examples(splits: Column, first: int) -> dict[str, Column]:
    return {TRAINING_EXAMPLES: (np.flatnonzero(splits == TRAIN) + first).astype(np.int32)}


def _write_graphs(builder: Builder, writers: ArrayWriters, own: range, found: Findings) -> None:
    assert found.graphs
    for bucket, rows, members in graph_pieces(builder, found.graphs, own, found.nodes.count):
        graphs = found.graphs.rows(builder.plan, bucket)[rows]
        columns = {f"graph.{name}": _column(name, graphs[name], builder.plan) for name in ("id", "split")}
        writers.append(_training_examples(columns["graph.split"], own.start + writers["graph.split"].rows))
        labels = stored_labels(graphs["label"], found.classes)
        writers.append(columns | {"graph.label": labels, "graph.nodes": members})


def write_shard(builder: Builder, shard: int, nodes: range, graphs: range, found: Findings) -> dict[str, Any]:
    plan, schema = builder.plan, builder.plan.schema
    slots = hash_slots(schema.edges.columns)
    moments, edge_moments = Moments(schema.nodes.width), Moments(schema.edges.width - slots)
    edges = cut_edges = tokens = 0
    with ArrayWriters(shard_folder(plan.graph, shard)) as writers:
        for bucket in range(plan.sizes.buckets):
            piece = read_section(plan.file("dealt", bucket), shard)
            columns, first = _columns(piece, plan), nodes.start + writers["split"].rows
            is_seen = columns.pop("side") == TRAIN
            seen = columns if np.all(is_seen) else _columns(piece.filter(is_seen), plan)
            if schema.nodes.width:
                moments.add(seen["numbers"])
            if schema.edges.width:
                edge_moments.add(as_floats(seen[in_view("edge_values", plan.views[0])][1])[:, slots:])
            tokens += sum(len(rows[1]) for name, rows in seen.items() if name.startswith("tokens-"))
            neighbors = seen[in_view("neighbors", plan.views[0])][1]
            edges += len(neighbors)
            if plan.partitions > 1:
                cut_edges += int(np.count_nonzero((neighbors < nodes.start) | (neighbors >= nodes.stop)))

            if not found.graphs:
                writers.append(_training_examples(columns["split"], first))
            writers.append(_with_listed_pairs(columns, first) if schema.task == "link" else columns)
        if found.graphs:
            _write_graphs(builder, writers, graphs, found)

    info = ShardInfo(nodes=len(nodes), edges=edges, cut_edges=cut_edges, arrays=writers.describe())
    return {
        "shard": info.model_dump(),
        "tokens": tokens,
        "nodes": moments.totals.tolist(),
        "edges": edge_moments.totals.tolist(),
    }
