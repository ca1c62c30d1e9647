"""From ids to ranks. A node's rank is its place in the order of keys, whatever order the files had."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lgcn_dist.graph.arrays import ArrayWriter, map_array
from lgcn_dist.graph.build.builder import Builder
from lgcn_dist.graph.build.spill import read_section, to_batch, to_matrix, write_sections
from lgcn_dist.ops.jit import Int32s, UInt64Rows, helper, kernel
from lgcn_dist.ops.simd import prefetch
from lgcn_dist.tables.labels import TRAIN
from lgcn_dist.tables.problems import describe

UNKNOWN = -1
_AHEAD = 16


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


def sort_keys(builder: Builder, bucket: int, stage: str, files: Sequence[str], listed: int) -> dict[str, Any]:
    """Orders one bucket's nodes. Files after the first `listed` hold added nodes, which may repeat."""
    sections = [
        read_section(file, bucket).select(["key", "id", "split"]) for file in builder.plan.files(files)
    ]
    nodes = pa.concat_batches(sections)
    keys = to_matrix(nodes["key"], np.uint64)
    order = np.argsort(keys[:, 0])
    if (np.diff(keys[order, 0]) == 0).any():
        order = np.lexsort((keys[:, 1], keys[:, 0]))
    repeats = np.zeros(len(order), bool)
    repeats[1:] = (keys[order[1:]] == keys[order[:-1]]).all(axis=1)
    listed_twice = order[repeats & (order < sum(map(len, sections[:listed])))]
    order = order[~repeats]
    is_seed = nodes["split"].to_numpy()[order] == TRAIN
    sorted_nodes = to_batch({"key": keys[order], "order": order, "seed": is_seed.view(np.uint8)})
    write_sections(builder.plan.file(stage, bucket), sorted_nodes)
    examples = describe(nodes["id"].take(listed_twice[:5]).to_pylist())
    return {"nodes": len(order), "repeats": len(listed_twice), "examples": examples}


def _slots_for(nodes: int) -> int:
    return nodes // 2 + 1


def write_index(builder: Builder, _: int, stage: str, nodes: int) -> bool:
    """All keys in order, and for each of many narrow ranges of keys the rank at which it begins."""
    plan, slots = builder.plan, _slots_for(nodes)
    with ArrayWriter(plan.file(stage, "keys")) as all_keys, ArrayWriter(plan.file(stage, "starts")) as starts:
        for bucket in range(plan.sizes.buckets):
            keys = to_matrix(read_section(plan.file(stage, bucket))["key"], np.uint64)
            if len(keys):
                own = buckets_of(keys, slots)
                begun = np.searchsorted(own, np.arange(starts.rows, own[-1] + 1, dtype=np.int32))
                starts.append((begun + all_keys.rows).astype(np.int32))
                all_keys.append(keys)
        starts.append(np.full(slots + 1 - starts.rows, nodes, np.int32))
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

    def __init__(self, builder: Builder, stage: str, nodes: int) -> None:
        keys, starts = (
            builder.scratch.local_copy(builder.plan.file(stage, name)) for name in ("keys", "starts")
        )
        self._keys = map_array(keys, np.uint64, (nodes, 2))
        self._starts = map_array(starts, np.int32, (_slots_for(nodes) + 1,))

    def ranks(self, keys: np.ndarray) -> np.ndarray:
        return _find(self._keys, self._starts, keys)
