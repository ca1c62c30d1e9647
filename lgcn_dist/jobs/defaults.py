"""Settles the `auto` settings that depend on the graph. Nothing here depends on the machine."""

from lgcn_dist.config import Config
from lgcn_dist.graph.manifest import Manifest
from lgcn_dist.sampling.bfs import Bounds

_EDGES_OF_A_STEP = 100_000  # an evaluation then costs no more than the steps between two of them
_SMALL_GRAPH_EDGES = 2_000_000  # up to here a step can afford all neighbours, as evaluation sees them
_BATCH_BYTES = 128 << 20
_EVALUATIONS_OF_PATIENCE = 20


def settle_defaults(config: Config, manifest: Manifest) -> Config:
    sampler, train, model = config.sampler, config.train, config.model
    if sampler.fanout == "auto":
        # The k largest of fewer than k neighbours would be padded with zeros that evaluation never sees.
        least = model.k if model.name == "lgcn" else 1
        fanout = [max(least, 15 if hop == 0 else 10) for hop in range(model.depth)]
        sampler = sampler.replace(fanout=None if manifest.stored_edges <= _SMALL_GRAPH_EDGES else fanout)
    if sampler.max_nodes == "auto":
        node_bytes = manifest.feature_bytes + 4 * model.hidden_channels
        sampler = sampler.replace(max_nodes=max(16 * sampler.batch_size, _BATCH_BYTES // node_bytes))
    if train.eval_every == "auto":
        train = train.replace(eval_every=10 * max(1, manifest.stored_edges // (10 * _EDGES_OF_A_STEP)))
    if train.patience == "auto":
        train = train.replace(patience=_EVALUATIONS_OF_PATIENCE * int(train.eval_every))
    return config.replace(
        data=config.data.replace(partitions=len(manifest.shards)), sampler=sampler, train=train
    )


def bounds_of(config: Config) -> Bounds:
    fanout, max_nodes = config.sampler.fanout, config.sampler.max_nodes
    assert fanout != "auto" and max_nodes != "auto"
    fanouts = fanout if isinstance(fanout, list) else [fanout] * config.model.depth
    return Bounds(fanouts, max_nodes, config.sampler.max_frontier)
