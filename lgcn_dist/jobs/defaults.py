"""Settles the `auto` settings that depend on the graph. Nothing here depends on the machine."""

from lgcn_dist.config import Config, ModelConfig
from lgcn_dist.errors import InputError
from lgcn_dist.graph.manifest import Manifest
from lgcn_dist.sampling.bfs import Bounds
from lgcn_dist.sampling.schedule import Schedule
from lgcn_dist.tasks.target_card import TargetCard, metrics_of

_EDGES_OF_A_STEP = 100_000  # an evaluation then costs no more than the steps between two of them
_SMALL_GRAPH_EDGES = 2_000_000  # up to here a step can afford all neighbours, as evaluation sees them
_BATCH_BYTES = 128 << 20
_EVALUATIONS_OF_PATIENCE = 20
_LEARNED_CHANNELS = 64
_MOST_HIDDEN = 0.2  # of the training edges, by one batch of a link task


def _settle_model(config: Config, manifest: Manifest) -> ModelConfig:
    model, is_featureless = config.model, not manifest.features.columns
    if model.degree_features == "auto":
        model = model.replace(degree_features=is_featureless)
    if model.node_embedding == "auto":
        # A vector that is learned for one node says nothing of a node that training does not see.
        helps = is_featureless and config.task != "graph" and not config.data.inductive
        model = model.replace(node_embedding=_LEARNED_CHANNELS * helps)
    if is_featureless and not (model.degree_features or model.node_embedding):
        raise InputError(
            "The nodes have no features, so the model needs model.degree_features or model.node_embedding."
        )
    return model


def _settle_metric(config: Config, manifest: Manifest) -> str:
    target = None if config.task == "link" else TargetCard.fit(manifest.labels, config.data.target_transform)
    metrics = metrics_of(target)
    if config.train.metric not in ("auto", *metrics):
        raise InputError(
            f"train.metric={config.train.metric} does not suit this target. It has: {', '.join(metrics)}."
        )
    return metrics[0] if config.train.metric == "auto" else config.train.metric


def settle_defaults(config: Config, manifest: Manifest) -> Config:
    sampler, model = config.sampler, _settle_model(config, manifest)
    train = config.train.replace(metric=_settle_metric(config, manifest))
    if config.task == "graph":
        sampler = sampler.replace(fanout=None, max_nodes=None)
    if sampler.fanout == "auto":
        # The k largest of fewer than k neighbours would be padded with zeros that evaluation never sees.
        least = model.k if model.name == "lgcn" else 1
        fanout = [max(least, 15 if hop == 0 else 10) for hop in range(model.depth)]
        sampler = sampler.replace(fanout=None if manifest.stored_edges <= _SMALL_GRAPH_EDGES else fanout)
    if sampler.max_nodes == "auto":
        node_bytes = manifest.feature_bytes + 4 * (model.hidden_channels + int(model.node_embedding))
        sampler = sampler.replace(max_nodes=max(16 * sampler.batch_size, _BATCH_BYTES // node_bytes))
    if train.eval_every == "auto":
        train = train.replace(eval_every=10 * max(1, manifest.stored_edges // (10 * _EDGES_OF_A_STEP)))
    if train.patience == "auto":
        train = train.replace(patience=_EVALUATIONS_OF_PATIENCE * int(train.eval_every))
    return config.replace(
        data=config.data.replace(partitions=len(manifest.shards)), model=model, sampler=sampler, train=train
    )


def bounds_of(config: Config) -> Bounds:
    fanout, max_nodes = config.sampler.fanout, config.sampler.max_nodes
    assert fanout != "auto" and max_nodes != "auto"
    fanouts = fanout if isinstance(fanout, list) else [fanout] * config.model.depth
    return Bounds(fanouts, max_nodes, config.sampler.max_frontier)


def schedule_of(config: Config, manifest: Manifest, workers: int) -> Schedule:
    examples, batch_size = manifest.split_size("train"), config.sampler.batch_size
    if config.task == "link":
        batch_size = min(batch_size, max(1, int(_MOST_HIDDEN * examples)))
    return Schedule(config.seed, examples, batch_size, workers)
