"""The passes over the edges table: ids become ranks, and each edge is spilled to its destination's bucket."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lgcn_dist.graph.build.builder import Builder
from lgcn_dist.graph.build.id_index import UNKNOWN, IdIndex, Listing, bucket_of
from lgcn_dist.graph.build.plan import Plan
from lgcn_dist.graph.build.scan_rows import RowSpill
from lgcn_dist.graph.build.sort_edges import ROLE_OF_SPLIT, SPLIT_OF_ROLE, pack
from lgcn_dist.graph.build.spill import to_batch, write_sections
from lgcn_dist.ops.jit import Bytes, Int32s, UInt64Rows, kernel
from lgcn_dist.tables.features import read_numbers, read_slots
from lgcn_dist.tables.files import Span, read_batches
from lgcn_dist.tables.ids import keys_of, pair_keys, read_ids
from lgcn_dist.tables.problems import BadRows, Problem, merge_problems, refuse_rows
from lgcn_dist.tables.splits import NO_SPLIT, SHARES, SPLITS, hashed_splits, read_splits, read_times
from lgcn_dist.tables.tokens import MOST_OF_AN_EDGE
from lgcn_dist.tables.values import doubles

Cuts = Sequence[float] | None

_BATCH_ROWS = 1 << 16
_SAMPLED_TIMES = 200_000
_UNKNOWN_FIX = "Add them to the nodes table, or set data.unknown_nodes to drop or add."


class _Ends(NamedTuple):
    ids: pa.Array
    keys: np.ndarray
    ranks: np.ndarray


class _Edges(NamedTuple):
    src: _Ends
    dst: _Ends
    roles: np.ndarray  # uint8
    values: np.ndarray
    times: np.ndarray | None


class _EdgeReader:
    """Without `nodes`, every id is unknown. Without `cuts`, a split by time puts every edge in none."""

    def __init__(self, builder: Builder, nodes: Listing | None, cuts: Cuts) -> None:
        self._plan, self._cuts = builder.plan, cuts
        self._index = nodes and IdIndex(builder, nodes)
        self.problems: list[Problem] = []

    def read(self, spans: list[Span]) -> Iterator[_Edges]:
        schema = self._plan.schema.edges
        rows = max(1, _BATCH_ROWS * 16 // max(16, schema.width))
        for file, first_row, columns in read_batches(spans, schema.column_names, rows):
            ends = []
            for name in (schema.src, schema.dst):
                try:
                    ends.append(self._ends(columns[name], name))
                except BadRows as bad:
                    self.problems.append(bad.problem(file, first_row))
            if len(ends) == 2:
                try:
                    edges = self._edges(ends[0], ends[1], columns)
                except BadRows as bad:
                    self.problems.append(bad.problem(file, first_row))
            if not self.problems:
                yield edges

    def _ends(self, values: pa.Array, name: str) -> _Ends:
        ids = read_ids(values, name)
        keys = keys_of(ids, self._plan.data.hash_ids_as)
        if not self._index:
            return _Ends(ids, keys, np.full(len(ids), UNKNOWN, np.int32))
        ranks = self._index.ranks(keys)
        if self._plan.data.unknown_nodes == "error":
            refuse_rows(name, "ids of unknown nodes", _UNKNOWN_FIX, ranks == UNKNOWN, ids)
        return _Ends(ids, keys, ranks)

    def _edges(self, src: _Ends, dst: _Ends, columns: Mapping[str, pa.Array]) -> _Edges:
        schema, index = self._plan.schema, self._index
        name, times = schema.edges.split or "", None
        splits: np.ndarray = np.full(len(src.ids), NO_SPLIT, np.int8)
        if schema.edges.split_by == "column":
            splits = read_splits(columns[name], name)
        elif schema.edges.split_by == "hash":
            splits = hashed_splits(pair_keys(src.keys[:, 0].copy(), dst.keys[:, 0].copy()))
        elif schema.edges.split_by == "time":
            times = read_times(columns[name], name)
            splits = np.searchsorted(self._cuts, times, "right") if self._cuts else splits
        roles = ROLE_OF_SPLIT[splits]
        if index and schema.nodes.holds_out:  # an edge is hidden for as long as either of its ends
            sides = index.marks("side")
            for end in (src, dst):
                roles = np.maximum(roles, ROLE_OF_SPLIT[np.where(end.ranks == UNKNOWN, 0, sides[end.ranks])])
        if index and schema.graphs:
            graphs, known = index.marks("graph"), np.minimum(src.ranks, dst.ranks) != UNKNOWN
            crossing = known & (graphs[src.ranks] != graphs[dst.ranks])
            fix = "Node ids must differ between graphs, and an edge must stay within one."
            refuse_rows(schema.edges.src, "edges to another graph", fix, crossing, src.ids)
        return _Edges(src, dst, roles, self._values(columns), times)

    def _values(self, columns: Mapping[str, pa.Array]) -> np.ndarray:
        schema = self._plan.schema.edges
        features = read_numbers(columns, schema.features, np.inf)
        if slots := read_slots(columns, schema.columns, MOST_OF_AN_EDGE):
            features = np.hstack([*slots, features])
        if not schema.weighted:
            return features
        weights = np.ones(len(features))
        if schema.weight:
            given = columns[schema.weight]
            weights = doubles(given).to_numpy(zero_copy_only=False)
            what, fix = "negative, missing or huge weights", "A weight is a number from 0 to 1e30."
            refuse_rows(schema.weight, what, fix, ~((weights >= 0) & (weights <= 1e30)), given)
        return np.column_stack([features, weights.astype(np.float32)])


def sample_times(builder: Builder, _: int, spans: list[Span], rows: int) -> dict[str, Any]:
    """The sample depends on the rows' content alone, and is all of them in a small table."""
    reader, sample = _EdgeReader(builder, None, None), list[float]()
    for src, dst, _roles, _values, times in reader.read(spans):
        assert times is not None
        draws = pair_keys(src.keys[:, 0] + dst.keys[:, 0], times.view(np.uint64))
        sample += times[draws % -(-rows // _SAMPLED_TIMES) == 0].tolist()
    return {"files": [], "problems": merge_problems(reader.problems), "times": sample}


def cuts_of(times: Sequence[float]) -> list[float]:
    return np.quantile(times or [0], np.cumsum(SHARES)[:2] / sum(SHARES), method="higher").tolist()


def add_unknown_nodes(
    builder: Builder, task: int, spans: list[Span], nodes: Listing | None, cuts: Cuts
) -> dict[str, Any]:
    """Spills each id that only the edges name. In a link task it is hidden for as long as its edges are."""
    plan = builder.plan
    reader, spill = _EdgeReader(builder, nodes, cuts), RowSpill(plan, "nodes", f"added-{task}")
    pending: list[list[pa.Array]] = [[] for _ in SPLITS]

    def flush() -> None:
        for side, arrays in enumerate(pending):
            for kind in {ids.type for ids in arrays}:  # uint64 may stand beside int64
                distinct = pa.chunked_array(ids for ids in arrays if ids.type == kind).unique()
                try:
                    spill.add_unlisted(distinct, side)
                except BadRows as bad:
                    reader.problems.append(bad.problem(str(spans[0].file.location), 0))
            arrays.clear()

    pending_bytes = 0
    for edges in reader.read(spans):
        sides = np.maximum(SPLIT_OF_ROLE[edges.roles], 0) * (plan.schema.task == "link")
        for side, arrays in enumerate(pending):
            for end in (edges.src, edges.dst):
                arrays.append(end.ids.filter((end.ranks == UNKNOWN) & (sides == side)))
                pending_bytes += arrays[-1].nbytes
        if pending_bytes > plan.sizes.bucket_bytes // 2:
            flush()
            pending_bytes = 0
    flush()
    return spill.finish(reader.problems)


@kernel
def _entries(
    src: Int32s, dst: Int32s, roles: Bytes, dst_keys: UInt64Rows, count: int
) -> tuple[np.ndarray, np.ndarray]:
    entries, buckets = np.empty(len(src), np.uint64), np.empty(len(src), np.int32)
    filled = 0
    for edge in range(len(src)):
        if src[edge] != dst[edge] and src[edge] != UNKNOWN and dst[edge] != UNKNOWN:
            entries[filled] = pack(dst[edge], src[edge], roles[edge])
            buckets[filled] = bucket_of(dst_keys[edge, 0], count)
            filled += 1
    return entries[:filled], buckets[:filled]


def _spill(plan: Plan, name: str, pending: list[pa.RecordBatch]) -> None:
    batch = pa.concat_batches(pending)
    pending.clear()
    buckets = batch["bucket"].to_numpy()
    write_sections(plan.work / name, batch.drop_columns("bucket"), buckets, plan.sizes.buckets)


def scan_edges(builder: Builder, task: int, spans: list[Span], nodes: Listing, cuts: Cuts) -> dict[str, Any]:
    plan, reader = builder.plan, _EdgeReader(builder, nodes, cuts)
    files, cleaned, pending = list[str](), Counter[str](), list[pa.RecordBatch]()

    def flush() -> None:
        files.append(f"edges/{task}-{len(files)}")
        _spill(plan, files[-1], pending)

    pending_bytes = 0
    for src, dst, roles, values, _ in reader.read(spans):
        known, loops = np.minimum(src.ranks, dst.ranks) != UNKNOWN, src.ranks == dst.ranks
        cleaned["dropped_edges"] += int(np.count_nonzero(~known))
        cleaned["self_loops"] += int(np.count_nonzero(known & loops))
        kept = {"values": values[known & ~loops]} if values.shape[1] else {}
        for first, second in [(src, dst)] if plan.data.directed else [(src, dst), (dst, src)]:
            entries, buckets = _entries(first.ranks, second.ranks, roles, second.keys, plan.sizes.buckets)
            pending.append(to_batch({"entry": entries, "bucket": buckets, **kept}))
            pending_bytes += pending[-1].nbytes
        if pending_bytes >= plan.sizes.bucket_bytes:
            flush()
            pending_bytes = 0
    if pending:
        flush()
    return {"files": files, "problems": merge_problems(reader.problems), "cleaned": cleaned}
