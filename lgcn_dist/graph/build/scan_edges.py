"""The passes over the edges: ids become ranks, and each bucket of destinations becomes sorted rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lgcn_dist.graph.build.builder import Builder
from lgcn_dist.graph.build.id_index import UNKNOWN, IdIndex, bucket_of
from lgcn_dist.graph.build.scan_nodes import NodeSpill, batch_rows
from lgcn_dist.graph.build.spill import read_section, to_batch, write_sections
from lgcn_dist.ops.jit import Int32s, Int64s, Out, UInt64Rows, UInt64s, kernel
from lgcn_dist.ops.rows import Ragged
from lgcn_dist.tables.ids import keys_of, read_ids
from lgcn_dist.tables.problems import BadRows, Problem, merge_problems, refuse_rows
from lgcn_dist.tables.table import Span, read_batches

_BATCH_ROWS = 1 << 16
_UNKNOWN_FIX = "Add them to the nodes table, or set data.unknown_nodes to drop or add."


class _Ends(NamedTuple):
    ids: pa.Array
    keys: np.ndarray
    ranks: np.ndarray


def _read_edges(
    builder: Builder, spans: list[Span], index: IdIndex, problems: list[Problem]
) -> Iterator[tuple[_Ends, _Ends]]:
    data = builder.plan.data
    for file, first_row, columns in read_batches(spans, [data.columns.src, data.columns.dst], _BATCH_ROWS):
        ends = []
        for name, values in columns.items():
            try:
                ids = read_ids(values, name)
                keys = keys_of(ids)
                ranks = index.ranks(keys)
                if data.unknown_nodes == "error":
                    refuse_rows(name, "ids of unknown nodes", _UNKNOWN_FIX, ranks == UNKNOWN, ids)
                ends.append(_Ends(ids, keys, ranks))
            except BadRows as bad:
                problems.append(bad.problem(file, first_row))
        if not problems:
            yield ends[0], ends[1]


def add_unknown_nodes(
    builder: Builder, task: int, spans: list[Span], stage: str, nodes: int
) -> dict[str, Any]:
    """Spills a node with zero vectors and null scalars for each id that only the edges name."""
    plan = builder.plan
    layout = plan.schema.features
    blank = np.repeat([np.nan if c.kind == "number" else 0 for c in layout], [c.width for c in layout])
    spill, problems = NodeSpill(plan, "added", task), list[Problem]()
    for ends in _read_edges(builder, spans, IdIndex(builder, stage, nodes), problems):
        for end in ends:
            unknown = end.ids.filter(end.ranks == UNKNOWN).unique()
            for start in range(0, len(unknown), batch_rows(plan)):
                ids = unknown[start : start + batch_rows(plan)]
                try:
                    spill.add(ids, np.tile(blank.astype(np.float32), (len(ids), 1)), {})
                except BadRows as bad:
                    problems.append(bad.problem(str(spans[0].file.location), 0))
    return spill.finish(problems)


@kernel
def _append_pairs(
    src: Int32s,
    dst: Int32s,
    dst_keys: UInt64Rows,
    count: int,
    filled: int,
    pairs: Out[UInt64s],
    buckets: Out[Int32s],
) -> int:
    for edge in range(len(src)):
        if src[edge] != dst[edge] and src[edge] != UNKNOWN and dst[edge] != UNKNOWN:
            pairs[filled] = np.uint64(dst[edge]) << np.uint64(32) | np.uint64(src[edge])
            buckets[filled] = bucket_of(dst_keys[edge, 0], count)
            filled += 1
    return filled


def scan_edges(builder: Builder, task: int, spans: list[Span], stage: str, nodes: int) -> dict[str, Any]:
    plan = builder.plan
    count, room = plan.sizes.buckets, plan.sizes.bucket_bytes // 8
    pairs, buckets = np.empty(room + 2 * _BATCH_ROWS, np.uint64), np.empty(room + 2 * _BATCH_ROWS, np.int32)
    files, problems, cleaned, filled = list[str](), list[Problem](), Counter[str](), 0

    def flush() -> None:
        files.append(f"edges/{task}-{len(files)}")
        write_sections(plan.work / files[-1], to_batch({"pair": pairs[:filled]}), buckets[:filled], count)

    for src, dst in _read_edges(builder, spans, IdIndex(builder, stage, nodes), problems):
        known = np.minimum(src.ranks, dst.ranks) != UNKNOWN
        cleaned["dropped_edges"] += int(np.count_nonzero(~known))
        cleaned["self_loops"] += int(np.count_nonzero(known & (src.ranks == dst.ranks)))
        filled = _append_pairs(src.ranks, dst.ranks, dst.keys, count, filled, pairs, buckets)
        if not plan.data.directed:
            filled = _append_pairs(dst.ranks, src.ranks, src.keys, count, filled, pairs, buckets)
        if filled >= room:
            flush()
            filled = 0
    if filled:
        flush()
    return {"files": files, "problems": merge_problems(problems), "cleaned": cleaned}


@kernel
def _merge_repeats(pairs: UInt64s, first_rank: int, degrees: Out[Int64s], neighbors: Out[Int32s]) -> int:
    count = 0
    for index in range(len(pairs)):
        if index == 0 or pairs[index] != pairs[index - 1]:
            degrees[np.int64(pairs[index] >> np.uint64(32)) - first_rank] += 1
            neighbors[count] = np.int32(pairs[index] & np.uint64(0xFFFFFFFF))
            count += 1
    return count


def sort_edges(builder: Builder, bucket: int, files: Sequence[str], ranks: range) -> dict[str, int]:
    sections = [read_section(file, bucket)["pair"].to_numpy() for file in builder.plan.files(files)]
    pairs = np.concatenate([np.empty(0, np.uint64), *sections])
    del sections
    pairs.sort()
    offsets, neighbors = np.zeros(len(ranks) + 1, np.int64), np.empty(len(pairs), np.int32)
    count = _merge_repeats(pairs, ranks.start, offsets[1:], neighbors)
    rows = Ragged(offsets.cumsum(), neighbors[:count])
    write_sections(builder.plan.file("rows", bucket), to_batch({"neighbors": rows}))
    return {"edges": count}
