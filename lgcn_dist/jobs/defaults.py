"""Settles the `auto` settings that depend on the graph. Nothing here depends on the machine."""

from lgcn_dist.config import Config, load_config
from lgcn_dist.config.loading import flatten
from lgcn_dist.config.values import BATCH_SIZE
from lgcn_dist.errors import InputError
from lgcn_dist.graph.manifest import Manifest
from lgcn_dist.jobs.recipes import Recipe, Traits, node_recipe, plain_recipe
from lgcn_dist.progress import log
from lgcn_dist.sampling.bfs import Bounds
from lgcn_dist.sampling.schedule import Schedule
from lgcn_dist.tasks.target_card import TargetCard, metrics_of

_EDGES_OF_A_STEP = 100_000  # an evaluation then costs no more than the steps between two of them
_BATCH_BYTES = 128 << 20
_NODES_OF_A_SEED = 16
_EVALUATIONS_OF_PATIENCE = 20
_MOST_HIDDEN = 0.2  # of the training edges, by one batch of a link task


def _filled(config: Config, recipe: Recipe) -> Config:
    settings = flatten(config.model_dump())
    return load_config(settings | {key: value for key, value in recipe.items() if settings[key] == "auto"})


def _model_recipe(config: Config, manifest: Manifest, traits: Traits) -> Recipe:
    model, is_featureless = config.model, not manifest.features.columns
    recipe = plain_recipe(config, traits) | (node_recipe(config, traits) if config.task == "node" else {})
    recipe["model.degree_features"] = is_featureless or recipe.get("model.degree_features", False)
    if model.name == "gat":
        recipe["model.hidden_channels"] += -recipe["model.hidden_channels"] % model.heads
    if isinstance(fanout := config.sampler.fanout, list):
        recipe["model.hops"] = 1 + len(fanout) - model.depth
    if model.name != "lgcn" or model.embedding == "linear":
        recipe["model.hops"] = 1
    return recipe


def _sampler_recipe(config: Config, manifest: Manifest, traits: Traits) -> Recipe:
    model, sampler = config.model, config.sampler
    if config.task == "graph":
        return {"sampler.fanout": None, "sampler.max_nodes": None, "sampler.unlabelled": 0}
    # The k largest of fewer than k neighbours would be padded with zeros that evaluation never sees.
    least = int(model.k) if model.name == "lgcn" else 1
    fanout = [max(least, 15 if hop == 0 else 10) for hop in range(model.depth)]
    node_bytes = manifest.feature_bytes + 4 * (int(model.hidden_channels) + int(model.node_embedding))
    batch_size, unlabelled = int(sampler.batch_size), 0
    if config.train.consistency and not config.data.inductive:
        unlabelled = BATCH_SIZE
        if isinstance(sampler.max_nodes, int):
            unlabelled = min(
                unlabelled, sampler.max_nodes // _NODES_OF_A_SEED, sampler.max_nodes - batch_size
            )
    seeds = batch_size + (unlabelled if sampler.unlabelled == "auto" else sampler.unlabelled)
    return {
        "sampler.fanout": None if traits.is_small else fanout,
        "sampler.max_nodes": max(_NODES_OF_A_SEED * seeds, _BATCH_BYTES // node_bytes),
        "sampler.unlabelled": unlabelled,
    }


def _check(config: Config, manifest: Manifest) -> None:
    if not (manifest.features.columns or config.model.degree_features or config.model.node_embedding):
        raise InputError(
            "The nodes have no features, so the model needs model.degree_features or model.node_embedding."
        )
    if config.train.consistency and (config.task != "node" or manifest.labels.kind != "classes"):
        raise InputError("train.consistency is for nodes with one class each.")
    if config.sampler.unlabelled and (config.data.inductive or not config.train.consistency):
        raise InputError(
            "sampler.unlabelled needs train.consistency, and nodes that data.inductive does not hide."
        )


def _settle_metric(config: Config, manifest: Manifest) -> str:
    target = None if config.task == "link" else TargetCard.fit(manifest.labels, config.data.target_transform)
    metrics = metrics_of(target)
    if config.train.metric not in ("auto", *metrics):
        raise InputError(
            f"train.metric={config.train.metric} does not suit this target. It has: {', '.join(metrics)}."
        )
    return metrics[0] if config.train.metric == "auto" else config.train.metric


def settle_defaults(given: Config, manifest: Manifest) -> Config:
    traits = Traits.of(manifest, given.data.inductive)
    config = _filled(given, _model_recipe(given, manifest, traits))
    eval_every = 10 * max(1, manifest.stored_edges // (10 * _EDGES_OF_A_STEP))
    eval_every = eval_every if given.train.eval_every == "auto" else given.train.eval_every
    # A smoothed embedding has few weights, and reaches its best score soon.
    patience = _EVALUATIONS_OF_PATIENCE * eval_every // (2 if config.model.embedding == "smoothed" else 1)
    rest = {
        "model.conv_channels": config.model.hidden_channels,
        "model.grid_dropout": config.model.dropout,
        "train.metric": _settle_metric(config, manifest),
        "train.eval_every": eval_every,
        "train.patience": min(patience, 2**31 - 1),
    }
    config = _filled(config, rest | _sampler_recipe(config, manifest, traits))
    _check(config, manifest)
    before, after = flatten(given.model_dump()), flatten(config.model_dump())
    if chosen := [f"{key}={value}" for key, value in after.items() if value != before[key] and value]:
        log.info("Chosen for this graph: %s", " ".join(chosen))
    return config.replace(data=config.data.replace(partitions=len(manifest.shards)))


def bounds_of(config: Config) -> Bounds:
    fanout, max_nodes = config.sampler.fanout, config.sampler.max_nodes
    assert fanout != "auto" and max_nodes != "auto"
    fanouts = fanout if isinstance(fanout, list) else [fanout] * config.model.depth
    return Bounds(fanouts, max_nodes, config.sampler.max_frontier)


def schedule_of(config: Config, manifest: Manifest, workers: int) -> Schedule:
    examples, batch_size = manifest.split_size("train"), int(config.sampler.batch_size)
    if config.task == "link":
        batch_size = min(batch_size, max(1, int(_MOST_HIDDEN * examples)))
    return Schedule(config.seed, examples, batch_size, workers, int(config.sampler.unlabelled))
