"""The memory and disk that training will take, from the unit costs in docs/sizing.md. It needs no torch."""

from typing import TypedDict

from lgcn_dist.config import Config
from lgcn_dist.graph.manifest import Manifest
from lgcn_dist.jobs.defaults import bounds_of, settle_defaults

_WORKER_BYTES = 600_000_000  # a process with torch, and a chunk of inference
_RAY_BYTES = 1_300_000_000
_COPIES_OF_A_BATCH = 3
_STORED_COPIES_OF_VECTORS = 7  # last and best, in two checkpoints and staged; and the model


class Needs(TypedDict):
    """In bytes, over all hosts."""

    workers: int
    memory: int
    graph_disk: int  # exact
    scratch_disk: int
    checkpoint_disk: int  # of the nodes' learned vectors, beside which the other weights are small


def _batch_nodes(config: Config, manifest: Manifest) -> int:
    bounds, seeds = bounds_of(config), float(config.sampler.batch_size) + int(config.sampler.unlabelled)
    if config.task == "graph":
        graphs = sum(shard.rows("graph.split") for shard in manifest.shards)
        return int(manifest.nodes * min(1, seeds / graphs))
    reached = frontier = seeds * (3 if config.task == "link" else 1)
    degree = manifest.stored_edges / manifest.nodes
    for fanout in bounds.fanouts:
        frontier *= min(fanout or degree, degree)
        reached += frontier
    return int(min(reached, manifest.nodes, bounds.max_nodes or reached))


def _stored_channels(config: Config, manifest: Manifest) -> int:
    """What inference keeps for each node: its degree, and what each layer aggregates."""
    model, hidden = config.model, int(config.model.hidden_channels)
    outputs = max(1, len(manifest.labels.classes)) if config.task == "node" else hidden
    outputs *= 1 + (config.task == "link" and manifest.directed)
    if model.name == "lgcn":
        layers = [hidden + place * int(model.conv_channels) for place in range(model.num_layers)]
        rows = {"gcn": int(model.hops), "smoothed": 2 * int(model.hops) - 1}.get(model.embedding, 0)
        layers += [hidden] * rows
        layers += [outputs] if model.classifier == "gcn" else []
    else:
        layers = [hidden] * (model.num_layers - 1) + [hidden if model.residual else outputs]
    return 1 + sum(layers) + outputs * (config.task != "node")


def estimate_needs(config: Config, manifest: Manifest) -> Needs:
    config = settle_defaults(config, manifest)
    workers = 1 if config.cluster.workers == "auto" else config.cluster.workers
    learned = 4 * int(config.model.node_embedding)
    node_bytes = manifest.feature_bytes + learned + 4 * int(config.model.hidden_channels)
    batches = _COPIES_OF_A_BATCH * _batch_nodes(config, manifest) * node_bytes
    uses_ray = workers > 1 or config.cluster.address is not None
    return Needs(
        workers=workers,
        memory=workers * (_WORKER_BYTES + batches) + learned * manifest.nodes + _RAY_BYTES * uses_ray,
        graph_disk=sum(array.nbytes for shard in manifest.shards for array in shard.arrays.values()),
        scratch_disk=4 * _stored_channels(config, manifest) * manifest.nodes,
        checkpoint_disk=_STORED_COPIES_OF_VECTORS * learned * manifest.nodes,
    )
