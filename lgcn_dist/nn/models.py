"""The model that a `model.*` section describes."""

import inspect
import pkgutil

import torch

from lgcn_dist.config import ModelConfig
from lgcn_dist.nn.network import Network

# By name, because importing PyG takes seconds.
_MODELS = {
    "lgcn": "lgcn:LGCN",
    "gcn": "gcn:GCN",
    "sage": "sage:SAGE",
    "gat": "gat:GAT",
    "mpnn": "mpnn:MPNN",
    "mlp": "mlp:MLP",
}


def build_model(config: ModelConfig, in_channels: int, out_channels: int, edge_channels: int = 0) -> Network:
    """A model gets the settings that its constructor, or that of a base class, names."""
    model = pkgutil.resolve_name(f"lgcn_dist.nn.{_MODELS.get(config.name, 'custom:Custom')}")
    settings = config.model_dump() | {
        "in_channels": in_channels,
        "out_channels": out_channels,
        "edge_channels": edge_channels * config.takes_edge_features,
    }
    named = {name for base in model.__mro__ for name in inspect.signature(base.__init__).parameters}
    return model(**{name: value for name, value in settings.items() if name in named})


def examine_model(config: ModelConfig, edge_channels: int) -> set[str]:
    """Raises what building a user's model would raise, and returns the arguments that its layer takes."""
    with torch.random.fork_rng([]):
        small = {"num_layers": 1, "dropout": 0.0, "input_dropout": 0.0, "node_dropout": 0.0, "norm": "none"}
        width = 32 if config.hidden_channels == "auto" else config.hidden_channels
        model = build_model(config.replace(hidden_channels=width, **small), 1, 1, edge_channels)
    return {name for module in model.modules() for name in getattr(module, "arguments", ())}
