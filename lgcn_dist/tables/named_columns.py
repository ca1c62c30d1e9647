"""A column that the user names is used or refused. It is never ignored."""

from collections.abc import Iterator

from lgcn_dist.config import Columns, Config, DataConfig, ModelConfig
from lgcn_dist.config.values import as_list
from lgcn_dist.errors import InputError
from lgcn_dist.tables.table import Table

_ALWAYS_SAVED = {"src", "dst", "id", "features", "label", "split", "graph_id", "edge_features", "weight"}
_OF_NODES = ("id", "features", "categorical", "text")
_OF_LABELS = ("target", "target_transform", "unknown_labels")


def uses_weights(model: ModelConfig) -> bool:
    """Returns whether the model has a layer that takes the edges' weights."""
    if model.name == "lgcn":
        return model.embedding != "linear" or model.classifier == "gcn"
    return model.name not in ("gat", "mlp")


def named_roles(columns: Columns, earlier: Columns | None = None) -> set[str]:
    """Returns the keys of `data.columns` for which the user names a column, other than as in `earlier`.

    A usual name such as `split=split` counts if it was typed, but not in saved settings, which have all keys.
    """
    is_saved = earlier is not None or columns.model_fields_set >= _ALWAYS_SAVED
    typed, before = set() if is_saved else columns.model_fields_set, earlier or Columns()
    return {role for role, name in columns if name and (role in typed or name != getattr(before, role))}


def _unused(config: Config, named: set[str], earlier: DataConfig) -> Iterator[tuple[str, str]]:
    """Yields each key of `data` that would have no effect, with the reason and the way on."""
    data, model = config.data, config.model
    for role in _OF_NODES:
        is_of_edges = set(as_list(getattr(data.columns, role))) <= set(data.columns.edge_features)
        if role in named and not (data.nodes or (role in ("categorical", "text") and is_of_edges)):
            yield f"columns.{role}", "it is about the nodes table. Name that with data.nodes"
    if "graph_id" in named and config.task != "graph":
        yield "columns.graph_id", f"task={config.task} has one graph. Set task=graph"
    if "edge_features" in named and not model.takes_edge_features:
        yield "columns.edge_features", f"{model.name} takes no edge features. Train model.name=mpnn"
    if "weight" in named and not uses_weights(model):
        yield "columns.weight", f"no layer of this {model.name} takes weights. Train model.name=gcn or sage"
    if "split" in named and data.cuts and not data.inductive:
        yield "columns.split", "data.cuts splits the edges by time. Set data.cuts=null"
    for key in _OF_LABELS if config.task == "link" else ():
        if getattr(data, key) not in (getattr(earlier, key), getattr(DataConfig(), key)):
            yield key, "task=link predicts which pairs are edges, and no label. Set task=node"


def refuse_unused(config: Config, named: set[str], earlier: DataConfig | None) -> None:
    """Refuses what the settings alone show to have no effect. `earlier` are those of a trained run."""
    unused = _unused(config, named, earlier or DataConfig())
    if lines := [f"data.{key} would be ignored: {why}, or leave the setting out." for key, why in unused]:
        raise InputError("\n".join(lines))


def require_named(
    config: Config, named: set[str], edges: Table, nodes: Table | None, graphs: Table | None
) -> None:
    """Refuses the lack of a named column, of those that may be absent when nobody names them."""
    names, is_link = config.data.columns, config.task == "link"
    if "label" in named and is_link and not edges.has(names.label):
        raise InputError(
            "data.columns.label would be ignored: task=link predicts which pairs are edges, and those have "
            f"no column '{names.label}'. Set task=node, or leave the setting out."
        )
    labelled = edges if is_link else graphs or nodes or edges
    splits_nodes = is_link and config.data.inductive and nodes and nodes.has(names.split or "")
    tables = {
        "label": labelled,
        "split": nodes if splits_nodes else labelled,
        "features": nodes,
        "edge_features": edges,
        "timestamp": edges,
    }
    for role, table in tables.items():
        if table and role in named:
            table.require(as_list(getattr(names, role)), role)
