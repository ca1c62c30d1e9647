"""Whether a graph task's batches fit the memory budget. They hold whole graphs, so no sampler bounds them."""

import secrets
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from lgcn_dist.config import Config, ModelConfig
from lgcn_dist.errors import InputError
from lgcn_dist.graph.build.numbering import chunks_of
from lgcn_dist.graph.manifest import TRAINING_EXAMPLES, Manifest, PreparedGraph
from lgcn_dist.graph.shard import Shard
from lgcn_dist.storage.scratch import Scratch

# These costs were measured on a CPU. docs/sizing.md gives the peaks that they come from.
_WORKER_BYTES = 440_000_000
_EDGE_BYTES = 40
_ROWS_OF_A_LAYER = 10  # kept for the backward pass, or made in it
_COPIES_OF_A_GRID = 1.7
_BATCHES_HELD = 3


def _floats_of_a_node(model: ModelConfig) -> float:
    hidden = int(model.hidden_channels)
    if model.name != "lgcn":
        rows = _ROWS_OF_A_LAYER + (2 * model.heads if model.name == "gat" else 0)
        return rows * hidden * max(1, model.num_layers)
    inputs = sum(hidden + layer * int(model.conv_channels) for layer in range(model.num_layers))
    return _ROWS_OF_A_LAYER * hidden * int(model.hops) + _COPIES_OF_A_GRID * (int(model.k) + 1) * inputs


def _unit_costs(model: ModelConfig, manifest: Manifest) -> np.ndarray:
    """Returns the bytes that a training step takes for each node and for each stored edge."""
    node = 4 * _floats_of_a_node(model) + _BATCHES_HELD * manifest.feature_bytes
    edge = _EDGE_BYTES + _BATCHES_HELD * 4 * manifest.edge_features.width
    if model.is_custom:  # a PyG layer makes a message for each edge
        edge += 4 * int(model.hidden_channels) * (1 + model.num_layers)
    return np.array([node, edge])


def _training_sizes(graph: PreparedGraph) -> Iterator[np.ndarray]:
    """Yields, for each shard, a row for each training graph: its nodes and its stored edges."""
    first_graph = 0
    for index in range(len(graph.manifest.shards)):
        with closing(Scratch(secrets.token_hex(8))) as scratch:
            shard = Shard(graph, index, scratch)
            shard.fetch(["graph", "degree", TRAINING_EXAMPLES])
            (offsets, members), degrees = shard.column("graph.nodes"), np.asarray(shard.column("degree"))
            edges = np.zeros(len(offsets) - 1)
            for chunk in chunks_of(len(members)):
                own = members[chunk] - shard.start
                owners = np.searchsorted(offsets, chunk.start + np.arange(len(own)), "right") - 1
                np.add.at(edges, owners, degrees[own].astype(float))
            trained = np.asarray(shard.column(TRAINING_EXAMPLES)) - first_graph
            yield np.column_stack([np.diff(offsets), edges])[trained]
            first_graph += len(edges)


def check_batch_memory(config: Config, graph: PreparedGraph, worker_memory: int) -> None:
    """Refuses a graph task whose largest graph, with average ones around it, would not fit in a step.

    `config` has its defaults settled. A smaller batch is not chosen, since that would change the result.
    """
    if config.task != "graph" or config.cluster.device == "cuda":
        return
    manifest, room = graph.manifest, worker_memory - _WORKER_BYTES
    costs = _unit_costs(config.model, manifest)
    if costs @ (manifest.nodes, manifest.stored_edges) <= room:
        return
    largest, total = np.zeros(2), 0.0
    for sizes in filter(len, _training_sizes(graph)):
        needs = sizes @ costs
        largest, total = max(largest, sizes[needs.argmax()], key=costs.dot), total + needs.sum()
    graphs, most = manifest.split_size("train"), costs @ largest
    batch_size, usual = min(int(config.sampler.batch_size), graphs), (total - most) / max(1, graphs - 1)
    if (needed := most + (batch_size - 1) * usual) <= room:
        return
    if most <= room:
        fix = f"Set sampler.batch_size={1 + int((room - most) // usual)}"
    else:
        fix = "Split the largest graphs, lower model.hidden_channels"
    nodes, edges = int(largest[0]), int(largest[1]) // (1 if manifest.directed else 2)
    raise InputError(
        f"A training step takes {batch_size:,} whole graphs, of which the largest has {nodes:,} nodes and "
        f"{edges:,} edges. That needs about {(_WORKER_BYTES + needed) / 1e9:.1f} GB, and a worker has "
        f"{worker_memory / 1e9:.1f} GB. {fix}, or raise cluster.memory."
    )
