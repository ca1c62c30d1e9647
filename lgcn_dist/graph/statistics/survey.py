"""One pass over the shards, of which only one at a time is brought to this host."""

import secrets
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from lgcn_dist.graph.build.numbering import chunks_of
from lgcn_dist.graph.manifest import TRAINING_EXAMPLES, PreparedGraph, in_view
from lgcn_dist.graph.shard import Shard
from lgcn_dist.graph.statistics.components import Components
from lgcn_dist.graph.statistics.distribution import Distribution, Histogram
from lgcn_dist.graph.statistics.homophily import Homophily, Likeness
from lgcn_dist.ops.rows import Ragged
from lgcn_dist.progress import progress
from lgcn_dist.storage.scratch import Scratch

_SAMPLE_ROWS, _SAMPLE_BYTES = 10_000, 32 << 20


class Survey(NamedTuple):
    degrees: Distribution
    components: Distribution  # of their sizes
    graph_sizes: Distribution | None
    homophily: Homophily | None
    sample: dict[str, np.ndarray]  # of a node task: some training nodes' rows of the arrays that are dense

    @property
    def isolated(self) -> int:
        return self.components["bins"][0]["count"] if self.components["least"] == 1 else 0


def _own_scratch() -> closing[Scratch]:
    return closing(Scratch(secrets.token_hex(8)))


def _shards(graph: PreparedGraph) -> Iterator[Shard]:
    for index in range(len(graph.manifest.shards)):
        with _own_scratch() as scratch:
            yield Shard(graph, index, scratch)


def _add_lengths(histogram: Histogram, rows: Ragged) -> None:
    for chunk in chunks_of(len(rows.offsets) - 1):
        histogram.add(np.diff(rows.offsets[chunk.start : chunk.stop + 1]))


def _sample(graph: PreparedGraph, shard: Shard) -> dict[str, np.ndarray]:
    """A shard's nodes are in the order of their hashes, so its first are a uniform sample."""
    manifest = graph.manifest
    size = -(-min(_SAMPLE_ROWS, _SAMPLE_BYTES // manifest.feature_bytes) // len(manifest.shards))
    rows = np.asarray(shard.column(TRAINING_EXAMPLES))[:size] - shard.start
    columns = {name: shard.column(name) for name in ("label", *manifest.features.arrays)}
    return {name: column[rows] for name, column in columns.items() if isinstance(column, np.ndarray)}


def survey(graph: PreparedGraph) -> Survey:
    manifest, degrees, graph_sizes, samples = graph.manifest, Histogram(), Histogram(), []
    # A link task's held-out edges are its labels.
    neighbors = in_view("neighbors", "train" if manifest.task == "link" else "all")
    with _own_scratch() as scratch, progress("Reading shards", len(manifest.shards)) as report:
        scratch.require(4 * manifest.nodes, "finding the components")
        components, likeness = Components(manifest.nodes, scratch), None
        if manifest.task == "node" and manifest.split_size("train"):
            likeness = Likeness(manifest, scratch)
            for shard in _shards(graph):
                shard.fetch(["split", "label"])
                likeness.add_labels(shard)
        for done, shard in enumerate(_shards(graph), 1):
            shard.fetch()
            edges = Ragged(*shard.column(neighbors))
            _add_lengths(degrees, edges)
            components.add(edges, shard.start)
            if likeness:
                likeness.add_edges(edges, shard.start)
                samples.append(_sample(graph, shard))
            if manifest.task == "graph":
                _add_lengths(graph_sizes, Ragged(*shard.column("graph.nodes")))
            report(done, "")
        names = samples[0] if samples else ()
        return Survey(
            degrees.summary(),
            components.sizes(),
            graph_sizes.summary() if manifest.task == "graph" else None,
            likeness.homophily() if likeness else None,
            {name: np.concatenate([sample[name] for sample in samples]) for name in names},
        )
