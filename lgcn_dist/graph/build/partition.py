"""Assigns nodes to shards with few edges between them and even nodes, edges and training seeds.

Label propagation gathers nodes into clusters, METIS splits the small graph of clusters, and then first
clusters and then single nodes move to mend the balance and the cut. Edges stream by one bucket at a time,
and what is kept for each node is memory-mapped. The result does not depend on the number of buckets.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymetis

from lgcn_dist.graph.arrays import map_array
from lgcn_dist.graph.build.builder import Builder
from lgcn_dist.graph.build.numbering import chunks_of, number_nodes
from lgcn_dist.graph.build.propagation import NOWHERE, crossing_edges, join_clusters, move_nodes
from lgcn_dist.graph.build.spill import read_section, to_ragged
from lgcn_dist.graph.manifest import in_view
from lgcn_dist.ops.rows import Ragged, offsets_of
from lgcn_dist.tables.splits import TRAIN

_CLUSTERS_PER_SHARD = 40
_CLUSTERING_ROUNDS = 5
_FEW_MOVES = 0.005  # a round that moves a smaller share of the nodes is the last
_NEARLY_EVEN = 0.005
_MOST_CLUSTERS = 200_000
_MOST_CLUSTER_EDGES = 1_000_000
_METIS_BUDGET = 2_000_000  # edges over all tries
_MOST_METIS_TRIES = 12
_MOST_REPEATS = 5
_MIXTURES = np.array([(1, 1, 0.2), (1, 2, 0.2), (2, 1, 0.2)])  # of nodes, edges and seeds
_SLACK = (0.08, 0.08, 0.08)  # how far from even a shard's nodes, edges and seeds may be
# A dense core with more edges than a shard's share can only be evened by cutting through it. Cut edges cost
# traffic at every step and uneven ones mostly disk, so past this share of all edges the core stays whole.
_DEAREST_EDGE_BALANCE = 0.06
_LOOSE_SLACK = (0.08, 1.0, 0.08)
_UNWEIGHTED = np.empty(0, np.int64)


class _Rows(NamedTuple):
    first: int
    edges: Ragged
    edge_weights: np.ndarray
    loads: np.ndarray

    @property
    def nodes(self) -> slice:
        return slice(self.first, self.first + len(self.loads))


class _Stream:
    """The rows of the edges that training sees, read again on each iteration."""

    def __init__(self, builder: Builder, key_stage: str, totals: Sequence[int]) -> None:
        self._builder, self._key_stage = builder, key_stage
        self.nodes, self.edges, _ = totals
        self.unit_loads = builder.plan.partitions / np.maximum(totals, 1)

    def __iter__(self) -> Iterator[_Rows]:
        plan, first = self._builder.plan, 0
        for bucket in range(plan.sizes.buckets):
            edges = to_ragged(read_section(plan.file("rows", bucket))[in_view("neighbors", plan.views[0])])
            seeds = read_section(plan.file(self._key_stage, bucket))["split"].to_numpy() == TRAIN
            loads = np.stack([np.ones(len(seeds)), np.diff(edges.offsets), seeds], 1) * self.unit_loads
            yield _Rows(first, edges, _UNWEIGHTED, loads.astype(np.float32))
            first += len(seeds)

    def per_node(self, name: str, dtype: type[np.generic]) -> np.ndarray:
        self._builder.scratch.require(4 * self.nodes, "partitioning")
        return map_array(self._builder.scratch.path / name, dtype, (self.nodes,), "w+")

    def chunks(self) -> list[slice]:
        return chunks_of(self.nodes)


def _cluster(stream: _Stream) -> tuple[np.ndarray, int]:
    """Each node's cluster, and their number. Nodes of the smallest clusters may be left nowhere."""
    clusters, weights = stream.per_node("clusters", np.int32), stream.per_node("weights", np.float32)
    for rows in stream:
        clusters[rows.nodes] = np.arange(rows.nodes.start, rows.nodes.stop)
        weights[rows.nodes] = rows.loads.mean(axis=1)
    for turn in range(_CLUSTERING_ROUNDS):
        moves, limit = 0, 1 / _CLUSTERS_PER_SHARD
        for rows in stream:
            loads = rows.loads.mean(axis=1)
            moves += join_clusters(rows.first, *rows.edges, loads, limit, turn, clusters, weights)
        if moves < _FEW_MOVES * stream.nodes:
            break

    in_use = stream.per_node("names", np.int32)
    for chunk in stream.chunks():
        in_use[clusters[chunk]] = 1
    kept = np.empty(0, np.int64)
    for chunk in stream.chunks():
        kept = np.concatenate([kept, np.flatnonzero(in_use[chunk]) + chunk.start])
        kept = kept[np.argsort(-weights[kept], kind="stable")[:_MOST_CLUSTERS]]
    names = in_use
    names[:] = NOWHERE
    names[kept] = np.arange(len(kept))
    for chunk in stream.chunks():
        clusters[chunk] = names[clusters[chunk]]
    return clusters, len(kept)


def _sum_loads(graph: _Stream | list[_Rows], groups: np.ndarray, count: int) -> np.ndarray:
    totals = np.zeros((3, count + 1))  # the last is for nodes that are nowhere
    for rows in graph:
        for total, loads in zip(totals, rows.loads.T, strict=True):
            np.add.at(total, groups[rows.nodes], loads.astype(np.float64))
    return totals.T[:count].copy()


def _contract(stream: _Stream, clusters: np.ndarray, count: int) -> tuple[_Rows, float]:
    """The undirected graph of clusters from a sample of the edges, and the total weight it stands for."""

    def collect(rate: float, found: np.ndarray) -> int:
        total = 0
        for rows in stream:
            total = crossing_edges(rows.first, *rows.edges, clusters, rate, found, total)
        return total

    pairs = np.empty(_MOST_CLUSTER_EDGES, np.int64)
    rate = min(1.0, 0.99 * len(pairs) / max(1, stream.edges))
    crossing = collect(rate, pairs)
    if rate < 1 and crossing < len(pairs) // 4:  # few edges cross, so there is room for a larger sample
        rate = min(1.0, 0.9 * rate * len(pairs) / max(1, crossing))
        crossing = collect(rate, pairs)
    pairs = pairs[:crossing]
    pairs, weights = np.unique(np.concatenate([pairs, pairs << 32 | pairs >> 32]), return_counts=True)
    edges = Ragged(offsets_of(np.bincount(pairs >> 32, minlength=count)), pairs.astype(np.int32))
    loads = _sum_loads(stream, clusters, count).astype(np.float32)
    return _Rows(0, edges, weights, loads), 2 * rate * stream.edges


def _refine(
    graph: _Stream | list[_Rows], shards: np.ndarray, count: int, slack: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """A low penalty lets nodes trade places through full shards, and a high one then enforces balance."""
    loads = _sum_loads(graph, shards, count)
    for penalty in penalties:
        moves = sum(
            move_nodes(rows.first, *rows.edges, rows.edge_weights, rows.loads, slack, penalty, shards, loads)
            for rows in graph
        )
        if moves < _FEW_MOVES * len(shards) and (_excess(loads, slack) < _NEARLY_EVEN).all():
            break
    return loads


def _excess(loads: np.ndarray, slack: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(loads - 1) - slack, 0) * loads.any(axis=0)  # there may be no seeds or edges


class _Split(NamedTuple):
    cost: float  # the share of edges cut, plus a penalty for imbalance
    shards: np.ndarray
    slack: np.ndarray


def undisturbed(run_metis: Callable[[], Any]) -> list[int]:
    """Returns the parts that METIS gives when nothing else draws from the C library's random numbers.

    Ray's threads draw from them now and then, which changes that one run. So beside Ray, two runs must agree.
    """
    found = [list(run_metis().vertex_part)]
    while "ray" in sys.modules and found[-1] not in found[:-1] and len(found) < _MOST_REPEATS:
        found.append(list(run_metis().vertex_part))
    return found[-1]


def _split_clusters(coarse: _Rows, count: int, edge_weight: float, slack: np.ndarray) -> _Split:
    """The best of several METIS runs. It balances one weight only, so each run mixes the loads anew."""
    if len(coarse.loads) <= count:
        return _Split(0, np.arange(len(coarse.loads), dtype=np.int32), slack)
    adjacency = pymetis.CSRAdjacency(coarse.edges.offsets, coarse.edges.values.astype(np.int64))
    owners = coarse.edges.row_of_values()
    penalties = edge_weight / count * np.geomspace(0.1, 10, 12)
    splits = []
    tries = np.clip(_METIS_BUDGET // (len(owners) + count * len(coarse.loads)), 1, _MOST_METIS_TRIES)
    for attempt in range(tries):
        mixture = _MIXTURES[attempt % len(_MIXTURES)] * (slack.min() / slack) ** 0.5
        weights = np.ceil((coarse.loads * mixture).sum(axis=1) * 1e7 / count).astype(np.int64)
        options = pymetis.Options(seed=attempt, ufactor=40)
        run = partial(
            pymetis.part_graph,
            count,
            adjacency,
            vweights=weights,
            eweights=coarse.edge_weights,
            options=options,
        )
        shards = np.array(undisturbed(partial(run, recursive=False)), np.int32)
        excess = _excess(_refine([coarse], shards, count, slack, penalties), slack)
        cut = coarse.edge_weights[shards[owners] != shards[coarse.edges.values]].sum()
        splits.append(_Split((cut + 2 * penalties[-1] * (excess**2).sum()) / edge_weight, shards, slack))
    return min(splits, key=lambda split: split.cost)


def partition(builder: Builder, _: int, key_stage: str, totals: Sequence[int]) -> list[int]:
    """Numbers the nodes, and returns the shards' bounds."""
    count, stream = builder.plan.partitions, _Stream(builder, key_stage, totals)
    shards, num_clusters = _cluster(stream)
    coarse, edge_weight = _contract(stream, shards, num_clusters)
    # The slack is at least one unit, since a few seeds cannot be spread evenly.
    even, loose = (
        _split_clusters(coarse, count, max(edge_weight, 1), np.maximum(slack, stream.unit_loads))
        for slack in (_SLACK, _LOOSE_SLACK)
    )
    split = loose if even.cost - loose.cost > _DEAREST_EDGE_BALANCE else even
    shard_of_cluster = np.append(split.shards, NOWHERE)
    for chunk in stream.chunks():
        shards[chunk] = shard_of_cluster[shards[chunk]]
    penalties = max(stream.edges, stream.nodes) / count * np.geomspace(3, 300, 5)
    _refine(stream, shards, count, split.slack, penalties)
    return number_nodes(builder, shards)
