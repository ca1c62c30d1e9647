"""From ids to ranks. A rank is a place in the order of keys, whatever order the files had."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from lgcn_dist.graph.arrays import map_array
from lgcn_dist.graph.build.builder import Builder
from lgcn_dist.graph.build.plan import Plan
from lgcn_dist.graph.build.spill import read_section, read_sections, to_batch, to_matrix, write_sections
from lgcn_dist.graph.build.writers import ArrayWriters
from lgcn_dist.ops.jit import Int32s, UInt64Rows, helper, kernel
from lgcn_dist.ops.simd import prefetch
from lgcn_dist.tables.problems import describe
from lgcn_dist.tables.splits import TRAIN

UNKNOWN = -1
_AHEAD = 16
_MARKS: dict[str, type[np.generic]] = {"split": np.int8, "side": np.int8, "graph": np.int32}


@helper
def bucket_of(key: np.uint64, count: int) -> int:
    """Keys are uniform, so equal ranges of them are even buckets."""
    return int(np.int64((key >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)))


@kernel
def buckets_of(keys: UInt64Rows, count: int) -> np.ndarray:
    buckets = np.empty(len(keys), np.int32)
    for index in range(len(keys)):
        buckets[index] = bucket_of(keys[index, 0], count)
    return buckets


@dataclass(frozen=True)
class Listing:
    """The spilled rows of nodes, or of graphs, once their ids are sorted."""

    stage: str
    files: Sequence[str]
    ranks: Sequence[range]  # of each bucket

    @property
    def count(self) -> int:
        return self.ranks[-1].stop

    def rows(self, plan: Plan, bucket: int) -> pa.RecordBatch:
        """One for each rank."""
        order = read_section(plan.file(self.stage, bucket))["order"]
        return read_sections(plan.files(self.files), bucket).take(order)


def sort_keys(builder: Builder, bucket: int, stage: str, files: Sequence[str], listed: int) -> dict[str, Any]:
    """Orders one bucket's rows. Files after the first `listed` hold added ids, which may repeat."""
    sections = [read_section(file, bucket) for file in builder.plan.files(files)]
    marks = [name for name in _MARKS if name in sections[0].schema.names]
    rows = pa.concat_batches([section.select(["key", "id", *marks]) for section in sections])
    keys = to_matrix(rows["key"], np.uint64)
    order = np.argsort(keys[:, 0])
    if (np.diff(keys[order, 0]) == 0).any():  # of repeats, the one on the earliest side stays
        order = np.lexsort((rows["side"].to_numpy(), keys[:, 1], keys[:, 0]))
    repeats = np.zeros(len(order), bool)
    repeats[1:] = (keys[order[1:]] == keys[order[:-1]]).all(axis=1)
    listed_twice = order[repeats & (order < sum(map(len, sections[:listed])))]
    order = order[~repeats]
    columns = {name: rows[name].to_numpy()[order] for name in marks}
    batch = to_batch({"key": keys[order], "order": order, **columns})
    write_sections(builder.plan.file(stage, bucket), batch)
    return {
        "rows": len(order),
        "visible": int(np.count_nonzero(columns["side"] == TRAIN)),
        "seeds": int(np.count_nonzero(columns["split"] == TRAIN)),
        "repeats": len(listed_twice),
        "examples": describe(rows["id"].take(listed_twice[:5]).to_pylist()),
    }


def _slots_for(nodes: int) -> int:
    return nodes // 2 + 1


def write_index(builder: Builder, _: int, listing: Listing) -> bool:
    """All keys in order, and for each of many narrow ranges of keys the rank at which it begins."""
    plan, slots = builder.plan, _slots_for(listing.count)
    with ArrayWriters(plan.work / listing.stage) as writers:
        all_keys, starts = writers["keys"], writers["starts"]
        for bucket in range(plan.sizes.buckets):
            rows = read_section(plan.file(listing.stage, bucket))
            if len(keys := to_matrix(rows["key"], np.uint64)):
                own = buckets_of(keys, slots)
                begun = np.searchsorted(own, np.arange(starts.rows, own[-1] + 1, dtype=np.int32))
                starts.append((begun + all_keys.rows).astype(np.int32))
                all_keys.append(keys)
                for name in _MARKS.keys() & rows.schema.names:
                    writers[name].append(rows[name].to_numpy())
        starts.append(np.full(slots + 1 - starts.rows, listing.count, np.int32))
    return True


@kernel
def _find(all_keys: UInt64Rows, starts: Int32s, keys: UInt64Rows) -> np.ndarray:
    slots, last = len(starts) - 1, len(keys) - 1
    ranks = np.full(len(keys), UNKNOWN, np.int32)
    for index in range(len(keys)):
        prefetch(starts, bucket_of(keys[min(index + 2 * _AHEAD, last), 0], slots))
        upcoming = 2 * starts[bucket_of(keys[min(index + _AHEAD, last), 0], slots)]
        prefetch(all_keys, upcoming)
        prefetch(all_keys, upcoming + 6)
        slot = bucket_of(keys[index, 0], slots)
        for rank in range(starts[slot], starts[slot + 1]):
            if all_keys[rank, 0] == keys[index, 0] and all_keys[rank, 1] == keys[index, 1]:
                ranks[index] = rank
                break
    return ranks


class IdIndex:
    """Memory-mapped from this host's disk: 18 bytes a node."""

    def __init__(self, builder: Builder, listing: Listing) -> None:
        self._builder, self._listing = builder, listing
        self._keys = self._map("keys", np.uint64, listing.count, 2)
        self._starts = self._map("starts", np.int32, _slots_for(listing.count) + 1)

    def _map(self, name: str, dtype: type[np.generic], *shape: int) -> np.ndarray:
        path = self._builder.scratch.local_copy(self._builder.plan.file(self._listing.stage, name))
        return map_array(path, dtype, shape)

    def ranks(self, keys: np.ndarray) -> np.ndarray:
        return _find(self._keys, self._starts, keys)

    def marks(self, name: str) -> np.ndarray:
        """By rank."""
        return self._map(name, _MARKS[name], self._listing.count)
