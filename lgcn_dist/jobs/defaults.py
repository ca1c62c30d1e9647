"""Settles the `auto` settings that depend on the graph. Nothing here depends on the machine."""

from lgcn_dist.config import Config, load_config
from lgcn_dist.config.loading import flatten
from lgcn_dist.config.values import BATCH_SIZE
from lgcn_dist.errors import InputError
from lgcn_dist.graph.manifest import Manifest
from lgcn_dist.jobs.recipes import Recipe, Traits, recipes_for
from lgcn_dist.sampling.bfs import Bounds
from lgcn_dist.sampling.schedule import Schedule
from lgcn_dist.tasks.target_card import TargetCard, metrics_of

_EDGES_OF_A_STEP = 100_000  # an evaluation then costs no more than the steps between two of them
_BATCH_BYTES = 128 << 20
_NODES_OF_A_SEED = 16
_EVALUATIONS_OF_PATIENCE = 20
_STEPS_OF_PATIENCE = 200  # where validations are far apart
_MOST_STEPS, _MOST_EPOCHS = 5000, 20  # whichever is more
_LR_DECAY = 0.3
_STEPS_WORTH_A_RACE = 1000
_MOST_HIDDEN = 0.2  # of the training edges, by one batch of a link task


def _filled(config: Config, recipe: Recipe) -> Config:
    settings = flatten(config.model_dump())
    return load_config(settings | {key: value for key, value in recipe.items() if settings[key] == "auto"})


def _fitted(recipe: Recipe, config: Config, manifest: Manifest) -> Recipe:
    """Returns the recipe, adjusted to the settings that the user gave."""
    model, recipe = config.model, dict(recipe)
    recipe["model.degree_features"] |= not manifest.features.columns
    recipe["model.linear_path"] = config.task == "node" and model.name == "lgcn" and model.depth > 0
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
    if config.model.linear_path and config.task != "node":
        raise InputError("model.linear_path is for task=node.")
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


def _pace(config: Config, manifest: Manifest) -> Recipe:
    """Returns how often to validate and how long to train."""
    train = config.train
    eval_every = 10 * max(1, manifest.stored_edges // (10 * _EDGES_OF_A_STEP))
    patience = max(_STEPS_OF_PATIENCE, 2 * eval_every)
    if train.eval_every != "auto":
        eval_every, patience = train.eval_every, _EVALUATIONS_OF_PATIENCE * train.eval_every
    if config.model.embedding == "smoothed":  # it has few weights, and reaches its best score soon
        patience //= 2
    epoch = manifest.split_size("train") // int(config.sampler.batch_size) + 1
    # Without validation nothing could end the run earlier, so it gets the least that will do.
    steps = max(_MOST_STEPS, _MOST_EPOCHS * epoch) if manifest.split_size("val") else max(1000, epoch)
    return {
        "train.eval_every": eval_every,
        "train.patience": min(patience, 2**31 - 1),
        "train.steps": min(steps, 2**31 - 1) if train.patience is not None else max(1000, epoch),
        "train.lr_decay": _LR_DECAY if train.steps == "auto" else 1.0,
    }


def _settled(given: Config, manifest: Manifest, recipe: Recipe) -> Config:
    config = _filled(given, _fitted(recipe, given, manifest))
    rest = {
        "model.conv_channels": config.model.hidden_channels,
        "model.grid_dropout": config.model.dropout,
        "train.metric": _settle_metric(config, manifest),
    }
    traits = Traits.of(manifest, given.data.inductive)
    config = _filled(config, rest | _pace(config, manifest) | _sampler_recipe(config, manifest, traits))
    _check(config, manifest)
    return config.replace(data=config.data.replace(partitions=len(manifest.shards)))


def settle_defaults(given: Config, manifest: Manifest) -> Config:
    """Returns the settings of the likeliest recipe, with no `auto` left."""
    first, *_ = recipes_for(given, Traits.of(manifest, given.data.inductive)).values()
    return _settled(given, manifest, first)


def candidates(given: Config, manifest: Manifest) -> dict[str, Config]:
    """Returns the distinct settings to race, by the recipe's name. A short run gets only the likeliest."""
    is_long = given.train.steps == "auto" or given.train.steps >= _STEPS_WORTH_A_RACE
    found, refusals = dict[str, Config](), []
    for name, recipe in recipes_for(given, Traits.of(manifest, given.data.inductive)).items():
        try:
            config = _settled(given, manifest, recipe)
        except InputError as refusal:  # the given settings may still suit another recipe
            refusals.append(refusal)
            continue
        if config not in found.values():
            found[name] = config
        if not (is_long and manifest.split_size("val")):
            break
    if not found:
        raise refusals[0]
    return found


def settle_like(earlier: Config, given: Config, manifest: Manifest) -> Config | None:
    """Returns the settings with the recipe of an earlier run, or None if the given ones rule that out."""
    first, *_ = recipes_for(given, Traits.of(manifest, given.data.inductive)).values()
    then = flatten(earlier.model_dump())
    kept = {key: then[key] for key in (*first, "model.conv_channels", "model.grid_dropout")}
    try:
        return _settled(given, manifest, kept)
    except InputError:
        return None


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
