"""Each bucket of spilled edges becomes sorted rows for each view, and the pairs that a link task scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lgcn_dist.graph.build.builder import Builder
from lgcn_dist.graph.build.id_index import Listing
from lgcn_dist.graph.build.plan import Plan
from lgcn_dist.graph.build.spill import read_sections, to_batch, to_matrix, write_sections
from lgcn_dist.graph.manifest import in_view
from lgcn_dist.ops.jit import Int64s, Out, UInt64s, helper, kernel
from lgcn_dist.ops.rows import Column, Ragged, as_records
from lgcn_dist.tables.problems import describe
from lgcn_dist.tables.splits import NO_SPLIT, SPLITS, TEST, TRAIN, VAL

# Roles are in the order in which edges become visible. One with no split passes messages from the start.
SPLIT_OF_ROLE = np.array([TRAIN, NO_SPLIT, VAL, TEST], np.int8)
ROLE_OF_SPLIT = np.array([0, 2, 3, 1], np.uint8)
_LAST_ROLE_IN = {"train": 1, "val": 2, "all": 3}


@helper
def pack(dst: int, src: int, role: int) -> np.uint64:
    """An entry. Sorting entries brings together the rows of a destination, and within it those of a pair."""
    return np.uint64(dst) << np.uint64(33) | np.uint64(src) << np.uint64(2) | np.uint64(role)


@kernel
def _unpack(entries: UInt64s, first_rank: int, degrees: Out[Int64s]) -> np.ndarray:
    sources = np.empty(len(entries), np.int32)
    for index in range(len(entries)):
        degrees[np.int64(entries[index] >> np.uint64(33)) - first_rank] += 1
        sources[index] = np.int32(entries[index] >> np.uint64(2) & np.uint64(0x7FFFFFFF))
    return sources


@kernel
def _begins_run(entries: UInt64s, ignored_bits: int) -> np.ndarray:
    begins = np.ones(len(entries), np.bool_)
    for index in range(1, len(entries)):
        begins[index] = (entries[index] ^ entries[index - 1]) >> np.uint64(ignored_bits) != 0
    return begins


def _begins_pair(entries: np.ndarray) -> np.ndarray:
    return _begins_run(entries, 2)


def _rows(entries: np.ndarray, ranks: range) -> Ragged:
    offsets = np.zeros(len(ranks) + 1, np.int64)
    sources = _unpack(entries, ranks.start, offsets[1:])
    return Ragged(offsets.cumsum(), sources)


class _Edges(NamedTuple):
    entries: np.ndarray
    values: np.ndarray  # (entries, width)

    def where(self, mask: np.ndarray) -> "_Edges":
        entries = self.entries[mask]
        return _Edges(entries, self.values[mask] if self.values.size else self.values[: len(entries)])


def _read_sorted(plan: Plan, files: Sequence[str], bucket: int) -> _Edges:
    width = plan.schema.edges.width
    if not files:
        return _Edges(np.empty(0, np.uint64), np.empty((0, width), np.float32))
    spilled = read_sections(plan.files(files), bucket)
    entries = spilled["entry"].to_numpy()
    if not width:
        return _Edges(np.sort(entries), np.empty((len(entries), 0), np.float32))
    order = np.argsort(entries)
    entries, values = entries[order], to_matrix(spilled["values"], np.float32)[order] + np.float32(0)  # no -0
    # Repeats are ordered by their values, so that the order of the rows leaves no trace.
    begins = _begins_run(entries, 0)
    tied = np.flatnonzero(~(begins & np.append(begins[1:], True)))
    values[tied] = values[tied[np.lexsort((*values[tied].T, entries[tied]))]]
    return _Edges(entries, values)


def _differing_repeats(edges: _Edges) -> np.ndarray:
    repeats = np.flatnonzero(~_begins_pair(edges.entries))
    own, earlier = edges.values[repeats], edges.values[repeats - 1]
    return edges.entries[repeats[~np.isclose(own, earlier, rtol=0, atol=0, equal_nan=True).all(axis=1)]]


def _merged(edges: _Edges, repeats: str) -> _Edges:
    if repeats == "keep":
        return edges
    begins = _begins_pair(edges.entries)
    if repeats == "merge":
        return edges.where(begins)
    sums = np.add.reduceat(edges.values, np.flatnonzero(begins), dtype=np.float64)
    return _Edges(edges.entries[begins], sums.astype(np.float32))


def _once_each(entries: np.ndarray, directed: bool) -> np.ndarray:
    """Marks one of the two directions in which an undirected edge is stored."""
    return (entries >> 2 & 0x7FFFFFFF < entries >> 33) | directed


def _pairs(plan: Plan, edges: _Edges, seen: _Edges, ranks: range) -> tuple[dict[str, Column], int]:
    """Each split's pairs, what hiding a training pair takes from a degree, and how many were passed over."""
    entries = edges.entries
    is_event = _begins_run(entries, 0) & _once_each(entries, plan.data.directed)
    # An event that happens again is worth predicting. Without times, it is the same edge on both sides.
    is_scored = is_event if plan.data.columns.timestamp else is_event & _begins_pair(entries)
    splits = SPLIT_OF_ROLE[entries & 3]
    scored = {name: entries[is_scored & (splits == code)] for code, name in enumerate(SPLITS)}
    columns: dict[str, Column] = {f"pairs.{name}": _rows(its, ranks) for name, its in scored.items()}

    starts = np.flatnonzero(_begins_pair(seen.entries))
    counts = np.diff(starts, append=len(seen.entries))
    weights = np.add.reduceat(seen.values[:, -1], starts) if plan.schema.edges.weighted else counts
    places = np.searchsorted(seen.entries[starts], scored["train"])
    taken = np.column_stack([counts[places], weights[places]]).astype(np.float32)
    columns["pairs.taken"] = Ragged(columns["pairs.train"][0], as_records(taken))
    return columns, int(np.count_nonzero(is_event & ~is_scored & (splits > TRAIN)))


def sort_edges(builder: Builder, bucket: int, files: Sequence[str], nodes: Listing) -> dict[str, Any]:
    plan, ranks = builder.plan, nodes.ranks[bucket]
    edges = _read_sorted(plan, files, bucket)
    if plan.data.repeats == "merge" and edges.values.size and len(differing := _differing_repeats(edges)):
        differing = differing[_once_each(differing, plan.data.directed)]
        places = np.unique(differing >> 33)[:5].astype(np.int64) - ranks.start
        ids = nodes.rows(plan, bucket)["id"].take(places).to_pylist()
        return {"differing": len(differing), "examples": [f"at node {node}" for node in describe(ids)]}

    columns: dict[str, Column] = {}
    result = {"differing": 0, "held_out_repeats": 0}
    for view in plan.views:
        visible = edges if view == "all" else edges.where(edges.entries & 3 <= _LAST_ROLE_IN[view])
        visible = _merged(visible, plan.data.repeats)
        columns[in_view("neighbors", view)] = rows = _rows(visible.entries, ranks)
        result[view] = len(visible.entries)
        if plan.schema.edges.width:
            columns[in_view("edge_values", view)] = Ragged(rows.offsets, as_records(visible.values))
        if view == "train" and plan.schema.task == "link":
            pairs, result["held_out_repeats"] = _pairs(plan, edges, visible, ranks)
            columns |= pairs
    write_sections(plan.file("rows", bucket), to_batch(columns))
    return result
