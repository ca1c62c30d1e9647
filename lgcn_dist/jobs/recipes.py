"""The ways of training among which validation chooses. docs/defaults.md has the same recipes as a table."""

from dataclasses import dataclass
from typing import Any, Self

from lgcn_dist.config import Config
from lgcn_dist.config.values import BATCH_SIZE
from lgcn_dist.graph.manifest import Manifest

# These say what a step can afford, and nothing of what suits the labels.
_SMALL_GRAPH_EDGES = 2_000_000  # up to here a step can take all neighbours, as evaluation sees them
_COMPACT_GRAPH_NODES = 50_000  # up to here a step can also reach every node
_LOW_DEGREE = 10  # from here, two hops reach most of a compact graph

# These pick the favourite, which a race may overrule.
_FEW_LABELS_OF_A_CLASS, _FEW_LABELS_SHARE = 100, 0.2
_AMPLE_LABELS_OF_A_FEATURE = 100

_CHANNELS, _HIDDEN_WEIGHTS = 64, 25_000  # of the residual recipes; the latter are those after the first layer
_WIDE = 1000  # features
_PRIOR, _PRIOR_OF_A_FEATURE, _PRIOR_OF_A_WORD, _MOST_DECAY = 0.7, 0.0012, 0.05, 0.03
_ROW_SCALE = 0.04  # of the values in a row that sums to one, for a typical bag of words

Recipe = dict[str, Any]

_BY_TASK: dict[str, Recipe] = {
    "graph": {"sampler.batch_size": 64, "model.dropout": 0.0, "train.lr": 0.003},
    "link": {"model.hidden_channels": 64, "model.dropout": 0.2, "train.weight_decay": 0.0},
}


@dataclass(frozen=True)
class Traits:
    """The sizes of the part of the graph that training may see."""

    is_small: bool
    is_compact: bool
    has_classes: bool
    learns_vectors: bool
    degree: float
    nodes: int
    labels: int
    classes: int
    width: int
    words: int  # the entries of a row of sparse features, on average

    @classmethod
    def of(cls, manifest: Manifest, inductive: bool) -> Self:
        labels, features = manifest.labels, manifest.features
        is_small = manifest.stored_edges <= _SMALL_GRAPH_EDGES
        categories = sum(map(len, features.vocabularies)) - sum(map(len, features.unseen_values))
        return cls(
            is_small=is_small,
            is_compact=is_small and manifest.visible_nodes <= _COMPACT_GRAPH_NODES,
            has_classes=labels.kind == "classes",
            # A vector that is learned for one node says nothing of a node that training does not see.
            learns_vectors=not features.columns and manifest.task != "graph" and not inductive,
            degree=manifest.stored_edges / max(1, manifest.visible_nodes),
            nodes=manifest.visible_nodes,
            labels=max(1, labels.examples["train"]),
            words=features.nonzeros * features.sparse,
            classes=max(1, len(labels.present("train"))),
            width=features.width + categories + _WIDE * sum(column.is_hashed for column in features.columns),
        )


def _plain(config: Config, traits: Traits) -> Recipe:
    """Returns the settings that the other recipes amend."""
    follows_its_paper = config.model.name in ("lgcn", "gcn")
    return {
        "model.hidden_channels": 32,
        "model.dropout": 0.5,
        "model.input_dropout": 0.0,
        "model.node_dropout": 0.0,
        "model.norm": "none" if follows_its_paper else "layer",
        "model.residual": not follows_its_paper,
        "model.scaling": "robust",
        "model.embedding": "gcn",
        "model.hops": 1,
        "model.k": 8,
        "model.degree_features": False,
        "model.node_embedding": 64 * traits.learns_vectors,
        "sampler.batch_size": BATCH_SIZE,
        "train.lr": 0.01,
        "train.weight_decay": 5e-4,
        "train.consistency": 0.0,
        "train.averaging": 0.0,
    } | _BY_TASK.get(config.task, {})


def _dropout(config: Config, usual: float) -> float:
    """The other kinds of noise follow this one, so that `model.dropout=0` switches them all off."""
    return usual if config.model.dropout == "auto" else config.model.dropout


def _smooth(config: Config, traits: Traits) -> Recipe:
    """Few weights, whose outputs spread far: for few labels, and neighbours that tend to share them."""
    dropout = _dropout(config, 0.4 if traits.width >= _WIDE else 0.2)
    # The same prior weighs more against fewer labels, and more features offer more ways to fit them.
    prior = max(_PRIOR, _PRIOR_OF_A_FEATURE * traits.width, _PRIOR_OF_A_WORD * traits.words)
    decay = min(_MOST_DECAY, prior / traits.labels)
    recipe: Recipe = {
        "model.dropout": dropout,
        "model.input_dropout": dropout,
        "model.node_dropout": dropout,
        # A few labels are easily fitted through an LGCL, which weight decay holds back less.
        "model.k": 2,
        "model.conv_channels": 1,
        "model.grid_dropout": 0.9 * bool(dropout),
        "train.lr": 0.02,
        "train.weight_decay": decay * (_ROW_SCALE if config.model.scaling == "row" else 1),
        "train.averaging": 0.95,
    }
    if traits.has_classes and dropout and not config.data.inductive:
        # Among few classes, confident guesses soon agree on a wrong one.
        recipe["train.consistency"] = min(2.0, round(traits.classes / 3, 2))
    if traits.is_compact:
        recipe["model.hops"] = 6 if traits.degree < _LOW_DEGREE else 2
        if config.model.name == "lgcn" and config.model.residual is not True:
            recipe["model.embedding"] = "smoothed"
    return recipe


def _residual(config: Config, traits: Traits, hops: int) -> Recipe:
    """Layers that add to a node's own row, which therefore counts whatever the neighbours are like."""
    recipe: Recipe = {"model.hidden_channels": _CHANNELS, "train.averaging": 0.95}
    if config.model.name == "lgcn":
        recipe |= {"model.residual": True, "model.norm": "layer", "model.conv_channels": 16}
        recipe["model.hops"] = hops if traits.is_compact else 1
    if traits.is_compact and traits.degree >= _LOW_DEGREE and config.sampler.max_nodes in ("auto", None):
        recipe["sampler.batch_size"] = 4 * BATCH_SIZE  # any batch reaches most of such a graph
    return recipe


def _cautious(config: Config, traits: Traits) -> Recipe:
    """Much noise: for more features than the labels can pin down."""
    dropout = _dropout(config, 0.5)
    return _residual(config, traits, 2) | {"model.dropout": dropout, "model.input_dropout": 0.6 * dropout}


def _flexible(config: Config, traits: Traits) -> Recipe:
    """Little noise and no penalty: for many labels and few features."""
    # With more labels than weights there is little to overfit, and dropout only blurs the model.
    has_spare_labels = traits.labels > _CHANNELS * traits.width + _HIDDEN_WEIGHTS
    return _residual(config, traits, 1) | {
        "model.dropout": _dropout(config, 0.0 if has_spare_labels else 0.1),
        # On a larger graph they would keep the features from being read in place.
        "model.degree_features": traits.is_small and config.model.name == "lgcn",
        "train.weight_decay": 0.0,
    }


def _vectors(config: Config, traits: Traits) -> Recipe:
    """A learned vector can fit its own node's label, so it gets the dropout and the rest stays small."""
    recipe: Recipe = {
        "model.dropout": 0.0,
        "model.input_dropout": 0.8 * bool(_dropout(config, 0.5)),
        "model.node_embedding": 32,
        "model.conv_channels": 4,
        "train.weight_decay": 0.0,
    }
    if traits.is_compact and config.sampler.max_nodes in ("auto", None):
        recipe["sampler.batch_size"] = 16 * BATCH_SIZE
    return recipe


def _likeliest(traits: Traits) -> str:
    few = min(_FEW_LABELS_OF_A_CLASS * traits.classes, _FEW_LABELS_SHARE * traits.nodes)
    if traits.has_classes and traits.labels < few:
        return "smooth"
    return "flexible" if traits.labels >= _AMPLE_LABELS_OF_A_FEATURE * traits.width else "cautious"


def recipes_for(config: Config, traits: Traits) -> dict[str, Recipe]:
    """Returns the recipes that apply by name, beginning with the one that the sizes alone would pick."""
    plain = _plain(config, traits)
    if config.task != "node":
        return {"plain": plain}
    if traits.learns_vectors:
        return {"vectors": plain | _vectors(config, traits)}
    makers = {"smooth": _smooth, "cautious": _cautious, "flexible": _flexible}
    return {name: plain | makers[name](config, traits) for name in (_likeliest(traits), *makers)}
