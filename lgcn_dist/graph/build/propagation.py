"""The partitioner's kernels. Each takes the rows of one bucket, and is called on the buckets in turn.

A node's load is what it adds to a shard: itself, its edges, and a training seed if it is one. Loads are
scaled so that an even shard has 1 of each.
"""

import numpy as np

from lgcn_dist.ops.jit import DoubleRows, Doubles, FloatRows, Floats, Int32s, Int64s, Out, helper, kernel
from lgcn_dist.ops.random import random_below, random_bits
from lgcn_dist.ops.simd import prefetch

NOWHERE = -1
_AHEAD = 24
_MOST_VOTERS = 128  # a hub asks only so many neighbours; they come in hashed order
_TABLE_SIZE = 512


@kernel
def join_clusters(
    first: int,
    offsets: Int64s,
    neighbors: Int32s,
    weights: Floats,
    limit: float,
    key: int,
    clusters: Out[Int32s],
    cluster_weights: Out[Floats],
) -> int:
    """Label propagation: each node joins the cluster with most of its neighbours that has room for it."""
    names, votes = np.full(_TABLE_SIZE, NOWHERE, np.int32), np.zeros(_TABLE_SIZE, np.int32)
    used = np.empty(_MOST_VOTERS, np.int32)
    moves = 0
    for row in range(len(offsets) - 1):
        distinct = 0
        for entry in range(offsets[row], min(offsets[row + 1], offsets[row] + _MOST_VOTERS)):
            prefetch(clusters, neighbors[min(entry + _AHEAD, len(neighbors) - 1)])
            cluster = clusters[neighbors[entry]]
            slot = cluster & (_TABLE_SIZE - 1)
            while names[slot] != cluster and names[slot] != NOWHERE:
                slot = (slot + 1) & (_TABLE_SIZE - 1)
            if names[slot] == NOWHERE:
                prefetch(cluster_weights, cluster)
                names[slot], used[distinct] = cluster, slot
                distinct += 1
            votes[slot] += 1

        own = best = clusters[first + row]
        best_score, tie_key = 0, random_bits(key, first + row)
        for index in range(distinct):
            cluster, count = names[used[index]], votes[used[index]]
            names[used[index]], votes[used[index]] = NOWHERE, 0
            if count >= best_score >> 16 and (
                cluster == own or cluster_weights[cluster] + weights[row] <= limit
            ):
                score = count << 16 | random_below(tie_key, cluster, 1 << 16)
                if score > best_score:
                    best, best_score = cluster, score
        if best != own:
            cluster_weights[own] -= weights[row]
            cluster_weights[best] += weights[row]
            clusters[first + row] = best
            moves += 1
    return moves


@kernel
def crossing_edges(
    first: int,
    offsets: Int64s,
    neighbors: Int32s,
    clusters: Int32s,
    rate: float,
    found: Out[Int64s],
    count: int,
) -> int:
    """Counts a share `rate` of the edges between clusters, and lists them in `found` while it has room."""
    threshold = np.uint64(min(rate, 0.999999) * 2.0**64)
    for row in range(len(offsets) - 1):
        own, row_key = np.int64(clusters[first + row]), random_bits(0, first + row)
        for entry in range(offsets[row], offsets[row + 1]):
            if rate < 1 and random_bits(row_key, neighbors[entry]) >= threshold:
                continue
            other = clusters[neighbors[entry]]
            if other != own and min(own, other) != NOWHERE:
                if count < len(found):
                    found[count] = own << 32 | other
                count += 1
    return count


@helper
def _added_excess(
    shard_loads: np.ndarray, shard: int, loads: np.ndarray, row: int, slack: np.ndarray
) -> float:
    """How much a shard's squared distance from even, beyond the slack, grows if it takes the node."""
    added = 0.0
    for kind in range(len(slack)):
        before = shard_loads[shard, kind] - 1
        added += max(abs(before + loads[row, kind]) - slack[kind], 0.0) ** 2
        added -= max(abs(before) - slack[kind], 0.0) ** 2
    return added


@kernel
def move_nodes(
    first: int,
    offsets: Int64s,
    neighbors: Int32s,
    edge_weights: Int64s,
    loads: FloatRows,
    slack: Doubles,
    penalty: float,
    shards: Out[Int32s],
    shard_loads: Out[DoubleRows],
) -> int:
    """Moves each node to the shard where its edges, less a penalty for imbalance, count most."""
    links = np.zeros(len(shard_loads) + 1)  # the last is for neighbours that are nowhere yet
    moves = 0
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            prefetch(shards, neighbors[min(entry + _AHEAD, len(neighbors) - 1)])
            links[shards[neighbors[entry]]] += edge_weights[entry] if len(edge_weights) else 1
        own = best = shards[first + row]
        if own != NOWHERE:
            for kind in range(len(slack)):
                shard_loads[own, kind] -= loads[row, kind]
        best_score = -np.inf
        for shard in range(len(shard_loads)):
            # Among equals the emptier shard wins, which makes room where it is short.
            score = links[shard] - 1e-3 * shard_loads[shard, 0]
            score -= penalty * _added_excess(shard_loads, shard, loads, row, slack)
            if score > best_score:
                best, best_score = shard, score
        links[:] = 0
        for kind in range(len(slack)):
            shard_loads[best, kind] += loads[row, kind]
        shards[first + row] = best
        moves += best != own
    return moves
