"""The model that a `model.*` section describes."""

import inspect

from lgcn_dist.config import ModelConfig
from lgcn_dist.nn.gcn import GCN
from lgcn_dist.nn.lgcn import LGCN
from lgcn_dist.nn.network import Network

MODELS: dict[str, type[Network]] = {"lgcn": LGCN, "gcn": GCN}


def build_model(config: ModelConfig, in_channels: int, out_channels: int) -> Network:
    """A model gets the settings that its constructor names."""
    model = MODELS[config.name]
    settings = {**config.model_dump(), "in_channels": in_channels, "out_channels": out_channels}
    return model(**{name: settings[name] for name in inspect.signature(model).parameters})
