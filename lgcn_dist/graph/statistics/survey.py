"""Passes over the shards, of which only one at a time is brought to this host."""

import secrets
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from lgcn_dist.graph.build.numbering import chunks_of
from lgcn_dist.graph.manifest import PreparedGraph, in_view
from lgcn_dist.graph.shard import Shard
from lgcn_dist.graph.statistics.components import Components
from lgcn_dist.graph.statistics.distribution import Distribution, Histogram
from lgcn_dist.graph.statistics.homophily import Homophily, Likeness
from lgcn_dist.ops.rows import Ragged
from lgcn_dist.progress import progress
from lgcn_dist.storage.scratch import Scratch

_SHARDS_AT_A_GLANCE, _EDGES_AT_A_GLANCE = 4, 1 << 20  # the edges are for each of those shards


class Structure(NamedTuple):
    """What is judged of a graph's edges."""

    isolated: float  # as a share of the nodes
    most_neighbors: int
    homophily: Homophily | None


class Survey(NamedTuple):
    degrees: Distribution
    components: Distribution  # of their sizes
    graph_sizes: Distribution | None
    homophily: Homophily | None

    @property
    def isolated(self) -> int:
        return self.components["bins"][0]["count"] if self.components["least"] == 1 else 0

    @property
    def structure(self) -> Structure:
        return Structure(self.isolated / self.degrees["count"], self.degrees["most"], self.homophily)


def _own_scratch() -> closing[Scratch]:
    return closing(Scratch(secrets.token_hex(8)))


def _shards(graph: PreparedGraph, every: int = 1) -> Iterator[Shard]:
    for index in range(0, len(graph.manifest.shards), every):
        with _own_scratch() as scratch:
            yield Shard(graph, index, scratch)


def _add_lengths(histogram: Histogram, rows: Ragged) -> None:
    for chunk in chunks_of(len(rows.offsets) - 1):
        histogram.add(np.diff(rows.offsets[chunk.start : chunk.stop + 1]))


def _likeness(graph: PreparedGraph, scratch: Scratch) -> Likeness | None:
    """Returns a `Likeness` that holds the labels, where nodes have any."""
    if graph.manifest.task != "node" or not graph.manifest.split_size("train"):
        return None
    likeness = Likeness(graph.manifest, scratch)
    for shard in _shards(graph):
        shard.fetch(["split", "label"])
        likeness.add_labels(shard)
    return likeness


def survey(graph: PreparedGraph) -> Survey:
    """Returns exact statistics, for which it reads the whole graph."""
    manifest, degrees, graph_sizes = graph.manifest, Histogram(), Histogram()
    # A link task's held-out edges are its labels.
    neighbors = in_view("neighbors", "train" if manifest.task == "link" else "all")
    with _own_scratch() as scratch, progress("Reading shards", len(manifest.shards)) as report:
        scratch.require(4 * manifest.nodes, "finding the components")
        components, likeness = Components(manifest.nodes, scratch), _likeness(graph, scratch)
        for done, shard in enumerate(_shards(graph), 1):
            shard.fetch()
            edges = Ragged(*shard.column(neighbors))
            _add_lengths(degrees, edges)
            components.add(edges, shard.start)
            if likeness:
                likeness.add_edges(edges, shard.start)
            if manifest.task == "graph":
                _add_lengths(graph_sizes, Ragged(*shard.column("graph.nodes")))
            report(done, "")
        return Survey(
            degrees.summary(),
            components.sizes(),
            graph_sizes.summary() if manifest.task == "graph" else None,
            likeness.homophily() if likeness else None,
        )


def glance(graph: PreparedGraph) -> Structure:
    """Returns estimates from the labels and a few shards' edges. It reads no features."""
    manifest, nodes, unlinked, most = graph.manifest, 0, 0, 0
    with _own_scratch() as scratch:
        likeness = _likeness(graph, scratch)
        for shard in _shards(graph, -(-len(manifest.shards) // _SHARDS_AT_A_GLANCE)):
            shard.fetch(["degree", "neighbors"] if likeness else ["degree"])
            degrees = np.asarray(shard.column("degree"))
            nodes, unlinked = nodes + len(degrees), unlinked + len(degrees) - int(np.count_nonzero(degrees))
            most = max(most, int(degrees.max(initial=0)))
            if likeness:
                # A shard's nodes are in the order of their hashes, so its first are a uniform sample.
                offsets, values = shard.column("neighbors")
                rows = np.searchsorted(offsets, _EDGES_AT_A_GLANCE)
                likeness.add_edges(Ragged(offsets[: rows + 1], values), shard.start)
        # In a directed graph, a node without incoming edges may well have outgoing ones.
        isolated = 0.0 if manifest.directed else unlinked / max(1, nodes)
        return Structure(isolated, most, likeness.homophily() if likeness else None)
