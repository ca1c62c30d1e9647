"""How to train, from what `prepare` found. docs/defaults.md has the same rules as tables."""

from dataclasses import dataclass
from typing import Any, Self

from lgcn_dist.config import Config
from lgcn_dist.config.values import BATCH_SIZE
from lgcn_dist.graph.manifest import Manifest

_SMALL_GRAPH_EDGES = 2_000_000  # up to here a step can afford all neighbours, as evaluation sees them
_COMPACT_GRAPH_NODES = 50_000  # up to here a step can also afford to reach every node
_FEW_LABELS_OF_A_CLASS, _FEW_LABELS_SHARE = 100, 0.2
_AMPLE_LABELS_OF_A_FEATURE = 100
_NARROW, _WIDE = 32, 1000  # features
_LOW_DEGREE = 10
_PRIOR, _PRIOR_OF_A_FEATURE, _MOST_DECAY = 0.7, 0.0012, 0.03
_ROW_SCALE = 0.04  # of the values in a row that sums to one, for a typical bag of words

Recipe = dict[str, Any]
_BY_TASK: dict[str, Recipe] = {
    "graph": {"sampler.batch_size": 64, "model.dropout": 0.0, "train.lr": 0.003},
    "link": {"model.hidden_channels": 64, "model.dropout": 0.2, "train.weight_decay": 0.0},
}


@dataclass(frozen=True)
class Traits:
    """Only what training may see goes into them."""

    is_small: bool
    is_compact: bool
    has_few_labels: bool  # so the edges and the unlabelled nodes must do much of the work
    has_ample_labels: bool  # for the number of features, so a model hardly overfits
    learns_vectors: bool
    is_narrow: bool
    degree: float
    labels: int
    classes: int
    width: int

    @classmethod
    def of(cls, manifest: Manifest, inductive: bool) -> Self:
        labels, features = manifest.labels, manifest.features
        count, outputs = labels.examples["train"], max(1, len(labels.present("train")))
        width = features.width + sum(map(len, features.vocabularies)) - sum(map(len, features.unseen_values))
        few = min(_FEW_LABELS_OF_A_CLASS * outputs, _FEW_LABELS_SHARE * manifest.visible_nodes)
        is_small = manifest.stored_edges <= _SMALL_GRAPH_EDGES
        return cls(
            is_small=is_small,
            is_compact=is_small and manifest.visible_nodes <= _COMPACT_GRAPH_NODES,
            has_few_labels=labels.kind == "classes" and count < few,
            has_ample_labels=0 < _AMPLE_LABELS_OF_A_FEATURE * width <= count,
            # A vector that is learned for one node says nothing of a node that training does not see.
            learns_vectors=not features.columns and manifest.task != "graph" and not inductive,
            is_narrow=width < _NARROW,
            degree=manifest.stored_edges / max(1, manifest.visible_nodes),
            labels=count,
            classes=outputs,
            width=width,
        )


def plain_recipe(config: Config, traits: Traits) -> Recipe:
    follows_its_paper = config.model.name in ("lgcn", "gcn")
    return {
        "model.hidden_channels": 32,
        "model.dropout": 0.5,
        "model.input_dropout": 0.0,
        "model.node_dropout": 0.0,
        "model.norm": "none" if follows_its_paper else "layer",
        "model.residual": not follows_its_paper,
        "model.scaling": "column",
        "model.embedding": "gcn",
        "model.hops": 1,
        "model.k": 8,
        "model.node_embedding": 64 * traits.learns_vectors,
        "sampler.batch_size": BATCH_SIZE,
        "train.lr": 0.01,
        "train.weight_decay": 5e-4,
        "train.consistency": 0.0,
        "train.averaging": 0.0,
    } | _BY_TASK.get(config.task, {})


def _for_few_labels(config: Config, traits: Traits, dropout: float) -> Recipe:
    # The same prior weighs more against fewer labels, and more features offer more ways to fit them.
    decay = min(_MOST_DECAY, max(_PRIOR, _PRIOR_OF_A_FEATURE * traits.width) / traits.labels)
    # Among few classes, confident guesses soon agree on a wrong one.
    consistency = min(2.0, round(traits.classes / 3, 2))
    recipe: Recipe = {
        "model.input_dropout": dropout,
        "model.node_dropout": dropout,
        "model.hops": 1 if not traits.is_compact else 6 if traits.degree < _LOW_DEGREE else 2,
        # A few labels are easily fitted through an LGCL, which weight decay holds back less.
        "model.k": 2,
        "model.conv_channels": 1,
        "model.grid_dropout": 0.9 * bool(dropout),
        "train.lr": 0.02,
        "train.weight_decay": decay * (_ROW_SCALE if config.model.scaling == "row" else 1),
        "train.averaging": 0.95,
        "train.consistency": consistency * bool(dropout and not config.data.inductive),
    }
    if config.model.name == "lgcn" and traits.is_compact and config.model.residual is not True:
        recipe["model.embedding"] = "smoothed"
    return recipe


def _for_many_labels(config: Config, traits: Traits, dropout: float) -> Recipe:
    recipe: Recipe = {
        "model.hidden_channels": 64,
        "model.input_dropout": 0.6 * dropout * (not traits.is_narrow and not traits.has_ample_labels),
        "train.weight_decay": 0.0 if traits.has_ample_labels else 5e-4,
        "train.averaging": 0.95,
    }
    if config.model.name == "lgcn":
        recipe |= {"model.residual": True, "model.norm": "layer", "model.conv_channels": 16}
        recipe |= {"model.hops": 2 + traits.is_narrow if traits.is_compact else 1}
        recipe |= {"model.degree_features": traits.is_narrow}
    if traits.is_compact and traits.degree >= _LOW_DEGREE and config.sampler.max_nodes in ("auto", None):
        recipe["sampler.batch_size"] = 4 * BATCH_SIZE  # any batch reaches most of such a graph
    return recipe


def _for_no_features(config: Config, traits: Traits, dropout: float) -> Recipe:
    """A learned vector can fit its own node's label, so it gets the dropout and the rest stays small."""
    recipe: Recipe = {
        "model.dropout": 0.0,
        "model.input_dropout": 0.8 * bool(dropout),
        "train.weight_decay": 0.0,
    }
    recipe |= {"model.node_embedding": 32, "model.conv_channels": 4}
    if traits.is_compact and config.sampler.max_nodes in ("auto", None):
        recipe["sampler.batch_size"] = 16 * BATCH_SIZE
    return recipe


def node_recipe(config: Config, traits: Traits) -> Recipe:
    """The other kinds of noise follow `model.dropout`, so that setting it to 0 switches them all off."""
    dropout = config.model.dropout
    if dropout == "auto" and traits.has_few_labels:
        dropout = 0.4 if traits.width >= _WIDE else 0.2
    elif dropout == "auto":
        dropout = 0.1 if traits.has_ample_labels else 0.5
    by_labels = _for_few_labels if traits.has_few_labels else _for_many_labels
    by_labels = _for_no_features if traits.learns_vectors else by_labels
    return {"model.dropout": dropout} | by_labels(config, traits, dropout)
